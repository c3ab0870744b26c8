//! Finds which of the listed objects a state holds. Does no I/O.
//!
//! A state from Terraform 1.12 or later has each object's identity. Other states have only
//! attributes, to which providers give the same names as to the parts of the identity.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value as Json;

use super::Candidate;
use super::object::text_of;
use crate::address::{Mode, ProviderAddress};
use crate::state::{Attributes, Object, State};
use crate::value::{Path, json};

const PUBLIC_REGISTRIES: [&str; 3] = ["registry.terraform.io", "registry.opentofu.org", ""];

pub struct Matcher<'a> {
    candidates: &'a [Candidate],
    /// Positions in `candidates`, by normalized type and then by longest identifier.
    index: HashMap<String, HashMap<String, Vec<usize>>>,
}

impl<'a> Matcher<'a> {
    pub fn new(candidates: &'a [Candidate]) -> Self {
        let mut index: HashMap<_, HashMap<_, Vec<_>>> = HashMap::new();
        for (position, candidate) in candidates.iter().enumerate() {
            let longest = candidate.identifiers().into_iter().max_by_key(String::len);
            let of_type = index.entry(normalized_type(&candidate.object.type_name)).or_default();
            of_type.entry(longest.unwrap_or_default()).or_default().push(position);
        }
        Self { candidates, index }
    }

    /// The positions of the candidates that `state` holds. Another tenant's state answers only for
    /// candidates from the same publisher as its own provider. Otherwise a provider written for the
    /// purpose could probe that state's values.
    pub fn held_by(&self, state: &State, is_other_tenant: bool) -> BTreeSet<usize> {
        let mut held = BTreeSet::new();
        for (address, resource) in &state.resources {
            if address.resource.mode != Mode::Managed {
                continue;
            }
            let Some(of_type) = self.index.get(&normalized_type(&address.resource.type_name))
            else {
                continue;
            };
            for (_, object) in resource.instances.values().flat_map(|it| it.objects()) {
                let stored = StoredObject::new(object);
                let positions = stored.texts().filter_map(|text| of_type.get(text)).flatten();
                held.extend(positions.filter(|position| {
                    let candidate = &self.candidates[**position];
                    let may_ask = has_publisher(&resource.provider.provider, candidate);
                    (may_ask || !is_other_tenant) && stored.matches(candidate)
                }));
            }
        }
        held
    }
}

/// A name that is the same for all types that can manage one object, such as `aws_default_vpc` and
/// `aws_vpc`.
fn normalized_type(type_name: &str) -> String {
    let is_version = |word: &str| word.strip_prefix('v').is_some_and(|it| it.parse::<u8>().is_ok());
    let words = type_name.split('_').filter(|word| *word != "default" && !is_version(word));
    words.map(|word| if word == "alb" { "lb" } else { word }).collect::<Vec<_>>().join("_")
}

fn has_publisher(provider: &ProviderAddress, candidate: &Candidate) -> bool {
    let (host, namespace) = &candidate.publisher;
    let are_public =
        [&*provider.host, host.as_str()].iter().all(|it| PUBLIC_REGISTRIES.contains(it));
    *provider.namespace == **namespace && (*provider.host == **host || are_public)
}

/// The scalar values of an object in a state. Its identity takes precedence over its attributes.
struct StoredObject(BTreeMap<String, String>);

impl StoredObject {
    fn new(object: &Object) -> Self {
        let mut values = match &object.attributes {
            Attributes::Json(raw) => scalars(&json::parse(raw.get()).unwrap_or_default()),
            Attributes::Flat(flat) => flat.clone(),
        };
        values.retain(|name, value| {
            !value.is_empty() && !object.sensitive.contains(&Path::attribute(name.as_str()))
        });
        values.extend(object.identity.iter().flat_map(|identity| scalars(&identity.json)));
        Self(values)
    }

    /// The `id` and its parts, since an `id` often joins several identifiers.
    fn id_parts(&self) -> impl Iterator<Item = &str> {
        let id = self.0.get("id").map(String::as_str);
        let split = move |separator: char| id.into_iter().flat_map(move |id| id.split(separator));
        id.into_iter().chain(['/', ':', ',', '|'].into_iter().flat_map(split))
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        self.0.values().map(String::as_str).chain(self.id_parts())
    }

