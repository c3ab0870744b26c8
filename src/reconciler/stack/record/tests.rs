//! Tests of the record's transitions: an example for each rule, and a property test of all of them
//! together.

use proptest::prelude::*;

use super::*;
use crate::address::InstanceAddress;
use crate::stack::policy::Approval;
use crate::stack::{
    Action, Applied, Cause, Decision, Findings, Hold, HoldKind, Proposal, StackSpec, Subject,
    Subjects, Wait,
};

const LOCK: Transition<'static> = Transition::AboutToLock { lock: "ours", disk: "disk" };

fn subject(name: &str) -> Subject {
    Subject::Object(format!("t.{name}").parse::<InstanceAddress>().unwrap().current())
}

fn by(name: &str) -> GivenApproval {
    GivenApproval::new(name, Timestamp::UNIX_EPOCH)
}

fn spec(fields: &str) -> StackSpec {
    serde_yaml::from_str(&format!("{{source: {{path: a}}, {fields}}}")).unwrap()
}

fn grants(record: &Record, id: &str) -> bool {
    record.grants(id, &spec(""), Timestamp::UNIX_EPOCH)
}

fn record() -> Record {
    Record::with_key("key".into())
}

fn old_revision() -> Revision {
    Revision { inputs: "old".into(), ..Revision::default() }
}

fn seen(serial: u64) -> SeenState {
    SeenState { identity: "here".into(), lineage: "l".into(), serial, ..SeenState::default() }
}

/// A replacement of `db`, which has the approval `id`, and an update of `held`, which waits.
fn findings(id: &str, granted: bool) -> Findings {
    let held = Proposal {
        cause: Cause::Drift,
        hold: Some(Hold { kind: HoldKind::Overwritten, arguments: Default::default() }),
        ..Proposal::new(subject("held"), Action::Update, &record())
    };
    let subjects: Subjects = [subject("db")].into();
    let approved = if granted { subjects.clone() } else { Subjects::new() };
    let given = if granted { vec![by("admin")] } else { Vec::new() };
    let decision = Decision {
        waiting: [(subject("held"), Wait::Window)].into(),
        approval: Some(Approval {
            id: id.into(),
            covers: id.into(),
            subjects,
            approved,
            given,
            refused: None,
        }),
        ..Decision::default()
    };
    Findings {
        revision: Revision { name: "new".into(), inputs: "new".into(), ..Revision::default() },
        proposals: vec![Proposal::new(subject("db"), Action::Replace, &record()), held],
        decision,
        ..Findings::default()
    }
}

fn apply(findings: &Findings) -> Transition<'_> {
    Transition::AboutToApply { lock: "ours", findings, approved_in_spec: None }
}

fn after<'a>(transitions: impl IntoIterator<Item = Transition<'a>>) -> Result<Record, Refused> {
    transitions.into_iter().try_fold(record(), Record::after)
}

/// The record as an approved apply of [`findings`] begins.
fn applying(approved: &Findings) -> Record {
    let applied_before = Findings { revision: old_revision(), ..Findings::default() };
    let offer = [Transition::Finished(&applied_before), Transition::Finished(approved)];
    let begin = [Transition::ApprovalGiven { id: "a1", given: by("admin") }, LOCK, apply(approved)];
    after(offer.into_iter().chain(begin)).unwrap()
}

#[test]
fn an_apply_begins_only_under_its_own_lock_with_its_approval_and_unsuspended() {
    let approved = findings("a1", true);
    let offer = || Transition::Finished(&approved);
    let give = |id| Transition::ApprovalGiven { id, given: by("admin") };
    let other_lock = Transition::AboutToLock { lock: "theirs", disk: "disk" };
    for (before, expected) in [
        (vec![offer(), give("a1"), LOCK], None),
        (vec![offer(), give("a2")], Some(Refused::NotOnOffer)),
        (vec![offer(), LOCK], Some(Refused::Withdrawn)),
        (
            vec![offer(), give("a1"), LOCK, Transition::Suspended(Default::default())],
            Some(Refused::Suspended),
        ),
        (vec![offer(), give("a1"), LOCK, other_lock], Some(Refused::TakenOver)),
        (vec![offer(), give("a1"), LOCK, apply(&approved)], Some(Refused::Withdrawn)),
    ] {
        assert_eq!(after(before.into_iter().chain([apply(&approved)])).err(), expected);
    }
}

