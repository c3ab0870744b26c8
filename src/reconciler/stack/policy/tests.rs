//! Tests of which changes the policy applies and which it makes wait.

use super::*;
use crate::address::InstanceAddress;
use crate::stack::{Causes, Findings, Hold, HoldKind, Pattern, Record, Transition};

/// A plan in shorthand. Each change is `NAME ACTION CAUSE[+CAUSE] [NAME...]`, ending with the names
/// of the changes that it depends on. A name that starts with `out` is an output.
struct Case {
    spec: StackSpec,
    max_mode: Mode,
    destroying: bool,
    record: Record,
    situation: Situation,
    proposals: Vec<Proposal>,
    needs: Vec<(Subject, Subject)>,
}

fn instance(name: &str) -> InstanceAddress {
    format!("t.{name}").parse().unwrap()
}

fn subject(name: &str) -> Subject {
    if name.starts_with("out") {
        Subject::Output(name.into())
    } else {
        Subject::Object(instance(name).current())
    }
}

fn case(fields: &str, changes: &str) -> Case {
    let mut case = Case {
        spec: serde_yaml::from_str(&format!("{{source: {{path: a}}, {fields}}}")).unwrap(),
        max_mode: Mode::Auto,
        destroying: false,
        record: Record::fresh(),
        situation: Situation {
            now: "2026-01-05T12:00:00Z".parse().unwrap(),
            ..Situation::default()
        },
        proposals: Vec::new(),
        needs: Vec::new(),
    };
    case.plan(changes);
    case
}

impl Case {
    fn plan(&mut self, changes: &str) {
        self.proposals.clear();
        self.needs.clear();
        for change in changes.split(", ") {
            let words: Vec<_> = change.split(' ').collect();
            self.needs.extend(words[3..].iter().map(|need| (subject(words[0]), subject(need))));
            let causes: Vec<Cause> =
                words[2].split('+').map(|cause| serde_yaml::from_str(cause).unwrap()).collect();
            let action = serde_yaml::from_str(words[1]).unwrap();
            self.proposals.push(Proposal {
                cause: causes[0],
                only_drift: causes == [Cause::Drift],
                causes: Causes::from(causes),
                covers: words[..2].concat(),
                ..Proposal::new(subject(words[0]), action, &self.record)
            });
        }
    }

    fn decide(&self) -> Decision {
        let Self { spec, max_mode, destroying, .. } = self;
        let mode = spec.mode.unwrap_or_default().min(*max_mode);
        let policy = Policy { spec, mode, max_mode: *max_mode, destroying: *destroying };
        decide(&self.proposals, self, &policy, &self.record, &self.situation)
    }

    fn hold_all(&mut self, kind: HoldKind) {
        for proposal in &mut self.proposals {
            proposal.hold = Some(Hold { kind, arguments: Default::default() });
        }
    }

    /// One word for each change: `go`, or the reason that it waits.
    fn outcomes(&self) -> String {
        let waiting = self.decide().waiting;
        let outcome = |proposal: &Proposal| match waiting.get(&proposal.subject) {
            None => "go".to_owned(),
            Some(Wait::Approval(reason)) => format!("{reason:?}"),
            Some(wait) => format!("{wait:?}"),
        };
        self.proposals.iter().map(outcome).collect::<Vec<_>>().join(" ")
    }

    fn id(&self) -> String {
        self.decide().approval.unwrap().id
    }
}

impl Order for Case {
    fn blocked_dependents(&self, held: &Subjects) -> Subjects {
        let mut all = held.clone();
        for _ in &self.needs {
            let waits = |need| all.contains(need) || *need == subject("unread");
            let more: Vec<_> = self.needs.iter().filter(|it| waits(&it.1)).collect();
            all.extend(more.into_iter().map(|it| it.0.clone()));
        }
        all
    }

    fn prerequisites(&self, wanted: &Subjects) -> Subjects {
        let blocks =
            |it: &Subject| !self.blocked_dependents(&[it.clone()].into()).is_disjoint(wanted);
        select(&self.proposals, |proposal| blocks(&proposal.subject))
    }
}

const EVERY_ACTION: &str = "a create data, b update data, c import data, d move data, e replace data, f delete data, g forget data";
const NIGHTS: &str = "windows: [{cron: '0 22 * * *', duration: 4h}]";

