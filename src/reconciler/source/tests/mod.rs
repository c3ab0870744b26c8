//! Sources against real directories and repositories.

mod directories;
mod repositories;

use std::fs;
use std::time::Duration;

use tempfile::TempDir;

use super::*;

struct Fixture {
    dir: TempDir,
    sources: Sources,
}

impl Fixture {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { sources: sources_in(dir.path()), dir }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn link(&self, name: &str, target: &str) {
        std::os::unix::fs::symlink(target, self.path("new-link")).unwrap();
        fs::rename(self.path("new-link"), self.path(name)).unwrap();
    }

    fn options(&self, stack: &str, origin: Origin) -> SourceOptions {
        let home = self.path("data").join(stack);
        SourceOptions {
            origin,
            home,
            env: Environment::default(),
            confined: false,
            extent: Default::default(),
        }
    }

    fn open(&self, stack: &str, origin: Origin) -> Source {
        self.sources.open(self.options(stack, origin)).unwrap()
    }
}

fn sources_in(dir: &Path) -> Sources {
    Sources::new(&dir.join("data"), &[("GIT_CONFIG_NOSYSTEM", "1")].into_iter().collect())
}

async fn noticed(source: &Source) -> Snapshot {
    tokio::time::timeout(Duration::from_secs(60), source.changed()).await.expect("no notice came");
    source.snapshot().await.unwrap()
}

fn text(snapshot: &Snapshot, name: &str) -> Option<String> {
    fs::read_to_string(snapshot.root.join(name)).ok()
}

fn inline(files: &[(&str, &str)]) -> Origin {
    Origin::Inline(files.iter().map(|(name, text)| (name.to_string(), (*text).into())).collect())
}

#[tokio::test]
async fn inline_files_replace_the_earlier_ones_and_spare_generated_ones() {
    let fixture = Fixture::new();
    let first =
        fixture.open("a", inline(&[("a.tf", "1"), ("m/b.tf", "2")])).snapshot().await.unwrap();
    fs::write(first.root.join("generated"), "kept").unwrap();
    let source = fixture.open("a", inline(&[("b.tf", "3")]));
    let second = source.snapshot().await.unwrap();
    assert_eq!(second.root, first.root);
    assert_ne!(second.revision(), first.revision());
    let found = ["a.tf", "m/b.tf", "b.tf", "generated"].map(|name| text(&second, name));
    assert_eq!(found, [None, None, Some("3".into()), Some("kept".into())]);

    fs::remove_file(second.root.join("b.tf")).unwrap();
    assert_eq!(source.snapshot().await.unwrap().revision(), second.revision());
}

#[tokio::test]
async fn an_inline_name_cannot_leave_the_working_directory() {
    let fixture = Fixture::new();
    for name in ["../a.tf", "m/../../a.tf", &fixture.path("a.tf").to_string_lossy(), "", "."] {
        assert!(
            fixture.sources.open(fixture.options("a", inline(&[(name, "")]))).is_err(),
            "{name}"
        );
    }
}
