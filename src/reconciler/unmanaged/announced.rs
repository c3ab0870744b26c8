//! The objects for which an event has been emitted, kept in a file so that a restart does not
//! repeat the events.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Object, Report};
use crate::disk::{create_private_dir, write_private};

const VERSION: u64 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Announced {
    version: u64,
    /// The objects' digests, by type.
    objects: BTreeMap<String, BTreeSet<String>>,
}

impl Announced {
    /// Loads the file. A missing or unreadable file counts as empty, which only repeats the events.
    pub fn load(path: &Path) -> Self {
        let stored = serde_json::from_slice(&std::fs::read(path).unwrap_or_default()).ok();
        let known = stored.filter(|it: &Self| it.version == VERSION);
        known.unwrap_or(Self { version: VERSION, objects: BTreeMap::new() })
    }

    pub fn save(&self, path: &Path) -> io::Result<()> {
        path.parent().map_or(Ok(()), create_private_dir)?;
        write_private(path, &serde_json::to_vec(self)?)
    }

    /// Records a report, and returns its new objects. An object that is missing from a complete
    /// list is forgotten, and so is new again if it comes back.
    pub fn update<'a>(&mut self, report: &'a Report) -> Vec<&'a Object> {
        let before = std::mem::take(&mut self.objects);
        for type_name in report.gaps.iter().filter_map(|gap| gap.type_name.as_ref()) {
            let known = before.get(type_name).cloned().unwrap_or_default();
            self.objects.insert(type_name.clone(), known);
        }
        let mut new = Vec::new();
        for object in &report.objects {
            let digest = object.digest();
            if before.get(&object.type_name).is_none_or(|known| !known.contains(&digest)) {
                new.push(object);
            }
            self.objects.entry(object.type_name.clone()).or_default().insert(digest);
        }
        new
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::unmanaged::Gap;

    fn report(names: &[&str], gap: Option<Gap>) -> Report {
        let object = |name: &&str| Object {
            type_name: "t".into(),
            name: String::new(),
            identity: [("name".to_owned(), (*name).into())].into(),
        };
        let listed = jiff::Timestamp::UNIX_EPOCH;
        let types = ["t".to_owned()].into();
        Report {
            listed,
            types,
            objects: names.iter().map(object).collect(),
            gaps: gap.into_iter().collect(),
        }
    }

    #[test]
    fn an_object_is_new_once_also_across_a_failed_list_and_a_restart() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("stack/unmanaged.json");
        let new = |report: Report| {
            let mut announced = Announced::load(&path);
            let count = announced.update(&report).len();
            announced.save(&path).unwrap();
            count
        };
        assert_eq!(new(report(&["a"], None)), 1);
        assert_eq!(new(report(&["a", "b"], None)), 1);
        assert_eq!(new(report(&[], Some(Gap::of_type("t", "denied")))), 0);
        assert_eq!(new(report(&["b"], None)), 0);
        assert_eq!(new(report(&["a", "b"], None)), 1);
    }
}
