//! Following a repository's refs, and riding out its failures.

use super::*;
use crate::git::Git;

impl Fixture {
    async fn git(&self, repository: &str, line: &str) -> String {
        let git = Git::new(&[("GIT_CONFIG_NOSYSTEM", "1")].into_iter().collect())
            .with_config("user.name", "test")
            .with_config("user.email", "test@example.com")
            .with_config("protocol.file.allow", "always");
        fs::create_dir_all(self.path(repository)).unwrap();
        git.run(&self.path(repository), &line.split(' ').collect::<Vec<_>>(), &[]).await.unwrap()
    }

    async fn commit(&self, repository: &str, name: &str, text: &str) -> String {
        self.git(repository, "init -b trunk").await;
        self.write(&format!("{repository}/{name}"), text);
        self.git(repository, "add -A").await;
        self.git(repository, "commit -m change").await;
        self.git(repository, "rev-parse HEAD").await
    }

    fn remote(&self, reference: Option<&str>) -> GitOrigin {
        GitOrigin {
            url: self.path("remote").to_string_lossy().into_owned(),
            reference: reference.map(Into::into),
            path: "env".into(),
            interval: Duration::from_secs(3600),
            credentials: Credentials::default(),
        }
    }

    fn follow(&self, stack: &str, reference: Option<&str>) -> Source {
        self.open(stack, Origin::Git(self.remote(reference)))
    }
}

#[tokio::test]
async fn branches_tags_commits_and_other_refs_share_one_clone() {
    let fixture = Fixture::new();
    let first = fixture.commit("remote", "env/main.tf", "1").await;
    fixture.git("remote", "tag -a v1 -m one").await;
    fixture.git("remote", "update-ref refs/pull/1/head HEAD").await;
    let second = fixture.commit("remote", "env/main.tf", "2").await;
    fixture.git("remote", &format!("branch {first}")).await;
    let mut open = Vec::new();
    for (reference, commit, content) in [
        (None, &second, "2"),
        (Some("trunk"), &second, "2"),
        (Some("v1"), &first, "1"),
        (Some(&first[..]), &first, "1"),
        (Some(&first[..8]), &first, "1"),
        (Some("refs/pull/1/head"), &first, "1"),
    ] {
        let source = fixture.follow(&open.len().to_string(), reference);
        let snapshot = source.snapshot().await.unwrap();
        assert_eq!(&snapshot.revision(), commit, "{reference:?}");
        assert_eq!(text(&snapshot, "main.tf").as_deref(), Some(content));
        open.push(source);
    }
    assert_eq!(fs::read_dir(fixture.path("data/repositories")).unwrap().count(), 1);
    let error = fixture.follow("x", Some("typo")).snapshot().await.unwrap_err().to_string();
    assert!(error.contains("has no branch, tag or commit \"typo\""), "{error}");
}

#[tokio::test]
async fn a_force_push_is_followed_and_generated_files_stay() {
    let fixture = Fixture::new();
    fixture.commit("remote", "env/main.tf", "1").await;
    fixture.commit("remote", "env/extra.tf", "").await;
    let source = fixture.follow("a", Some("trunk"));
    let before = source.snapshot().await.unwrap();
    fs::write(before.root.join("generated"), "kept").unwrap();
    fixture.git("remote", "reset --hard HEAD~").await;
    let commit = fixture.commit("remote", "env/main.tf", "2").await;
    assert_eq!(fixture.sources.fetch_for_webhook(&[fixture.remote(None).url]), 1);
    let after = noticed(&source).await;
    assert_eq!((after.revision(), &after.root), (commit, &before.root));
    let found = ["main.tf", "extra.tf", "generated"].map(|name| text(&after, name));
    assert_eq!(found, [Some("2".into()), None, Some("kept".into())]);

    let unrelated = fixture.commit("remote", "README", "").await;
    source.refresh().await;
    let later = source.snapshot().await.unwrap();
    assert_eq!((later.revision(), later.fingerprint()), (unrelated, after.fingerprint()));
}