#[test]
fn a_revision_that_is_partly_applied_is_neither_the_old_one_nor_the_new() {
    let approved = findings("a1", true);
    let record = applying(&approved);
    assert!(
        record.has_unapplied_source(&old_revision())
            && record.has_unapplied_source(&approved.revision)
    );
}

#[test]
fn a_begun_replacement_outlasts_its_apply_and_its_approval_outlasts_only_an_interruption() {
    let findings = &findings("a1", true);
    let db = || Subjects::from([subject("db")]);
    for (applied, expected) in [
        (Applied { completed: db(), ..Applied::default() }, None),
        (Applied { interrupted: true, ..Applied::default() }, None),
        (Applied { begun: db(), ..Applied::default() }, Some(false)),
        (Applied { begun: db(), interrupted: true, ..Applied::default() }, Some(true)),
    ] {
        let stored = Some(seen(2));
        let transition = Transition::Applied { lock: "ours", findings, applied: &applied, stored };
        let record = applying(findings).after(transition).unwrap();
        let unfinished = record.unfinished.values().next();
        assert_eq!(unfinished.map(|it| it.approved.is_some()), expected, "{applied:?}");
        assert_eq!(record.applied_revision() == Some("new"), !applied.completed.is_empty());
        assert_eq!(record.state(), Some(&seen(2)));
    }
}

#[test]
fn a_failed_read_ends_no_hold_and_no_offer() {
    let waiting = findings("a1", false);
    let unread =
        Findings { unread: vec![subject("held").object().unwrap().clone()], ..Findings::default() };
    let record = after([Transition::Finished(&waiting), Transition::Finished(&unread)]).unwrap();
    assert_eq!((record.pending.len(), record.approval_id()), (1, Some("a1")));
    let record = record.after(Transition::Finished(&Findings::default())).unwrap();
    assert_eq!((record.pending.len(), record.approval_id()), (0, None));
}

fn hour(hours: i64) -> Timestamp {
    Timestamp::from_second(hours * 3600).unwrap()
}

#[test]
fn an_approval_expires_from_when_it_was_first_seen_and_its_id_never_counts_again() {
    let in_spec = spec("approve: a1");
    let review = |hours| Transition::ApprovalsReviewed { spec: &in_spec, now: hour(hours) };
    let waiting = findings("a1", false);
    let record = after([Transition::Finished(&waiting), review(1), review(24)]).unwrap();
    assert!(record.grants("a1", &in_spec, hour(24)) && !record.grants("a1", &in_spec, hour(25)));
    let record = record.after(review(25)).unwrap().after(Transition::Finished(&waiting)).unwrap();
    assert_eq!(record.approval_summary(&in_spec).end_of("a1"), Some(ApprovalEnd::Expired));
    assert!(record.approval_id().is_none() && !record.grants("a1", &in_spec, hour(25)));
}

#[test]
fn the_same_person_twice_is_one() {
    let waiting = findings("a1", false);
    for (names, fields, expected) in [
        (["ann", "ann"], "approvals: {count: 2}", false),
        (["ann", "bob"], "approvals: {count: 2}", true),
        (["ann", "ann"], "approvals: {count: 2}, approve: a1", true),
    ] {
        let give = names.map(|name| Transition::ApprovalGiven { id: "a1", given: by(name) });
        let record = after([Transition::Finished(&waiting)].into_iter().chain(give)).unwrap();
        assert_eq!(record.grants("a1", &spec(fields), hour(0)), expected, "{names:?} {fields}");
    }
}

