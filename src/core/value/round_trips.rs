//! Random values survive each encoding, and random bytes never crash a decoder.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Kind, Marks, Number, Refinement, Type, Value, convert, json, msgpack};

fn types() -> impl Strategy<Value = Type> {
    let leaves = prop_oneof![Just(Type::Bool), Just(Type::Number), Just(Type::String)];
    leaves.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            inner.clone().prop_map(Type::list),
            inner.clone().prop_map(Type::set),
            inner.clone().prop_map(Type::map),
            vec(inner.clone(), 0..3).prop_map(Type::tuple),
            btree_map("[a-c]", inner, 0..3).prop_map(Type::object),
        ]
    })
}

fn numbers() -> impl Strategy<Value = Number> {
    prop_oneof![
        any::<i64>().prop_map(Number::from),
        (-1e9..1e9).prop_map(|float| Number::from_f64(float).unwrap()),
        "-?[1-9][0-9]{0,30}\\.[0-9]{0,30}e-?[0-9]{1,2}"
            .prop_map(|text| Number::parse(&text).unwrap()),
    ]
}

fn values_of(ty: &Type) -> BoxedStrategy<Value> {
    let element = ty.element().cloned().unwrap_or(Type::Dynamic);
    let members: Vec<_> = ty.members().iter().map(values_of).collect();
    let some = || vec(members[0].clone(), 0..3);
    let known = match ty.clone() {
        Type::Dynamic | Type::Bool => any::<bool>().prop_map(Value::from).boxed(),
        Type::Number => numbers().prop_map(Value::from).boxed(),
        Type::String => {
            vec(any::<char>(), 0..5).prop_map(|all| Value::string(String::from_iter(all))).boxed()
        }
        Type::List(_) => some().prop_map(move |all| Value::list(element.clone(), all)).boxed(),
        Type::Set(_) => some().prop_map(move |all| Value::set(element.clone(), all)).boxed(),
        Type::Map(_) => some()
            .prop_map(move |all| Value::map(element.clone(), ["x", "é"].into_iter().zip(all)))
            .boxed(),
        Type::Tuple(_) => members.prop_map(Value::tuple).boxed(),
        Type::Object(object) => members
            .prop_map(move |all| Value::object(object.attributes.keys().cloned().zip(all)))
            .boxed(),
    };
    let refinement = match ty {
        Type::String => Refinement { prefix: "a-".into(), ..Refinement::default() },
        Type::Number => Refinement { lower: Some((1.into(), false)), ..Refinement::not_null() },
        Type::List(_) | Type::Set(_) | Type::Map(_) => {
            Refinement::not_null().with_length(1, Some(300))
        }
        _ => Refinement::not_null(),
    };
    let value = prop_oneof![
        9 => known,
        1 => Just(Value::null(ty.clone())),
        1 => Just(Value::unknown(ty.clone())),
        1 => Just(Value::refined(ty.clone(), refinement)),
    ];
    (value, 0..8)
        .prop_map(|(value, n)| value.marked(Marks { sensitive: n < 2, ephemeral: n == 1 }))
        .boxed()
}

fn values() -> impl Strategy<Value = Value> {
    types().prop_flat_map(|ty| values_of(&ty))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn msgpack_keeps_all_but_marks(value in values()) {
        for ty in [value.ty(), Type::Dynamic] {
            let bytes = msgpack::encode(&value, &ty).unwrap();
            prop_assert_eq!(msgpack::decode(&bytes, &ty).unwrap(), value.unmarked_deep());
        }
    }

    #[test]
    fn json_keeps_known_values(value in values()) {
        let value = value.unknown_as_null().unmarked_deep();
        for ty in [value.ty(), Type::Dynamic] {
            let text = json::encode(&value, &ty).unwrap().to_string();
            prop_assert_eq!(&json::decode(&serde_json::from_str(&text).unwrap(), &ty).unwrap(), &value);
        }
    }

    #[test]
    fn a_stored_value_keeps_everything(value in values()) {
        let text = serde_json::to_string(&value).unwrap();
        prop_assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), value);
    }

    #[test]
    fn a_number_reads_back_from_its_text(number in numbers()) {
        prop_assert_eq!(Number::parse(&number.to_string()).unwrap(), number);
    }

    #[test]
    fn a_converted_value_has_the_type_asked_for(value in values(), ty in types()) {
        if let Ok(converted) = convert::convert(&value, &ty) {
            prop_assert!(convert::convertible(&value.ty(), &ty));
            prop_assert_eq!(converted.ty(), ty);
        }
    }

    #[test]
    fn damaged_msgpack_is_refused_or_has_the_right_type(value in values(), at: usize, byte: u8) {
        let mut bytes = msgpack::encode(&value, &value.ty()).unwrap();
        let at = at % bytes.len();
        prop_assert!(msgpack::decode(&bytes[..at], &value.ty()).is_err());
        bytes[at] = byte;
        if let Ok(decoded) = msgpack::decode(&bytes, &value.ty()) {
            prop_assert_eq!(decoded.ty(), value.ty());
        }
    }
}

#[test]
fn endless_nesting_is_refused() {
    let bytes = b"\x92\xc4\x09\"dynamic\"".repeat(100_000);
    let error = msgpack::decode(&bytes, &Type::Dynamic).unwrap_err();
    assert!(error.message.contains("nested"), "{error}");
}

#[test]
fn a_few_bytes_cannot_stand_for_millions_of_unknown_elements() {
    let ty = Type::list(Type::String);
    let promise = Refinement::not_null().with_length(2_000_000, Some(2_000_000));
    let unknown = Kind::Unknown(ty.clone(), Some(promise.into())).into();
    assert!(!msgpack::decode(&msgpack::encode(&unknown, &ty).unwrap(), &ty).unwrap().is_known());
}

#[test]
fn json_is_read_whatever_its_keys_and_refused_if_endless() {
    let text = r#"{"$serde_json::private::Number":"1","a":["\\\"[{"]}"#;
    assert_eq!(json::parse(text).unwrap().to_string(), text);
    let nested = |depth| json::parse(&format!("{}{}", "[".repeat(depth), "]".repeat(depth)));
    assert!(nested(300).is_some() && nested(1_000_000).is_none());
}