#[tokio::test]
async fn the_last_good_commit_outlasts_the_remote_and_a_restart() {
    let mut fixture = Fixture::new();
    let commit = fixture.commit("remote", "env/main.tf", "1").await;
    let root = fixture.follow("a", None).snapshot().await.unwrap().root;
    fs::rename(fixture.path("remote"), fixture.path("away")).unwrap();
    fs::remove_file(root.join("main.tf")).unwrap();
    fixture.sources = sources_in(fixture.dir.path());
    let source = fixture.follow("a", None);
    let snapshot = source.snapshot().await.unwrap();
    assert_eq!((snapshot.revision(), text(&snapshot, "main.tf")), (commit, Some("1".into())));
    assert!(snapshot.stale.unwrap().contains("cannot fetch"));
    assert!(fixture.follow("a", Some("other")).snapshot().await.is_err());

    fs::rename(fixture.path("away"), fixture.path("remote")).unwrap();
    fixture.sources.fetch_for_webhook(&[]);
    assert_eq!(noticed(&source).await.stale, None);
}

#[tokio::test]
async fn a_submodule_that_is_missing_is_neither_empty_nor_out_of_date_and_comes_when_it_can() {
    let fixture = Fixture::new();
    fixture.commit("modules", "main.tf", "1").await;
    fixture.commit("remote", "env/main.tf", "").await;
    fixture.git("remote", "submodule add ../modules modules").await;
    fixture.commit("remote", "env/main.tf", "good").await;
    let source = fixture.follow("a", None);
    assert_eq!(text(&source.snapshot().await.unwrap(), "../modules/main.tf").as_deref(), Some("1"));

    fixture.commit("remote/modules", "main.tf", "2").await;
    let next = fixture.commit("remote", "env/main.tf", "next").await;
    source.refresh().await;
    let snapshot = source.snapshot().await.unwrap();
    assert_eq!((snapshot.revision(), text(&snapshot, "main.tf")), (next, Some("next".into())));
    assert_eq!(text(&snapshot, "../modules/main.tf"), None);
    assert!(fs::read_dir(snapshot.root.join("../modules")).is_err());

    fixture.git("remote/modules", "push origin HEAD:refs/heads/late").await;
    let mut found = None;
    while found.is_none() {
        source.refresh().await;
        found = text(&noticed(&source).await, "../modules/main.tf");
    }
    assert_eq!(found.as_deref(), Some("2"));
}

#[tokio::test]
async fn a_confined_stack_cannot_name_this_machine_s_files() {
    let fixture = Fixture::new();
    let local = fixture.remote(None);
    let remote = GitOrigin { url: "https://127.0.0.1/a.git".into(), ..local.clone() };
    let token = Some(Credential::File(fixture.path("token")));
    for origin in [
        Origin::Directory(fixture.path("remote")),
        Origin::Git(GitOrigin { url: format!("file://{}", local.url), ..local.clone() }),
        Origin::Git(local),
        Origin::Git(GitOrigin { path: "a/../..".into(), ..remote.clone() }),
        Origin::Git(GitOrigin {
            credentials: Credentials { token, ..Default::default() },
            ..remote
        }),
    ] {
        let options = SourceOptions { confined: true, ..fixture.options("a", origin.clone()) };
        assert!(
            matches!(fixture.sources.open(options), Err(SourceError::Refused(_))),
            "{origin:?}"
        );
    }
}

#[test]
fn a_link_stays_inside_only_if_every_step_does() {
    let dir = tempfile::tempdir().unwrap();
    let top = dir.path().canonicalize().unwrap().join("top");
    fs::create_dir_all(top.join("a")).unwrap();
    for (name, target, stays) in [
        ("a/up", "..", true),
        ("through", "a/up/missing", true),
        ("loop", "loop", true),
        ("beyond", "a/up/..", false),
        ("out-and-in", "../top/a", false),
        ("absolute", top.to_str().unwrap(), false),
    ] {
        std::os::unix::fs::symlink(target, top.join(name)).unwrap();
        assert_eq!(
            symlinks::ResolvedPath::new(&top, Path::new(name)).stays_in(&top),
            stays,
            "{name}"
        );
    }
}
