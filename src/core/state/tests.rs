//! Reading, editing and writing state.

use proptest::collection::{btree_map, btree_set, vec};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value as Json, json};

use super::*;
use crate::value::{Number, PathStep, Type};

/// As OpenTofu 1.11.5 wrote it.
const FROM_TOFU: &str = r#"{"version":4,"terraform_version":"1.11.5","serial":1,"lineage":"3c96b03d-f2a7-5584-15d2-36b1d116dac3","outputs":{"o":{"value":1.5,"type":"number"}},"resources":[{"mode":"managed","type":"terraform_data","name":"a","provider":"provider[\"terraform.io/builtin/terraform\"]","instances":[{"schema_version":0,"attributes":{"id":"4e551261-375f-ead1-bbe9-9c46cf301828","input":{"value":{"a":"\u003c\u0026\u003e\u2028é"},"type":["object",{"a":"string"}]},"output":{"value":{"a":"\u003c\u0026\u003e\u2028é"},"type":["object",{"a":"string"}]},"triggers_replace":{"value":{"k":["x"]},"type":["object",{"k":["tuple",["string"]]}]}},"sensitive_attributes":[[{"type":"get_attr","value":"input"}],[{"type":"get_attr","value":"triggers_replace"},{"type":"get_attr","value":"k"},{"type":"index","value":{"value":0,"type":"number"}}]],"create_before_destroy":true}]},{"mode":"managed","type":"terraform_data","name":"b","provider":"provider[\"terraform.io/builtin/terraform\"]","instances":[{"index_key":0,"schema_version":0,"attributes":{"id":"2a7c02b3-174c-33be-7c94-942a5fcca6a4","input":{"value":"4e551261-375f-ead1-bbe9-9c46cf301828","type":"string"},"output":{"value":"4e551261-375f-ead1-bbe9-9c46cf301828","type":"string"},"triggers_replace":null},"sensitive_attributes":[],"dependencies":["terraform_data.a"]}]}],"check_results":null}
"#;

fn parse(json: &Json) -> Result<State, StateError> {
    State::parse(json.to_string().as_bytes())
}

fn sample() -> Json {
    serde_json::from_str(FROM_TOFU).unwrap()
}

fn written(state: &State) -> Json {
    serde_json::from_slice(&state.to_bytes().unwrap()).unwrap()
}

fn holding(addresses: &[&str]) -> State {
    let sample = parse(&sample()).unwrap();
    let (_, provider, object) = sample.objects().last().unwrap();
    let mut state = State::default();
    for address in addresses {
        let address: InstanceAddress = address.parse().unwrap();
        state.set_object(&address.current(), provider, Some(object.clone()));
    }
    state
}

fn target(text: &str) -> Target {
    text.parse().unwrap()
}

fn list(state: &State) -> Vec<String> {
    state.matching(&Target::Module(Default::default())).iter().map(ToString::to_string).collect()
}

#[test]
fn what_tofu_wrote_is_written_back_byte_for_byte() {
    let bytes = State::parse(FROM_TOFU.as_bytes()).unwrap().to_bytes().unwrap();
    assert_eq!(String::from_utf8(bytes).unwrap(), FROM_TOFU);
}

#[test]
fn indentation_a_byte_order_mark_and_crlf_make_no_difference() {
    let saved = format!("\u{feff}{:#}", sample()).replace('\n', "\r\n");
    let state = State::parse(saved.as_bytes()).unwrap();
    assert_eq!(state, State::parse(FROM_TOFU.as_bytes()).unwrap());
    assert!(!state.to_bytes().unwrap().contains(&b'\r'));
}

