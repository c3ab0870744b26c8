//! Works out why a change is needed, from what the current plan shows and what earlier plans
//! recorded.

use super::{Cause, Causes, PendingChange};
use crate::engine::Influences;

/// Everything that is known about why one change is needed.
#[derive(Default)]
pub(super) struct Evidence<'a> {
    /// There would be no change had every object matched the state.
    pub only_drift: bool,
    pub influences: Influences,
    /// Whether the revision differs from the one last applied.
    pub revised: bool,
    /// The source is a directory, in which a file may change without a new revision.
    pub edited_in_place: bool,
    /// The change that the previous plan had for the same object.
    pub earlier: Option<&'a PendingChange>,
    /// Whether `earlier` has the same fingerprint as the current change.
    pub same_as_earlier: bool,
}

/// Returns the cause that the status shows, and the set of all causes whose rules apply to the
/// change.
pub(super) fn causes(evidence: &Evidence<'_>) -> (Cause, Causes) {
    let Evidence { influences, earlier, .. } = evidence;
    let shown = shown_cause(evidence);
    let mut all = earlier.map(PendingChange::causes).unwrap_or_default();
    // If the change differs from the earlier one, do not inherit the cause `config`: the new
    // evidence decides whether a revision still contributes to it.
    if !evidence.same_as_earlier && earlier.is_some_and(|earlier| earlier.cause == Cause::Config) {
        all = all.without(Cause::Config);
    }
    if influences.drift {
        all = all.with(Cause::Drift);
    }
    if !evidence.only_drift && !evidence.same_as_earlier {
        if influences.unknown {
            all = Cause::ALL.to_vec().into();
        }
        if influences.outside_data {
            all = all.with(Cause::Data);
        }
        if influences.source_files && evidence.edited_in_place {
            all = all.with(Cause::Config);
        }
    }
    (shown, all.with(shown))
}

fn shown_cause(evidence: &Evidence<'_>) -> Cause {
    let Influences { outside_data, source_files, .. } = evidence.influences;
    match evidence.earlier.map(|earlier| earlier.cause) {
        _ if evidence.only_drift => Cause::Drift,
        Some(earlier) if evidence.same_as_earlier => earlier,
        _ if evidence.revised => Cause::Config,
        Some(Cause::Drift) if !outside_data && !source_files => Cause::Drift,
        _ => Cause::Data,
    }
}

#[cfg(test)]
mod tests {
    use super::Cause::{Config, Data, Drift};
    use super::*;

    /// Each word in `signs` turns on one field of the evidence. The first expected cause is the one
    /// that the status shows.
    #[test]
    fn a_change_has_every_cause_that_had_a_part_in_it() {
        for (signs, earlier, expected) in [
            ("only drift", None, &[Drift][..]),
            ("only drift revised outside", None, &[Drift]),
            ("revised", None, &[Config]),
            ("", None, &[Data]),
            ("revised drift", None, &[Config, Drift]),
            ("revised outside", None, &[Config, Data]),
            ("revised files", None, &[Config]),
            ("files directory", None, &[Data, Config]),
            ("unknown", None, &[Data, Drift, Config]),
            ("same", Some(Drift), &[Drift]),
            ("same unknown", Some(Drift), &[Drift]),
            ("same revised outside", Some(Data), &[Data]),
            ("drift", Some(Drift), &[Drift]),
            ("revised", Some(Drift), &[Config, Drift]),
            ("outside", Some(Drift), &[Data, Drift]),
            ("", Some(Config), &[Data]),
        ] {
            let is = |sign| signs.split(' ').any(|it| it == sign);
            let earlier = earlier.map(|cause| PendingChange {
                change: String::new(),
                cause,
                other_causes: Causes::default(),
                drift_since: None,
                hold: None,
                left_out: false,
            });
            let evidence = Evidence {
                only_drift: is("only"),
                influences: Influences {
                    drift: is("drift"),
                    outside_data: is("outside"),
                    source_files: is("files"),
                    unknown: is("unknown"),
                },
                revised: is("revised"),
                edited_in_place: is("directory"),
                earlier: earlier.as_ref(),
                same_as_earlier: is("same"),
            };
            assert_eq!(causes(&evidence), (expected[0], expected.to_vec().into()), "{signs}");
        }
    }
}
