//! Addresses to text and back, and what a target contains.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use unicode_normalization::UnicodeNormalization;

use super::*;

fn key() -> impl Strategy<Value = InstanceKey> {
    let text = prop_oneof![".*", r#"[$%{}"\\\n\t .\]a]{0,8}"#];
    prop_oneof![
        Just(InstanceKey::None),
        any::<u64>().prop_map(InstanceKey::Index),
        text.prop_map(|s| InstanceKey::Key(s.nfc().collect::<String>().into())),
    ]
}

fn instance() -> impl Strategy<Value = InstanceAddress> {
    let name = || "[a-z_é][a-z0-9_-]{0,6}".prop_map(Name::from);
    let step = (name(), key()).prop_map(|(name, key)| ModuleStep { name, key });
    let mode = prop_oneof![Just(Mode::Managed), Just(Mode::Data), Just(Mode::Ephemeral)];
    (prop::collection::vec(step, 0..3), mode, name(), key()).prop_map(|(steps, mode, name, key)| {
        let resource = Resource { mode, type_name: "a_b".into(), name };
        InstanceAddress { module: steps.into_iter().collect(), resource, key }
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

    #[test]
    fn an_address_survives_its_text(address in instance()) {
        prop_assert_eq!(address.to_string().parse::<InstanceAddress>().unwrap(), address);
    }
}

#[test]
fn provider_configurations_are_read_in_both_spellings() {
    let text = r#"module.m.provider["registry.terraform.io/hashicorp/aws"].east"#;
    assert_eq!(text.parse::<ProviderConfigAddress>().unwrap().to_string(), text);
    let keyed: ProviderConfigAddress = format!("{text}[\"a.b\"]").parse().unwrap();
    assert_eq!(keyed.to_string(), format!("{text}[\"a.b\"]"));
    assert_eq!(keyed.block().to_string(), text);
    let old: ProviderConfigAddress = "provider.aws.east".parse().unwrap();
    assert_eq!(old.to_string(), r#"provider["hashicorp/aws"].east"#);
}

#[test]
fn a_target_without_a_final_key_contains_every_instance() {
    let contains = |target: &str, instance: &str| {
        target.parse::<Target>().unwrap().contains(&instance.parse().unwrap())
    };
    assert!(contains("module.m", "module.m[1].module.n.a_b.c[0]"));
    assert!(contains("a_b.c", "a_b.c[0]"));
    assert!(!contains("module.m[0]", "module.m[1].a_b.c"));
    assert!(!contains("a_b.c", "module.m.a_b.c"));
    assert!(!contains("a_b.c[1]", "a_b.c[0]"));
}

#[test]
fn malformed_addresses_are_refused() {
    for text in ["", "a", "a.b.c", "a.b[", "a.b[x]", "a[0].b", "a.b[\"x]", "data.a", "a..b"] {
        assert!(text.parse::<Target>().is_err(), "{text}");
    }
    assert!("../x/y".parse::<ProviderAddress>().is_err());
}
