//! All stacks in one line, for `systemctl status` and the end of `undrift status`.

use crate::stack::{Phase, Status};

pub fn summary(statuses: &[Status]) -> String {
    let counts = Phase::BY_URGENCY.iter().filter_map(|phase| {
        let count = statuses.iter().filter(|status| status.phase == *phase).count();
        (count > 0).then(|| format!("{count} {}", phase.words()))
    });
    let counts = counts.collect::<Vec<_>>().join(", ");
    match statuses.len() {
        0 => "No stacks.".into(),
        1 => format!("1 stack: {counts}."),
        all => format!("{all} stacks: {counts}."),
    }
}
