//! Both kinds of store, against a plain list of the same runs.

use std::path::Path;

use jiff::{SignedDuration, Timestamp};

use super::store::{Location, Store};
use super::*;
use crate::address::InstanceAddress;
use crate::backend::{PostgresServer, Surroundings};
use crate::environment::Environment;
use crate::stack::{Action, Cause, Pattern};

const STACKS: [&str; 3] = ["web", "team/db", "it's"];
const ADDRESSES: [&str; 7] =
    ["a_b.c", "axb.c", "a_b.C", "a_b.d[0]", "a_b.d[1]", r#"module.m.a_b.e["5%?\\"]"#, "a_b.f"];

fn time(minute: usize) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_mins(i64::try_from(minute).unwrap())
}

fn change(address: &str, drifted: bool) -> RunChange {
    RunChange {
        address: address.to_owned(),
        action: Action::Update,
        cause: Cause::Drift,
        drifted,
        attributes: Vec::new(),
        decision: None,
        result: ChangeResult::Applied,
        changed_by: None,
    }
}

/// A sample run. Each two start at the same time, so that some pages end between them.
fn run(number: usize) -> Run {
    let result = RunResult::ALL[number % 5];
    let id = format!("{:03}", number * 37 % 101);
    let mut run = Run::new(&id, STACKS[number % 3], Trigger::Timer, result, time(number / 2));
    run.actor = number.is_multiple_of(4).then(|| "ann".to_owned());
    if result != RunResult::Command {
        run.changes.push(change(ADDRESSES[number % 7], number.is_multiple_of(2)));
        run.changes.push(change(ADDRESSES[(number + 1) % 7], false));
    }
    run
}

fn entry(run: &Run, kind: EntryKind, holding: &[&str]) -> Entry {
    let mut conditions = Conditions::default();
    conditions.set(Topic::Changes, holding.iter().map(ToString::to_string));
    Entry { stack: run.stack.clone(), kind, run: Some(run.clone()), conditions }
}

fn everything() -> Query {
    Query { with_commands: true, limit: 1000, ..Query::default() }
}

fn fits(run: &Run, query: &Query) -> bool {
    let has_change = |pattern: &String| {
        let asked = run.changes.iter().filter(|change| change.drifted || !query.drifted);
        let mut addresses = asked.map(|it| it.address.parse::<InstanceAddress>().unwrap());
        addresses.any(|address| Pattern(pattern.clone()).matches(&address))
    };
    let is_listed = query.with_commands || run.result != RunResult::Command;
    query.stacks.as_ref().is_none_or(|stacks| stacks.contains(&run.stack))
        && query.since.is_none_or(|since| run.started >= since)
        && query.before.as_ref().is_none_or(|before| Position::of(run) < *before)
        && query.address.as_ref().is_none_or(has_change)
        && query.result.map_or(is_listed, |result| run.result == result)
        && (query.actor.is_none() || query.actor == run.actor)
}

fn queries() -> Vec<Query> {
    let of_stacks = |names: &[&str]| Some(names.iter().map(ToString::to_string).collect());
    let usual = Query { limit: 9, ..Query::default() };
    let filters = [
        usual.clone(),
        Query { with_commands: true, ..usual.clone() },
        Query { stacks: of_stacks(&["it's"]), ..usual.clone() },
        Query { stacks: of_stacks(&["web", "team/db"]), ..usual.clone() },
        Query { stacks: of_stacks(&[]), ..usual.clone() },
        Query { since: Some(time(21)), ..usual.clone() },
        Query { before: Some(Position::at(time(9).as_microsecond())), ..usual.clone() },
        Query { result: Some(RunResult::Failed), ..usual.clone() },
        Query { actor: Some("ann".into()), with_commands: true, ..usual.clone() },
        Query { drifted: true, ..usual },
    ];
    let patterns = ["*", "a_b.c", "a_b.d", "a_b.d[1]", "*a_b.e", "*%?\\*", "a_b.?", "%", "*'*"];
    let addresses = || patterns.into_iter().map(|it| Some(it.to_owned())).chain([None]);
    let with_each =
        |query: Query| addresses().map(move |address| Query { address, ..query.clone() });
    filters.into_iter().flat_map(with_each).collect()
}

