//! Which changes to a directory count, and when it has settled.

use std::io::Write;

use super::*;

async fn watched(fixture: &Fixture) -> (Source, Snapshot) {
    let source = fixture.open("a", Origin::Directory(fixture.path("root")));
    let snapshot = source.snapshot().await.unwrap();
    (source, snapshot)
}

#[tokio::test(start_paused = true)]
async fn a_followed_file_is_not_saved_until_it_is_closed() {
    let fixture = Fixture::new();
    fixture.write("settings", "old");
    let follower = fixture.sources.follow(&fixture.path("settings")).await.unwrap();
    let mut file = std::fs::File::create(fixture.path("settings")).unwrap();
    std::io::Write::write_all(&mut file, b"half").unwrap();
    follower.changed().await;
    follower.trigger().fire();
    let mut saved = std::pin::pin!(follower.wait_until_saved());
    assert!(tokio::time::timeout(std::time::Duration::from_secs(20), &mut saved).await.is_err());
    drop(file);
    saved.await;
}

#[tokio::test]
async fn every_way_of_saving_is_noticed() {
    let fixture = Fixture::new();
    fixture.write("root/main.tf", "module \"m\" { source = \"../modules/m\" }");
    let (source, mut last) = watched(&fixture).await;
    let edits: [&dyn Fn(); 6] = [
        &|| fixture.write("modules/m/main.tf", "a local module appears"),
        &|| fixture.write("modules/m/main.tf", "and is edited"),
        &|| {
            fixture.write("root/.main.tf.new", "renamed into place");
            fs::rename(fixture.path("root/.main.tf.new"), fixture.path("root/main.tf")).unwrap();
        },
        &|| fixture.write("root/x.auto.tfvars", "a = 1"),
        &|| {
            fixture.write("next/main.tf", "the whole directory is swapped");
            fs::rename(fixture.path("root"), fixture.path("old")).unwrap();
            fs::rename(fixture.path("next"), fixture.path("root")).unwrap();
        },
        &|| fs::remove_file(fixture.path("root/main.tf")).unwrap(),
    ];
    for (index, edit) in edits.iter().enumerate() {
        edit();
        let now = noticed(&source).await;
        assert_ne!(now.fingerprint(), last.fingerprint(), "edit {index}");
        last = now;
    }
}

#[tokio::test]
async fn a_config_map_s_link_swap_is_noticed_each_time() {
    let fixture = Fixture::new();
    fixture.write("root/..0/main.tf", "0");
    fixture.link("root/..data", "..0");
    fixture.link("root/main.tf", "..data/main.tf");
    let (source, _) = watched(&fixture).await;
    for version in ["1", "2"] {
        fixture.write(&format!("root/..{version}/main.tf"), version);
        fixture.link("root/..data", &format!("..{version}"));
        assert_eq!(text(&noticed(&source).await, "main.tf").as_deref(), Some(version));
    }
}

#[tokio::test]
async fn only_what_the_stack_reads_counts() {
    let fixture = Fixture::new();
    fixture.write("root/main.tf", "");
    fixture.write("elsewhere/policy.json", "1");
    fixture.write("root/pages/a.html", "");
    let (source, mut snapshot) = watched(&fixture).await;
    let read = [fixture.path("elsewhere/policy.json"), fixture.path("root/pages")].into();
    source.track(&mut snapshot, &[fixture.path("root")].into(), &read).await.unwrap();
    for name in ["terraform.tfstate", ".main.tf.swp", "main.tf~", ".#main.tf", "out", "pages/a~"] {
        fixture.write(&format!("root/{name}"), "noise");
    }
    fixture.write("root/main.tf", "");
    assert_eq!(source.snapshot().await.unwrap().fingerprint(), snapshot.fingerprint());
    for name in ["elsewhere/policy.json", "root/pages/b.html"] {
        fixture.write(name, "2");
        let now = noticed(&source).await;
        assert_ne!(now.fingerprint(), std::mem::replace(&mut snapshot, now.clone()).fingerprint());
    }
}

#[tokio::test]
async fn a_delete_waits_for_an_open_file_a_checkout_and_an_edit() {
    let fixture = Fixture::new();
    fixture.write("root/main.tf", "");
    let (source, _) = watched(&fixture).await;
    let mut file = fs::File::create(fixture.path("root/main.tf")).unwrap();
    file.write_all(b"the first half").unwrap();
    let half = source.snapshot().await.unwrap();
    assert_eq!(
        source.wait_until_settled(&half, DestructiveAction::Removal).await,
        Err(Unsettled::Writing("main.tf".into()))
    );
    drop(file);
    let whole = noticed(&source).await;
    assert_eq!(source.wait_until_settled(&whole, DestructiveAction::Replacement).await, Ok(()));

    fixture.write(".git/index.lock", "");
    assert!(matches!(
        source.wait_until_settled(&whole, DestructiveAction::Replacement).await,
        Err(Unsettled::Checkout(_))
    ));
    fs::remove_dir_all(fixture.path(".git")).unwrap();
    let whole = noticed(&source).await;

    fixture.write("root/more.tf", "");
    assert_eq!(
        source.wait_until_settled(&whole, DestructiveAction::Replacement).await,
        Err(Unsettled::Changed)
    );
}