#[test]
fn unknown_fields_and_exact_numbers_survive_at_every_level() {
    let number: Json = serde_json::from_str("12345678901234567890123456789.000000001").unwrap();
    let mut json = sample();
    let object = "/resources/0/instances/0";
    for place in ["", "/outputs/o", "/resources/0", object, &format!("{object}/attributes")] {
        json.pointer_mut(place).unwrap()["later"] = json!({"n": [number, null, "a \\\" : b"]});
    }
    json["outputs"]["o"]["value"] = number;
    json["check_results"] = json!([{"object_kind": "check", "later": 1}]);
    assert_eq!(written(&State::parse(format!("{json:#}").as_bytes()).unwrap()), json);
}

#[test]
fn a_deeply_nested_output_can_be_read_back() {
    let value = (0..100).fold(Value::from("x"), |inner, _| Value::object([("a", inner)]));
    let mut state = State::default();
    state.outputs.insert("o".into(), Output { value, sensitive: false, extra: Extra::new() });
    assert_eq!(State::parse(&state.to_bytes().unwrap()).unwrap(), state);
}

#[test]
fn entries_are_sorted_as_terraform_sorts_them() {
    let addresses = ["module.m[2].t.a", "module.m[10].t.a", "t.a[10]", "t.a[2]", "data.z.z"];
    let json = written(&holding(&addresses));
    let resources = json["resources"].as_array().unwrap();
    let order: Vec<_> = resources.iter().map(|r| json!([r["module"], r["type"]])).collect();
    let expected = json!([[null, "z"], [null, "t"], ["module.m[10]", "t"], ["module.m[2]", "t"]]);
    assert_eq!(json!(order), expected);
    assert_eq!(resources[1]["instances"][0]["index_key"], 2);
}

