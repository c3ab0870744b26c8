//! Tests that the manual's tables of fields, phases and events match the code.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::{Phase, Reason, StackSpec, Status};

const MANUAL: &str = include_str!("../../../docs/stacks.md");

/// Returns the names in backquotes in the first column of the table under `heading`.
fn listed(heading: &str) -> BTreeSet<String> {
    let section = MANUAL.split_once(&format!("# {heading}\n")).unwrap().1;
    let rows =
        section.lines().skip_while(|it| !it.starts_with('|')).take_while(|it| it.starts_with('|'));
    let names = rows.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2));
    names.map(str::to_owned).collect()
}

/// The paths of a type's innermost fields, such as `rules[].then`.
fn fields<T: schemars::JsonSchema>() -> BTreeSet<String> {
    fn within(schema: &Json, path: String) -> Vec<String> {
        if let Some(fields) = schema["properties"].as_object() {
            let inner = |(name, field)| within(field, format!("{path}.{name}"));
            fields.iter().flat_map(inner).collect()
        } else if schema["items"]["properties"].is_object() {
            within(&schema["items"], format!("{path}[]"))
        } else {
            vec![path.trim_start_matches('.').to_owned()]
        }
    }
    let settings =
        schemars::generate::SchemaSettings::openapi3().with(|it| it.inline_subschemas = true);
    within(settings.into_generator().into_root_schema_for::<T>().as_value(), String::new())
        .into_iter()
        .collect()
}

#[test]
fn the_manual_lists_exactly_the_fields_of_a_spec_and_a_status() {
    assert_eq!(listed("Fields"), fields::<StackSpec>());
    assert_eq!(listed("Status"), fields::<Status>());
}

#[test]
fn the_manual_lists_exactly_the_phases_and_reasons() {
    assert_eq!(listed("Phases"), Phase::ALL.iter().map(ToString::to_string).collect());
    // serde's error for an unknown variant lists every valid variant.
    let refusal = serde_json::from_str::<Reason>("\"?\"").unwrap_err().to_string();
    assert_eq!(
        listed("Events"),
        refusal.split('`').skip(3).step_by(2).map(str::to_owned).collect()
    );
}

#[test]
fn the_manuals_example_is_a_valid_stack() {
    let yaml = MANUAL.split_once("```yaml\n").unwrap().1.split_once("```").unwrap().0;
    let mut file: serde_yaml::Value = serde_yaml::from_str(yaml).unwrap();
    for stack in file["stacks"].as_sequence_mut().unwrap() {
        stack.as_mapping_mut().unwrap().remove("name");
        let spec: StackSpec = serde_yaml::from_value(stack.clone()).unwrap();
        spec.validate(super::Platform::Host).unwrap();
    }
}
