//! When the state is written, under which serial, and what a failure stops.

use super::*;

#[tokio::test(start_paused = true)]
async fn results_reach_the_backend_together_within_a_second() {
    let machine = Machine::new();
    let lock = machine.lock().await;
    for name in ["a", "b", "c"] {
        create(&lock, name, name).await;
    }
    pass(1).await;
    assert_eq!(names(&machine.stored()), ["a", "b", "c"]);
    lock.unlock().await.unwrap();
    assert_eq!(machine.remote().writes, 1);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_changes_nothing_writes_nothing() {
    let machine = Machine::new();
    machine.apply(&["a"]).await;
    let lock = machine.lock().await;
    lock.record(holding("a", json!({"id": "a"})), None).await.unwrap();
    lock.write(lock.state()).await.unwrap();
    lock.unlock().await.unwrap();
    assert_eq!(machine.remote().writes, 1);
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_stops_further_changes_and_is_tried_again() {
    let machine = Machine::new();
    let lock = machine.lock().await;
    lock.intend(creating("slow")).await.unwrap();
    machine.remote().refuses_writes = true;
    create(&lock, "a", "1").await;
    pass(30).await;
    assert!(matches!(lock.intend(creating("b")).await, Err(BackendError::Unavailable { .. })));
    lock.record(holding("slow", json!({"id": "2"})), Some(&creating("slow"))).await.unwrap();

    machine.remote().refuses_writes = false;
    pass(30).await;
    assert_eq!(names(&machine.stored()), ["a", "slow"]);
    lock.unlock().await.unwrap();
    assert_eq!(machine.store().unknown_outcomes().await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn while_results_are_unsaved_nobody_gets_to_plan_from_the_older_state() {
    let machine = Machine::new();
    let lock = machine.lock().await;
    create(&lock, "a", "1").await;
    machine.remote().refuses_writes = true;
    assert!(matches!(lock.unlock().await, Err(BackendError::Unsaved { .. })));
    assert!(machine.store().needs_recovery().await.unwrap());
    assert!(matches!(machine.another().refusal().await, BackendError::Locked(_)));
    assert!(matches!(machine.refusal().await, BackendError::Unavailable { .. }));
    assert!(matches!(machine.another().refusal().await, BackendError::Locked(_)));

    machine.remote().refuses_writes = false;
    machine.apply(&[]).await;
    assert_eq!(names(&machine.another().lock().await.state()), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_ignored_the_lock_is_not_overwritten() {
    let machine = Machine::new();
    machine.apply(&["old"]).await;
    let lock = machine.lock().await;
    create(&lock, "a", "1").await;
    let other = machine.another();
    let heedless = other.store().lock(&LockRequest { lock: false, ..request() }).await.unwrap();
    create(&heedless, "theirs", "2").await;
    heedless.unlock().await.unwrap();

    let Err(BackendError::Unsaved { cause, .. }) = lock.unlock().await else { panic!("saved") };
    assert!(matches!(*cause, BackendError::Overtaken));
    assert_eq!(names(&machine.stored()), ["old", "theirs"]);
}

#[tokio::test(start_paused = true)]
async fn a_state_of_another_lineage_or_an_older_serial_needs_force() {
    let machine = Machine::new();
    machine.apply(&["a"]).await;
    let older = machine.stored();
    machine.apply(&["b"]).await;
    let foreign = State { lineage: "another".into(), serial: 9, ..older.clone() };

    let lock = machine.lock().await;
    assert!(matches!(lock.write(older).await, Err(BackendError::Stale { given: 1, stored: 2 })));
    assert!(matches!(lock.write(foreign.clone()).await, Err(BackendError::OtherLineage { .. })));
    assert_eq!(machine.remote().writes, 2);
    lock.overwrite(foreign.clone()).await.unwrap();
    assert_eq!(machine.stored(), foreign);
}