    /// The region or account in the object's ARN, `arn:PARTITION:SERVICE:REGION:ACCOUNT:...`. An
    /// ARN may leave both empty.
    fn location_in_arn(&self, key: &str) -> Option<&str> {
        let position = match key {
            "region" => 3,
            "account_id" => 4,
            _ => return None,
        };
        self.0.get("arn")?.split(':').nth(position).filter(|part| !part.is_empty())
    }

    /// Whether this is the candidate's object. An optional part of the identity is compared only if
    /// the state has it.
    fn matches(&self, candidate: &Candidate) -> bool {
        candidate.object.identity.iter().all(|(key, value)| {
            let wanted = text_of(value);
            match self.0.get(key).map(String::as_str).or_else(|| self.location_in_arn(key)) {
                Some(stored) => stored == wanted,
                None if wanted.is_empty() || candidate.optional.contains(key) => true,
                None => self.id_parts().any(|part| part == wanted),
            }
        })
    }
}

fn scalars(object: &Json) -> BTreeMap<String, String> {
    let entries = object.as_object().into_iter().flatten();
    let plain = entries.filter(|(_, it)| it.is_string() || it.is_number() || it.is_boolean());
    plain.map(|(name, value)| (name.clone(), text_of(value))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn candidate(type_name: &str, identity: Json) -> Candidate {
        let object = json!({"type": type_name, "name": "", "identity": identity});
        Candidate {
            object: serde_json::from_value(object).unwrap(),
            optional: ["account_id".into(), "region".into()].into(),
            publisher: ("registry.opentofu.org".into(), "hashicorp".into()),
        }
    }

    fn state(mode: &str, type_name: &str, instance: Json) -> State {
        let provider = r#"provider["registry.terraform.io/hashicorp/aws"]"#;
        let resource = json!({"mode": mode, "type": type_name, "name": "a", "provider": provider, "instances": [instance]});
        let document = json!({"version": 4, "serial": 1, "lineage": "l", "resources": [resource]});
        State::parse(document.to_string().as_bytes()).unwrap()
    }

    fn holds(state: &State, candidate: &Candidate, is_other_tenant: bool) -> bool {
        !Matcher::new(std::slice::from_ref(candidate)).held_by(state, is_other_tenant).is_empty()
    }

    #[test]
    fn an_object_is_found_with_or_without_its_identity_but_not_in_another_place() {
        let identity =
            |account, region| json!({"name": "a", "account_id": account, "region": region});
        let listed = candidate("aws_log", identity("1", "west"));
        let stored = |attributes| json!({"attributes": attributes});
        let identified =
            |it| json!({"attributes": {"name": "a"}, "identity": it, "identity_schema_version": 0});
        for (instance, expected) in [
            (identified(identity("1", "west")), true),
            (identified(identity("2", "west")), false),
            (identified(json!({"name": null, "region": null})), true),
            (stored(json!({"name": "a", "region": "west"})), true),
            (stored(json!({"name": "a", "region": "east"})), false),
            (stored(json!({"name": "a", "arn": "arn:aws:logs:west:1:a"})), true),
            (stored(json!({"name": "a", "arn": "arn:aws:logs:west:2:a"})), false),
            (stored(json!({"name": "a", "arn": "arn:aws:s3:::a"})), true),
            (stored(json!({"id": "group/a"})), true),
            (stored(json!({"name": "b", "id": "a", "description": "a"})), false),
            (json!({"attributes_flat": {"name": "a"}}), true),
        ] {
            let state = state("managed", "aws_log", instance.clone());
            assert_eq!(holds(&state, &listed, false), expected, "{instance}");
        }
    }

    #[test]
    fn only_a_managed_resource_of_the_same_kind_holds_an_object() {
        let listed = candidate("aws_vpc", json!({"id": "vpc-1"}));
        for (mode, type_name, expected) in [
            ("managed", "aws_default_vpc", true),
            ("data", "aws_vpc", false),
            ("managed", "aws_vpc_policy", false),
        ] {
            let state = state(mode, type_name, json!({"attributes": {"id": "vpc-1"}}));
            assert_eq!(holds(&state, &listed, false), expected, "{mode} {type_name}");
        }
    }

    #[test]
    fn another_tenants_state_answers_only_for_its_own_publisher() {
        let state = state("managed", "aws_vpc", json!({"attributes": {"id": "vpc-1"}}));
        let mut listed = candidate("aws_vpc", json!({"id": "vpc-1"}));
        assert!(holds(&state, &listed, true));
        listed.publisher.0 = "registry.example.com".into();
        assert!(!holds(&state, &listed, true) && holds(&state, &listed, false));
    }
}
