//! When processes start, and when they end.

use futures::StreamExt;
use futures::future::join_all;

use super::*;

#[tokio::test]
#[ignore = "needs the lab"]
async fn one_process_serves_a_configuration_from_validation_on_and_between_cycles() {
    let (pool, log) = pool(PoolOptions::default());
    let stack = Stack::new(&pool, "null");
    join_all((0..5).map(|_| stack.providers.any(&stack.provider))).await;
    let first = stack.process().await;
    join_all((0..5).map(|_| stack.lease())).await;
    stack.providers.end_cycle(Instant::now());
    stack.providers.any(&stack.provider).await.unwrap();
    stack.lease().await;
    assert_eq!((stack.process().await, log.count("ConfigureProvider")), (first, 1));

    let Stack { root, providers, .. } = stack;
    drop(providers);
    until(|| processes_in(root.path()).is_empty()).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_new_configuration_or_directory_means_a_new_process() {
    let (pool, log) = pool(PoolOptions::default());
    let stack = Stack::new(&pool, "tls");
    let other = json!({"proxy": [{"from_env": false}]});
    stack.lease().await;
    stack.configured("main", other.clone()).await;
    assert_eq!((log.count("changed"), log.count("ConfigureProvider")), (1, 2));
    stack.process().await;
    std::fs::remove_dir(&stack.root).and_then(|()| std::fs::create_dir(&stack.root)).unwrap();
    stack.configured("main", other).await;
    assert_eq!((log.count("changed"), log.count("ConfigureProvider")), (2, 3));

    pool.shutdown().await;
    assert_eq!((stack.processes(), log.count("started")), (vec![], log.count("ended")));
    assert!(stack.providers.any(&stack.provider).await.is_err());
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_retired_process_lasts_as_long_as_its_leases() {
    let (pool, _) = pool(PoolOptions::default());
    let stack = Stack::new(&pool, "local");
    let old = stack.lease().await;
    let first = stack.process().await;
    stack.providers.retire(&stack.address("main"));
    stack.lease().await;
    assert_eq!(
        old.call("direxists", &[".".into()]).await.map_err(|error| error.to_string()),
        Ok(true.into())
    );
    drop(old);
    assert_ne!(stack.process().await, first);
    stack.providers.close().await;
    assert_eq!(stack.processes(), []);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn with_no_age_allowed_each_cycle_has_one_new_process() {
    let (pool, log) = pool(PoolOptions { max_age: Some(Duration::ZERO), ..PoolOptions::default() });
    let stack = Stack::new(&pool, "null");
    for cycle in 1..=2 {
        stack.lease().await;
        stack.lease().await;
        stack.providers.end_cycle(Instant::now());
        assert_eq!((log.count("ConfigureProvider"), log.count("age")), (cycle, cycle));
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_process_that_grows_is_replaced() {
    let (pool, log) = pool(PoolOptions { max_growth: 1 << 20, ..PoolOptions::default() });
    let stack = Stack::new(&pool, "local");
    let schema = stack.schema(Mode::Managed, "local_file").await;
    let config = json!({"filename": "f", "content": "x".repeat(4 << 20)});
    Life::new(&*stack.lease().await, &schema).plan(&config).await;
    until(|| log.count("memory") == 1 && stack.processes().is_empty()).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_cycle_keeps_its_process_between_calls_while_another_stack_waits_for_room() {
    let (pool, log) = pool(PoolOptions { memory_budget: Some(1), ..PoolOptions::default() });
    let [first, second] = [(); 2].map(|()| Stack::new(&pool, "null"));
    let mut lease = first.lease().await;
    let cycle = async {
        for _ in 0..20 {
            drop(lease);
            tokio::task::yield_now().await;
            lease = first.lease().await;
        }
        drop(lease);
        first.providers.end_cycle(Instant::now());
    };
    tokio::join!(cycle, second.lease());
    assert_eq!(log.count("ConfigureProvider"), 2);
}

/// A budget for four and a half processes of the provider `null`.
async fn budget_for_four() -> PoolOptions {
    let stack = Stack::new(&pool(PoolOptions::default()).0, "null");
    stack.lease().await;
    let one = memory::used_by(stack.process().await.as_raw_pid().unsigned_abs()).unwrap();
    PoolOptions { memory_budget: Some(one * 9 / 2), ..PoolOptions::default() }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn thirty_aliases_converge_under_a_budget_for_four() {
    let (pool, log) = pool(budget_for_four().await);
    let stack = &Stack::new(&pool, "null");
    let schema = &stack.schema(Mode::Managed, "null_resource").await;
    let create = |alias: usize| async move {
        let lease = stack.configured(&alias.to_string(), json!({})).await;
        Life::new(&*lease, schema).apply(&json!({})).await;
        stack.processes().len()
    };
    let running: Vec<_> =
        futures::stream::iter(0..30).map(create).buffer_unordered(10).collect().await;
    // Sizes vary a little from one process to the next.
    assert!(running.iter().all(|count| *count <= 6), "{running:?}");
    assert_eq!(log.count("ApplyResourceChange"), 30);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn eviction_takes_the_idle_process_that_is_needed_latest() {
    let (pool, log) = pool(budget_for_four().await);
    let in_hours = |hours: u64| Instant::now() + Duration::from_secs(3600 * hours);
    let [soon, late, busy] = [(); 3].map(|()| Stack::new(&pool, "null"));
    for (stack, hours) in [(&soon, 1), (&late, 2)] {
        stack.lease().await;
        stack.providers.end_cycle(in_hours(hours));
    }
    let mut held = Vec::new();
    while log.count("evicted") == 0 {
        held.push(busy.configured(&held.len().to_string(), json!({})).await);
    }
    assert_eq!((soon.processes().len(), late.processes().len()), (1, 0));
}