#[test]
fn the_mode_decides_by_the_action() {
    for (mode, expected) in [
        ("auto", "go go go go go go go"),
        ("safe", "go go go go Mode Mode Mode"),
        ("manual", "Mode Mode Mode Mode Mode Mode Mode"),
        ("observe", "Observed Observed Observed Observed Observed Observed Observed"),
    ] {
        assert_eq!(case(&format!("mode: {mode}"), EVERY_ACTION).outcomes(), expected, "{mode}");
    }
}

#[test]
fn an_edit_goes_or_waits_together_and_corrections_go_one_by_one() {
    for (changes, expected) in [
        ("a replace config, b update config, c update drift", "Mode Tied go"),
        ("a replace drift, b update drift, c update drift a", "Mode go Tied"),
        ("a replace data, b update config, c create config", "Mode go go"),
        (
            "a replace drift, b update config a, c create config, d update drift c",
            "Mode Tied Tied Tied",
        ),
        ("a delete config, out1 update config, out2 update drift", "Mode Tied go"),
        ("out delete config", "go"),
    ] {
        assert_eq!(case("", changes).outcomes(), expected, "{changes}");
    }
}

#[test]
fn the_first_rule_that_fits_overrides_the_mode() {
    for (fields, changes, expected) in [
        (
            "rules: [{match: t.a, then: apply}, {then: approve}]",
            "a delete data, b create data",
            "go Rule",
        ),
        ("rules: [{cause: drift, then: approve}]", "a update drift, b update data", "Rule go"),
        ("rules: [{actions: [update], then: approve}]", "a move data, b create data", "Rule go"),
        ("rules: [{actions: [forget], then: apply}]", "a forget data, b delete data", "go Mode"),
        (
            "mode: manual, rules: [{match: 't.*', then: apply}]",
            "a create config, out create config",
            "go go",
        ),
        ("mode: manual", "out create config", "Mode"),
        ("mode: observe, rules: [{then: apply}]", "a update drift", "Observed"),
    ] {
        assert_eq!(case(fields, changes).outcomes(), expected, "{fields}");
    }
}

#[test]
fn a_rule_that_guards_an_address_follows_the_object_that_moves_from_it() {
    let mut case = case("mode: auto, rules: [{match: t.old, then: approve}]", "new replace config");
    case.proposals[0].moved_from = Some(instance("old"));
    assert_eq!(case.outcomes(), "Rule");
}

#[test]
fn neither_a_rule_nor_a_destroy_goes_beyond_the_max_mode() {
    for (max_mode, expected) in
        [(Mode::Auto, "go go"), (Mode::Safe, "go MaxMode"), (Mode::Manual, "MaxMode MaxMode")]
    {
        let changes = "a update drift, b delete data";
        assert_eq!(
            Case { max_mode, ..case("rules: [{then: apply}]", changes) }.outcomes(),
            expected
        );
        let strict = case(&format!("mode: manual, maxChanges: 1, {NIGHTS}"), changes);
        assert_eq!(Case { max_mode, destroying: true, ..strict }.outcomes(), expected);
    }
}

#[test]
fn a_plan_larger_than_max_changes_waits_whole() {
    let fields = "mode: auto, maxChanges: 2, rules: [{then: apply}]";
    assert_eq!(
        case(fields, "a update drift, b create config, out create config").outcomes(),
        "go go go"
    );
    assert_eq!(
        case(fields, "a update drift, b create config, c update data").outcomes(),
        "TooMany TooMany TooMany"
    );
}

