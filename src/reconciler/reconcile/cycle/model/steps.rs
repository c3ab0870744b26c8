//! The things that can happen between two cycles, and random sequences of them.

use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

const STEPS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    EditB,
    EditC,
    EditD,
    EditIgnored,
    EditComment,
    EditCode,
    EditDefaultTag,
    AddGuards,
    AddOrFixTypo,
    SwitchAccount,
    TagA,
    RivalFightsOverC,
    TamperWithA,
    TamperWithC,
    DeleteC,
    Approve,
    ApproveOnlyF,
    ApproveTwiceAlone,
    Unapprove,
    ADayPasses,
    RemoteGoesDownOrUp,
    SuspendOrResume,
    PauseOrUnpauseC,
    DependencyWaitsOrGoes,
    Restart,
    ColleagueLocksOrUnlocks,
    ColleagueFixesC,
    ColleagueRemovesC,
    ColleaguePutsBackState,
}

/// Short sequences of steps that lead to where bugs are likely. A test sequence interleaves two of
/// them with other steps.
const SCENARIOS: [&[Step]; 24] = {
    use Step::*;
    [
        &[EditD, Approve],
        &[EditD, ApproveTwiceAlone, Approve],
        &[TagA, EditC, Restart],
        &[PauseOrUnpauseC, TamperWithC, EditB, PauseOrUnpauseC],
        &[ColleagueFixesC, PauseOrUnpauseC, EditD, Approve, PauseOrUnpauseC],
        &[EditDefaultTag, EditDefaultTag],
        &[AddGuards, DeleteC, EditB],
        &[AddGuards, TamperWithA, Approve],
        &[RivalFightsOverC, ADayPasses],
        &[EditB, EditB, Approve],
        &[EditIgnored, EditComment, Approve],
        &[EditCode, EditD, ApproveOnlyF],
        &[EditD, SuspendOrResume, Approve, Unapprove],
        &[EditD, SuspendOrResume, Approve, ADayPasses],
        &[AddOrFixTypo, TamperWithC, AddOrFixTypo],
        &[DependencyWaitsOrGoes, EditB, TamperWithC],
        &[EditD, Approve, SuspendOrResume, SuspendOrResume],
        &[TamperWithA, TamperWithC, EditB],
        &[EditCode, EditComment, Approve],
        &[ColleagueFixesC, EditComment, EditC],
        &[ColleagueRemovesC, EditB, Approve],
        &[EditD, Approve, ColleaguePutsBackState, EditComment],
        &[EditD, Approve, SwitchAccount, SwitchAccount],
        &[EditC, ColleagueLocksOrUnlocks, ColleagueFixesC, ColleagueLocksOrUnlocks],
    ]
};
const OTHER_STEPS: [Step; 7] = {
    use Step::*;
    [
        TamperWithC,
        DeleteC,
        Restart,
        Approve,
        DependencyWaitsOrGoes,
        RemoteGoesDownOrUp,
        SwitchAccount,
    ]
};
pub fn steps(random: &mut SmallRng) -> Vec<Step> {
    let mut scenarios = [(); 2].map(|()| SCENARIOS.choose(random).unwrap().iter());
    let mut steps = Vec::new();
    while steps.len() < STEPS {
        let from_scenario =
            scenarios.get_mut(random.random_range(0..5) / 2).and_then(Iterator::next);
        steps.push(*from_scenario.or(OTHER_STEPS.choose(random)).unwrap());
    }
    steps
}