#[test]
fn a_refusal_says_which_kind_of_state_it_is() {
    let utf16: Vec<u8> = FROM_TOFU.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let deep = format!(r#"{{"version":4,"x":{}{}}}"#, "[".repeat(2000), "]".repeat(2000));
    let cases: [(&[u8], &str); 10] = [
        (br#"{"version":5}"#, "newer"),
        (br#"{"version":3,"modules":[]}"#, "older"),
        (br#"{"serial":1,"encrypted_data":"AAAA","encryption_version":"v0"}"#, "encrypted"),
        (&FROM_TOFU.as_bytes()[..120], "cut short"),
        (b"{}", "\"version\" is missing"),
        (b"[]", "not a JSON object"),
        (br#"{"version":4,"resources":[],"resources":[]}"#, "duplicate"),
        (&utf16, "UTF-16"),
        (b"{\"version\":4,\"lineage\":\"caf\xe9\"}", "Latin-1"),
        (deep.as_bytes(), "nested too deeply"),
    ];
    for (bytes, expected) in cases {
        let message = State::parse(bytes).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_refusal_never_quotes_content() {
    let object = "/resources/1/instances/0";
    let inner = ["schema_version", "attributes", "sensitive_attributes", "dependencies/0"];
    let outer = ["", "/serial", "/outputs/o/value", "/outputs/o/type", "/resources/0/provider"];
    for place in
        inner.map(|name| format!("{object}/{name}")).into_iter().chain(outer.map(Into::into))
    {
        let mut json = sample();
        *json.pointer_mut(&place).unwrap() = json!("canary!");
        let message = parse(&json).unwrap_err().to_string();
        assert!(message.contains("corrupt") && !message.contains("canary"), "{place}: {message}");
    }
}

#[test]
fn duplicate_resources_and_instances_are_refused() {
    for place in ["/resources", "/resources/0/instances"] {
        let mut json = sample();
        let items = json.pointer_mut(place).unwrap().as_array_mut().unwrap();
        items.push(items[0].clone());
        let message = parse(&json).unwrap_err().to_string();
        assert!(message.contains("terraform_data.a") && message.contains("twice"), "{message}");
    }
}

#[test]
fn each_instance_keeps_the_key_of_its_provider() {
    let object = |key: &str, provider: &str| json!({"index_key": key, "provider": provider, "attributes": {}});
    let holding = |objects| {
        json!({"version": 4, "resources": [
            {"mode": "managed", "type": "t", "name": "x", "instances": objects}]})
    };
    let (east, west) = (r#"provider["a/b"].c["east"]"#, r#"provider["a/b"].c["west"]"#);
    let state = parse(&holding([object("e", east), object("w", west)])).unwrap();
    let state = State::parse(&state.to_bytes().unwrap()).unwrap();
    assert_eq!(state.provider_of(&r#"t.x["w"]"#.parse().unwrap()).unwrap().to_string(), west);

    let mixed = holding([object("e", east), object("w", r#"provider["a/b"].d["west"]"#)]);
    assert!(parse(&mixed).unwrap_err().to_string().contains("different provider configurations"));
}

#[test]
fn instances_are_listed_shallowest_module_first_and_removed_by_target() {
    let mut state = holding(&["module.a[0].module.b.t.x", "module.c.t.x", "t.x[1]", "t.x[0]"]);
    assert_eq!(list(&state), ["t.x[0]", "t.x[1]", "module.c.t.x", "module.a[0].module.b.t.x"]);
    assert_eq!(state.remove(&target("module.a")).len(), 1);
    assert_eq!(state.remove(&target("t.x[0]")).len(), 1);
    assert_eq!(state.remove(&target("t.y")), []);
    assert_eq!(state, holding(&["module.c.t.x", "t.x[1]"]));
}

#[test]
fn modules_resources_and_instances_move() {
    let cases: [(&[&str], _, _, &[&str]); 5] = [
        (&["t.a[0]", "t.a[1]"], "t.a", "t.b", &["t.b[0]", "t.b[1]"]),
        (&["t.a"], "t.a", "t.a[\"k\"]", &["t.a[\"k\"]"]),
        (&["t.a[0]", "t.a[1]"], "t.a[1]", "module.m.t.b", &["t.a[0]", "module.m.t.b"]),
        (&["t.a", "t.b[0]"], "t.a", "t.b[1]", &["t.b[0]", "t.b[1]"]),
        (
            &["module.m.t.a", "module.m.module.n.t.a", "module.m[1].t.a"],
            "module.m",
            "module.z[0]",
            &["module.m[1].t.a", "module.z[0].t.a", "module.z[0].module.n.t.a"],
        ),
    ];
    for (before, from, to, after) in cases {
        let mut state = holding(before);
        state.relocate(&target(from), &target(to)).unwrap();
        assert_eq!(state, holding(after));
    }
}

#[test]
fn a_refused_move_changes_nothing() {
    let before = holding(&["t.a", "t.b", "t.many[0]", "module.m.t.a", "module.n.t.b"]);
    for (from, to, expected) in [
        ("t.a", "t.b", "already"),
        ("t.many", "t.b", "already"),
        ("module.m", "module.n", "already"),
        ("t.nothing", "t.c", "nothing in the state"),
        ("t.many[1]", "t.c", "nothing in the state"),
        ("module.x", "module.y", "nothing in the state"),
        ("t.a", "u.a", "types differ"),
        ("t.a", "data.t.a", "managed"),
        ("t.a", "module.x", "modules"),
        ("t.many", "t.c[0]", "whole resource"),
    ] {
        let mut state = before.clone();
        let message = state.relocate(&target(from), &target(to)).unwrap_err().to_string();
        assert!(message.contains(expected), "{from} to {to}: {message}");
        assert_eq!(state, before);
    }
}

#[test]
fn a_move_drops_dependency_lists_that_name_the_old_address() {
    let mut state = parse(&sample()).unwrap();
    state.relocate(&target("terraform_data.a"), &target("terraform_data.c")).unwrap();
    assert!(state.objects().all(|(.., object)| object.dependencies.is_empty()));
}

fn any_extra() -> impl Strategy<Value = Extra> {
    btree_map("x_[a-z]{1,3}", any::<(String, i64)>().prop_map(|pair| json!(pair)), 0..2)
}

fn any_object() -> impl Strategy<Value = Arc<Object>> {
    let attributes = prop_oneof![
        any_extra()
            .prop_map(|map| Attributes::Json(serde_json::value::to_raw_value(&map).unwrap())),
        btree_map(".{0,4}", ".{0,4}", 0..3).prop_map(Attributes::Flat),
    ];
    let step = prop_oneof![
        ".{0,4}".prop_map(|name| PathStep::Attribute(name.into())),
        ".{0,4}".prop_map(|key| PathStep::Key(key.into())),
        any::<usize>().prop_map(PathStep::Index),
    ];
    let paths = btree_set(vec(step, 0..3).prop_map(Path), 0..3);
    let dependency = "(module\\.m\\.)?(data\\.)?t\\.[ab]".prop_map(|text| text.parse().unwrap());
    let plain = any::<(u64, Vec<u8>, Option<u64>, bool, bool)>();
    (attributes, paths, btree_set(dependency, 0..3), plain, any_extra()).prop_map(
        |(attributes, sensitive, dependencies, plain, extra)| {
            Arc::new(Object {
                schema_version: plain.0,
                attributes,
                sensitive,
                private: plain.1,
                identity: plain.2.map(|n| Identity { schema_version: n, json: json!({"id": n}) }),
                dependencies: Arc::new(dependencies),
                create_before_destroy: plain.3,
                tainted: plain.4,
                extra,
            })
        },
    )
}

fn any_edit() -> impl Strategy<Value = Edit> {
    let key = || {
        prop_oneof![
            Just(InstanceKey::None),
            (0..12u64).prop_map(InstanceKey::Index),
            "(.|\n|\\$\\{){0,4}".prop_map(|key| InstanceKey::Key(key.into())),
        ]
    };
    let deposed = btree_map("[0-9a-f]{8}".prop_map(|k| DeposedKey(k.into())), any_object(), 0..2);
    let objects = (proptest::option::of(any_object()), deposed);
    (vec(key(), 0..3), "(data\\.)?t\\.[ab]", key(), objects).prop_map(
        |(modules, resource, key, (current, deposed))| {
            let mut address: InstanceAddress = resource.parse().unwrap();
            address.key = key;
            for key in modules {
                address.module = address.module.child(&"m".into(), key);
            }
            let provider = "module.m.provider[\"example.com/a/b\"].c".parse().unwrap();
            Edit {
                address,
                provider,
                instance: Instance { current, deposed, ..Instance::default() },
            }
        },
    )
}

fn any_output() -> impl Strategy<Value = Output> {
    let value = prop_oneof![
        any::<String>().prop_map(Value::string),
        "-?[1-9][0-9]{0,40}\\.[0-9]{1,9}".prop_map(|text| Number::parse(&text).unwrap().into()),
        Just(Value::null(Type::Dynamic)),
        Just(Value::object([
            ("a", Value::null(Type::Dynamic)),
            ("b", Value::list(Type::Bool, []))
        ])),
    ];
    (value, any::<bool>(), any_extra()).prop_map(|(value, sensitive, extra)| Output {
        value,
        sensitive,
        extra,
    })
}

proptest! {
    #![proptest_config(Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn states_and_edits_come_back_as_they_were_written(
        edits in vec(any_edit(), 0..6),
        outputs in btree_map("[a-z]{1,3}".prop_map(Name::from), any_output(), 0..3),
        (serial, lineage) in any::<(u64, String)>(),
        extra in any_extra(),
    ) {
        let mut state = State { serial, lineage, outputs, extra, ..State::default() };
        let mut replayed = state.clone();
        for edit in edits {
            replayed.edit(serde_json::from_str(&serde_json::to_string(&edit).unwrap()).unwrap());
            state.edit(edit);
        }
        prop_assert_eq!(&replayed, &state);
        let bytes = state.to_bytes().unwrap();
        let read: State = serde_json::from_slice(&bytes).unwrap();
        prop_assert_eq!(&read, &state);
        prop_assert_eq!(read.to_bytes().unwrap(), bytes);
    }
}