#[test]
fn some_situations_need_approval_whatever_the_rules_say() {
    type Arrange = fn(&mut Case);
    let table: [(Arrange, &str, &str); 7] = [
        (|case| case.situation.is_first_plan = true, "FirstPlan FirstPlan", "go go"),
        (|_| (), "go go", "go go"),
        (|case| case.hold_all(HoldKind::Overwritten), "Overwritten go", "go go"),
        (|case| case.hold_all(HoldKind::Forgotten), "Forgotten Forgotten", "Forgotten Forgotten"),
        (
            |case| case.situation.doubt = Some(Doubt::ManyGone),
            "ManyGone ManyGone",
            "ManyGone ManyGone",
        ),
        (
            |case| case.situation.doubt = Some(Doubt::NewDestination),
            "NewDestination NewDestination",
            "NewDestination NewDestination",
        ),
        (
            |case| case.situation.unknown = [instance("a").current()].into(),
            "OutcomeUnknown go",
            "OutcomeUnknown go",
        ),
    ];
    for (arrange, safe, auto) in table {
        for (mode, expected) in [("safe", safe), ("auto", auto)] {
            let mut case = case(
                &format!("mode: {mode}, rules: [{{then: apply}}]"),
                "a create data, b update drift",
            );
            arrange(&mut case);
            assert_eq!(case.outcomes(), expected, "{mode}");
        }
    }
}

#[test]
fn after_a_failed_read_only_independent_corrections_go() {
    let mut case = case(
        "",
        "a update drift, b update drift unread, c create config, d update data, e replace drift",
    );
    case.situation.has_unread = true;
    assert_eq!(case.outcomes(), "go Unread Unread Unread Mode");
    assert!(case.decide().approval.is_none());
}

#[test]
fn outside_a_window_only_what_was_approved_goes() {
    let mut case = case(NIGHTS, "a update drift, b replace drift");
    assert_eq!(case.outcomes(), "Window Mode");
    case.spec.approve = Some(case.id());
    assert_eq!(case.outcomes(), "Window go");

    case.plan("a update drift, b replace drift a");
    assert_eq!(case.outcomes(), "Window Window");
    assert!(case.decide().used_approval().is_none());
    case.situation.now = "2026-01-06T01:59:00Z".parse().unwrap();
    assert_eq!(case.outcomes(), "go go");
    assert!(case.decide().used_approval().is_some());
}

#[test]
fn a_backed_off_correction_holds_up_only_what_depends_on_it() {
    let mut case = case("", "a update drift, b update drift a, c update drift");
    case.situation.backed_off = [subject("a")].into();
    assert_eq!(case.outcomes(), "BackedOff BackedOff go");
}

#[test]
fn an_id_stands_for_the_waiting_changes_alone_and_works_once() {
    let mut case = case("", "a replace drift");
    let id = case.id();
    case.plan("a replace data, b update drift, c create config");
    assert_eq!(case.id(), id);
    case.plan("a replace drift, b update drift a");
    assert_ne!(case.id(), id);

    case.plan("a replace drift");
    case.spec.approve = Some(id.clone());
    assert_eq!(case.outcomes(), "go");
    let findings = &Findings { decision: case.decide(), ..Findings::default() };
    let locked = case.record.clone().after(Transition::AboutToLock { lock: "l", disk: "d" });
    let apply = Transition::AboutToApply { lock: "l", findings, approved_in_spec: Some(&id) };
    case.record = locked.unwrap().after(apply).unwrap();
    assert_eq!(case.outcomes(), "Mode");
    assert_ne!(Case { record: Record::fresh(), ..case }.id(), id);
}

#[test]
fn a_change_with_two_causes_takes_the_stricter_rule() {
    for (fields, expected) in [
        ("rules: [{cause: drift, then: approve}]", "Rule go"),
        ("rules: [{cause: config, then: apply}, {cause: drift, then: approve}]", "Rule go"),
        (
            "mode: manual, rules: [{cause: config, then: apply}, {cause: data, then: apply}]",
            "Mode go",
        ),
        ("", "go go"),
    ] {
        assert_eq!(case(fields, "a update config+drift, b update data").outcomes(), expected);
    }
}

#[test]
fn drift_waits_for_its_grace_period_unless_it_is_approved() {
    let mut case = case("", "a update drift, b update drift a, c update config, d replace drift");
    case.situation.grace = Duration::from_secs(60);
    for index in [0, 3] {
        case.proposals[index].drift_since = Some(case.situation.now);
    }
    assert_eq!(case.outcomes(), "Grace Grace go Mode");
    case.spec.approve = Some(case.id());
    assert_eq!(case.outcomes(), "Grace Grace go go");
    case.situation.now = case.decide().first_grace_end().unwrap();
    assert_eq!(case.outcomes(), "go go go go");
}

