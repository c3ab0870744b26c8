//! What happens to a stored object before any provider, built in or not, is asked to upgrade it.

use std::borrow::Cow;

use serde_json::Value as Json;

use super::{Schema, Stored};
use crate::diagnostic::Diagnostic;
use crate::state::Attributes;
use crate::value::{Type, json};

impl Stored<'_> {
    /// The attributes to upgrade. Providers drop attributes without raising their schema's version,
    /// so at the current version those that it no longer has are left out.
    pub(super) fn upgradable(&self, schema: &Schema) -> Result<Cow<'_, Attributes>, Diagnostic> {
        refuse_newer("schema", self.schema_version, schema.version)?;
        if let Attributes::Json(raw) = self.attributes
            && self.schema_version == schema.version
            && let Some(mut json) = json::parse(raw.get())
            && prune(&mut json, &schema.block.ty)
            && let Ok(pruned) = serde_json::value::to_raw_value(&json)
        {
            return Ok(Cow::Owned(Attributes::Json(pruned)));
        }
        Ok(Cow::Borrowed(self.attributes))
    }
}

pub(super) fn refuse_newer(what: &str, stored: u64, current: u64) -> Result<(), Diagnostic> {
    if stored <= current {
        return Ok(());
    }
    Err(Diagnostic::error("the object was stored by a newer version of its provider").with_detail(
        format!(
            "Its {what} version is {stored}, and this provider knows only up to {current}. \
             Upgrade the provider."
        ),
    ))
}

/// Whether anything was removed.
fn prune(json: &mut Json, ty: &Type) -> bool {
    let mut pruned = false;
    match (json, ty) {
        (Json::Array(items), Type::List(element) | Type::Set(element)) => {
            items.iter_mut().for_each(|item| pruned |= prune(item, element));
        }
        (Json::Object(entries), Type::Map(element)) => {
            entries.values_mut().for_each(|entry| pruned |= prune(entry, element));
        }
        (Json::Object(entries), Type::Object(_)) => entries.retain(|name, entry| {
            let wanted = ty.attribute(name);
            pruned |= wanted.is_none_or(|ty| prune(entry, ty));
            wanted.is_some()
        }),
        _ => {}
    }
    pruned
}
