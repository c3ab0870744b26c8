//! Asks a provider what one instance is to become. Planning does so, and applying does again.

use super::{Ignore, Run, Subject};
use crate::diagnostic::Diagnostics;
use crate::provider::{Block, Lease, PlanRequest, Remote, Schema, contract};
use crate::value::{Path, Value};

/// Values carry their marks.
#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub schema: &'a Schema,
    /// With a null value if the object is to be created.
    pub prior: &'a Remote,
    pub config: &'a Value,
    pub ignore: &'a Ignore,
    pub meta: Option<&'a Value>,
    pub subject: Subject<'a>,
}

pub struct Proposal {
    /// With its sensitive marks.
    pub planned: Remote,
    /// The changes that cannot be made in place.
    pub replace_paths: Vec<Path>,
}

impl Run<'_> {
    pub async fn propose(
        &self,
        provider: &Lease,
        question: Question<'_>,
    ) -> Result<Proposal, Diagnostics> {
        let Question { schema, prior, ignore, meta, subject, .. } = question;
        let block = &schema.block;
        let marked = ignore.in_config(block, &prior.value, question.config);
        let config = marked.unmarked_deep();
        let prior = Remote { value: prior.value.unmarked_deep(), ..prior.clone() };
        let proposed = contract::proposed(block, &prior.value, &config);
        let request = PlanRequest { prior: &prior, proposed: &proposed, config: &config, meta };
        let answer = self.answer(provider.plan(schema, request).await, subject)?;
        let mut planned = answer.object;
        if answer.legacy {
            // The old SDK may change what it was not asked to, ignored or not.
            planned.value = ignore.in_plan(&prior.value, &planned.value);
        } else {
            let broken = contract::check_planned(block, &prior.value, &config, &planned.value);
            subject.blame("the provider's plan contradicts the configuration", broken)?;
        }
        if planned.value.is_null() {
            return Err(subject.error("the provider planned no object"));
        }
        let forces = |path: &Path| {
            !prior.value.is_null()
                && (block.is_write_only(path) || differs_at(path, &prior.value, &planned.value))
        };
        let mut replace_paths: Vec<Path> =
            answer.requires_replace.into_iter().filter(forces).collect();
        replace_paths.sort();
        replace_paths.dedup();
        planned.value = with_marks(block, &planned.value, &marked.sensitive_paths());
        Ok(Proposal { planned, replace_paths })
    }
}

/// A provider's answer as plans and references see it: sensitive at `paths` and where the schema says.
pub fn with_marks<'a>(
    block: &Block,
    value: &Value,
    paths: impl IntoIterator<Item = &'a Path>,
) -> Value {
    if value.is_null() {
        return value.clone();
    }
    block.mark_sensitive(&block.without_write_only(&value.with_sensitive(paths)))
}

/// Whether the two are certain to be the same, marks aside.
pub fn same(a: &Value, b: &Value) -> bool {
    a.is_equal(b) == Some(true)
}

fn differs_at(path: &Path, prior: &Value, planned: &Value) -> bool {
    let hidden = (0..path.0.len()).any(|length| {
        Path(path.0[..length].to_vec()).find(planned).is_some_and(|part| !part.is_known())
    });
    match (path.find(prior), path.find(planned)) {
        (Some(old), Some(new)) => !same(old, new),
        (Some(only), None) | (None, Some(only)) => hidden || !only.is_null(),
        (None, None) => hidden,
    }
}