#[test]
fn only_new_changes_wait_for_a_dependency() {
    let mut case = case("", "a update drift, b update config, c update data, d update drift b");
    case.situation.awaits_dependency = true;
    assert_eq!(case.outcomes(), "go Dependency Dependency Dependency");
}

#[test]
fn a_begun_replacement_takes_only_what_it_needs_past_the_policy() {
    let changes = "app create config db, db replace config, other delete config";
    let mut case = case(&format!("mode: manual, {NIGHTS}"), changes);
    case.proposals[1].leftover = Some(Leftover::Approved);
    case.proposals[2].leftover = Some(Leftover::Approved);
    assert_eq!(case.outcomes(), "Mode Mode Mode");
    case.proposals[0].leftover = Some(Leftover::Begun);
    assert_eq!(case.outcomes(), "go go Mode");
    case.situation.unknown = [instance("db").current()].into();
    assert_eq!(case.outcomes(), "Tied OutcomeUnknown Mode");
}

#[test]
fn a_denied_change_holds_up_what_depends_on_it_and_with_scope_commit_its_edit() {
    let changes =
        "a update config, b update drift a, c update config, d update drift, e delete data";
    for (fields, expected) in [
        ("mode: safe", "Denied BehindDenied BehindDenied go Mode"),
        ("mode: auto, approvals: {scope: change}", "Denied BehindDenied go go go"),
    ] {
        let case = case(&format!("{fields}, rules: [{{match: t.a, then: deny}}]"), changes);
        assert_eq!(case.outcomes(), expected);
        assert!(!case.decide().asks_for(&subject("a")));
    }
}

#[test]
fn nothing_gets_past_a_denial() {
    let denied =
        || case("mode: auto, rules: [{cause: drift, then: deny}]", "a replace config+drift");
    assert!(denied().decide().approval.is_none());
    assert_eq!(Case { destroying: true, ..denied() }.outcomes(), "Denied");
    let mut begun = denied();
    begun.proposals[0].leftover = Some(Leftover::Begun);
    assert_eq!(begun.outcomes(), "Denied");
    let of_output =
        case("rules: [{match: output.*, then: deny}]", "a update data, out update data");
    assert_eq!(of_output.outcomes(), "go Denied");
}

#[test]
fn a_rule_in_doubt_asks_for_approval_unless_the_next_that_fits_denies() {
    for (rules, fit, expected) in [
        ("{when: x, then: deny}", Fit::Yes, "Denied"),
        ("{when: x, then: deny}", Fit::No, "go"),
        ("{when: x, then: deny}", Fit::Unknown, "RuleInDoubt"),
        ("{when: x, then: apply}, {then: apply}, {then: deny}", Fit::Unknown, "RuleInDoubt"),
        ("{when: x, then: apply}, {then: deny}", Fit::Unknown, "Denied"),
    ] {
        let mut case = case(&format!("mode: auto, rules: [{rules}]"), "a update data");
        case.proposals[0].value_fits.insert((0, Cause::Data), fit);
        assert_eq!(case.outcomes(), expected, "{rules}");
    }
}

#[test]
fn a_part_goes_only_if_it_needs_nothing_else_and_the_rest_is_left_out() {
    let changes = "a replace config, b update config a, c update config, out update config c";
    for (only, expected, left_out) in [
        (&["t.c"][..], "Mode Tied go go", 2),
        (&["t.a", "t.b"], "go go Tied Tied", 2),
        (&["t.*"], "go go go go", 0),
        (&["t.b"], "Mode Tied Tied Tied", 0),
        (&["t.c", "t.typo"], "Mode Tied Tied Tied", 0),
    ] {
        let mut case = case("", changes);
        case.spec.approve = Some(case.id());
        case.spec.approve_only = only.iter().map(|it| Pattern(it.to_string())).collect();
        assert_eq!(
            (&*case.outcomes(), case.decide().left_out().len()),
            (expected, left_out),
            "{only:?}"
        );
    }
}

#[test]
fn a_protected_object_that_vanished_is_made_again_unasked_only_in_auto() {
    for (mode, expected) in [("safe", "Vanished"), ("auto", "go")] {
        let mut case = case(&format!("mode: {mode}, rules: [{{then: apply}}]"), "a create drift");
        case.hold_all(HoldKind::Vanished);
        assert_eq!(case.outcomes(), expected);
    }
}