#[test]
fn an_approval_that_is_withdrawn_or_narrowed_after_the_plan_is_not_used() {
    let approved = findings("a1", true);
    let narrowed = GivenApproval { only: vec![crate::stack::Pattern("t.x".into())], ..by("admin") };
    for late in [
        Transition::ApprovalWithdrawn { now: hour(0) },
        Transition::ApprovalGiven { id: "a1", given: narrowed },
    ] {
        let give = Transition::ApprovalGiven { id: "a1", given: by("admin") };
        let history = [Transition::Finished(&approved), give, LOCK, late, apply(&approved)];
        assert_eq!(after(history).err(), Some(Refused::Withdrawn));
    }
    assert_eq!(applying(&approved).check_on_offer("a1"), Err(Refused::Used));
}

#[test]
fn an_approval_that_the_first_release_saved_still_counts() {
    let saved = Record { approval_id: Some("a1".into()), approved: true, ..record() };
    let review = Transition::ApprovalsReviewed { spec: &spec(""), now: hour(0) };
    assert!(grants(&Record::parse(&saved.to_bytes()).unwrap().after(review).unwrap(), "a1"));
}

#[test]
fn only_a_write_that_restarts_the_grace_clears_when_drift_was_first_seen() {
    let mut findings = findings("a1", false);
    findings.proposals[1].drift_since = Some(hour(1));
    let drifted = record().after(Transition::Finished(&findings)).unwrap();
    let first_seen_after_write = |restarts_grace| {
        let instances = Instances::Anything;
        let change = StateChange::Written { instances, went_back: false, restarts_grace };
        let read = Transition::StateRead { seen: seen(2), change };
        let record = drifted.clone().after(read).unwrap();
        record.pending().values().find_map(|pending| pending.drift_since)
    };
    assert_eq!(first_seen_after_write(false), Some(hour(1)));
    assert_eq!(first_seen_after_write(true), None);
}

fn step(record: Record, choice: u8) -> Result<Record, Refused> {
    let id = record.approval_id_for(&"changes");
    let findings = &findings(&id, grants(&record, &id));
    let applied = &Applied { begun: [subject("db")].into(), ..Applied::default() };
    let written = StateChange::Written {
        instances: Instances::Anything,
        went_back: choice.is_multiple_of(2),
        restarts_grace: true,
    };
    record.after(match choice % 11 {
        0 => Transition::Suspended(Default::default()),
        1 => Transition::Resumed,
        2 => Transition::ApprovalGiven { id: &id, given: by("admin") },
        3 => LOCK,
        4 => apply(findings),
        5 => Transition::Applied { lock: "ours", findings, applied, stored: Some(seen(3)) },
        6 => Transition::Unlocked { lock: "ours" },
        7 => Transition::StateRead { seen: seen(choice.into()), change: written },
        8 => Transition::Recovered { own_write: None, unknown: BTreeSet::new() },
        9 => Transition::ApprovalWithdrawn { now: Timestamp::UNIX_EPOCH },
        _ => Transition::Finished(findings),
    })
}

proptest! {
    #[test]
    fn every_history_keeps_the_records_promises(choices in prop::collection::vec(any::<u8>(), 0..80)) {
        let mut record = record();
        let mut used_ids = BTreeSet::new();
        for choice in choices {
            let before = record.clone();
            let Ok(next) = step(record.clone(), choice) else { continue };
            record = next;
            prop_assert!(Record::parse(&record.to_bytes()).unwrap() == record);
            prop_assert!(record.nonce >= before.nonce && record.key == before.key);
            prop_assert!(record.suspended == before.suspended || choice % 11 < 2);
            prop_assert!(record.pending.len() >= before.pending.len(), "a hold was lost");
            if !before.approvals.is_empty() && record.approvals.is_empty() {
                used_ids.extend(before.approval_id);
            }
            prop_assert!(used_ids.iter().all(|id| !grants(&record, id)));
            prop_assert!(!used_ids.contains(&record.approval_id_for(&"changes")));
        }
    }
}
