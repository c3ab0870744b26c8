//! Creates whose outcome is unknown.

use super::*;

async fn unknown(machine: &Machine) -> Vec<ObjectAddress> {
    machine.store().unknown_outcomes().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_create_without_a_result_stays_unknown_until_the_state_has_its_object() {
    let machine = Machine::new();
    let lock = machine.lock().await;
    lock.intend(creating("a")).await.unwrap();
    create(&lock, "b", "2").await;
    drop(lock);
    assert_eq!(unknown(&machine).await, [address("a")]);

    machine.apply(&["c"]).await;
    assert_eq!(unknown(&machine).await, [address("a")]);
    assert!(!machine.store().needs_recovery().await.unwrap());

    // As an import by another tool would.
    machine.another().apply(&["a"]).await;
    assert_eq!(unknown(&machine).await, []);
    machine.apply(&[]).await;
    assert!(!machine.store().journal_path().exists());
}

#[tokio::test(start_paused = true)]
async fn the_object_that_a_create_was_to_replace_does_not_settle_it() {
    let machine = Machine::new();
    machine.apply(&["a"]).await;
    let lock = machine.lock().await;
    lock.intend(creating("a")).await.unwrap();
    drop(lock);
    assert_eq!(unknown(&machine).await, [address("a")]);

    let lock = machine.lock().await;
    lock.record(holding("a", json!({"id": "a", "size": "refreshed"})), None).await.unwrap();
    lock.unlock().await.unwrap();
    assert_eq!(unknown(&machine).await, [address("a")]);

    let lock = machine.lock().await;
    lock.record(holding("a", json!({"id": "imported"})), None).await.unwrap();
    lock.unlock().await.unwrap();
    assert_eq!(unknown(&machine).await, []);
}

#[tokio::test(start_paused = true)]
async fn an_object_that_read_as_gone_does_not_settle_the_create_that_makes_it_again() {
    let machine = Machine::new();
    machine.apply(&["a"]).await;
    let lock = machine.lock().await;
    lock.begin(State { resources: Default::default(), ..lock.state() }).await.unwrap();
    lock.intend(creating("a")).await.unwrap();
    drop(lock);
    machine.lock().await.unlock().await.unwrap();
    assert_eq!(unknown(&machine).await, [address("a")]);
}

#[tokio::test(start_paused = true)]
async fn a_create_that_failed_is_known_and_so_are_updates_and_deletes() {
    let machine = Machine::new();
    machine.apply(&["b", "c"]).await;
    let lock = machine.lock().await;
    lock.intend(creating("a")).await.unwrap();
    let nothing = Edit { instance: Default::default(), ..holding("a", json!({})) };
    lock.record(nothing, Some(&creating("a"))).await.unwrap();
    for (name, operation) in [("b", Operation::Update), ("c", Operation::Delete)] {
        lock.intend(Intent { address: address(name), operation }).await.unwrap();
    }
    drop(lock);
    assert_eq!(unknown(&machine).await, []);
    assert_eq!(names(&machine.lock().await.state()), ["b", "c"]);
}