async fn every_page_is_as_a_plain_list_gives_it(store: &Store) {
    let all: Vec<_> = (0..60).map(run).collect();
    for run in all.iter().chain(&all[..5]) {
        store.add(&entry(run, EntryKind::Acted, &[])).await.unwrap();
    }
    for mut query in queries() {
        loop {
            let fitting = all.iter().filter(|run| fits(run, &query)).cloned().collect();
            let page = store.runs(&query, time(0)).await.unwrap();
            assert_eq!(page, newest_first(fitting, query.limit), "{query:?}");
            let Some(last) = page.last() else { break };
            query.end_before(Position::of(last));
        }
    }
    assert_eq!(store.stacks().await.unwrap(), ["it's", "team/db", "web"]);

    while store.prune(time(29)).await.unwrap() {}
    let kept = store.runs(&everything(), time(0)).await.unwrap();
    assert_eq!(kept, newest_first(all[58..].to_vec(), 2));
    assert_eq!(store.stacks().await.unwrap(), ["it's", "team/db"]);
    while store.prune(time(30)).await.unwrap() {}
}

async fn an_apply_shows_once_it_has_ended_or_its_process_has_gone_silent(store: &Store) {
    let at = async |minute| store.runs(&everything(), time(minute)).await.unwrap();
    let begun = Run { result: RunResult::Failed, ..run(0) };
    store.begin(&begun, time(5)).await.unwrap();
    assert_eq!(at(4).await, []);
    assert_eq!(at(6).await, [begun]);

    let ended = Run { text: Some("a plan".into()), message: "a \0 b".into(), ..run(0) };
    for _ in 0..2 {
        store.add(&entry(&ended, EntryKind::Observed, &["error"])).await.unwrap();
    }
    let one = |stack: &str| Query::one(&ended.id, Some(vec![stack.to_owned()]));
    assert_eq!(store.runs(&one("other"), time(4)).await.unwrap(), []);
    assert_eq!(store.runs(&one("web"), time(4)).await.unwrap(), std::slice::from_ref(&ended));

    // The same failure again leaves nothing.
    store.begin(&run(3), time(5)).await.unwrap();
    store.add(&entry(&run(3), EntryKind::Observed, &["error"])).await.unwrap();
    assert_eq!(at(6).await, [Run { text: None, ..ended }]);
}

async fn check(location: Location) {
    let store = Store::new(location);
    every_page_is_as_a_plain_list_gives_it(&store).await;
    an_apply_shows_once_it_has_ended_or_its_process_has_gone_silent(&store).await;
}

#[tokio::test]
async fn sqlite_keeps_finds_and_prunes_runs() {
    let dir = tempfile::tempdir().unwrap();
    check(Location::Sqlite(dir.path().join("history.db"))).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
#[expect(clippy::disallowed_methods, reason = "the lab describes itself in the environment")]
async fn postgres_keeps_finds_and_prunes_runs_and_replicas_may_set_it_up_at_once() {
    crate::net::install_crypto();
    assert!(std::env::var("UNDRIFT_LAB_RUN").is_ok(), "run this under `tests/lab/lab with`");
    let server = std::env::var("PG_CONN_STR").unwrap();
    let env = Environment::default();
    let surroundings = Surroundings::new("/".into(), env.clone(), "/".into());
    let client = PostgresServer::at(&server, &surroundings).unwrap().connect().await.unwrap();
    let name = format!("history_{}", rand::random::<u32>());
    client.batch_execute(&format!("CREATE DATABASE {name}")).await.unwrap();
    let url = server.replace("/postgres?", &format!("/{name}?"));
    let url = PostgresUrl::new(&url, Path::new("/"), &env).unwrap();
    let location = || Location::Postgres(Box::new(url.clone()));

    let replicas = [(); 4].map(|()| Store::new(location()));
    futures::future::try_join_all(replicas.iter().map(Store::check)).await.unwrap();
    check(location()).await;
}
