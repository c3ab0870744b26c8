//! What no recording shows: the wording of errors, and ephemeral marks.

use super::recorded::Fixture;
use super::{Answer, evaluate_constant, evaluate_in_console};
use crate::diagnostic::SourceFile;
use crate::syntax::{Expr, parse_expression};
use crate::value::{Marks, Type, Value};

fn parse(text: &str) -> Expr {
    parse_expression(&SourceFile::new("test.tf", text)).unwrap()
}

fn error_of(text: &str) -> String {
    Fixture::new(false).evaluate(text).unwrap_err().render(false)
}

#[test]
fn a_misspelt_name_gets_a_suggestion() {
    assert!(error_of("var.obj.nmae").contains("did you mean \"name\"?"));
    assert!(error_of("local.u.obj.prot").contains("did you mean \"port\"?"));
    assert!(error_of("lenght([])").contains("did you mean \"length\"?"));
}

#[test]
fn no_error_quotes_a_marked_value() {
    let cases = [
        "var.map[var.secret]",
        "lookup(var.map, var.secret)",
        "parseint(var.secret, 2)",
        "{ (var.secret) = 1 }.hunter",
        "{ for s in [var.secret, var.secret] : s => 1 }",
        "[for s in toset([var.secret]) : var.map[s]]",
        "[for s in toset([var.secret]) : parseint(s, 2)]",
        "transpose({ (var.secret) = 1 })",
        "true ? { (var.secret) = 1 } : { (var.secret) = [] }",
        "try(var.map[var.secret])",
        "templatestring(\"${var.secret} $${x}\", {})",
        "templatestring(\"${var.secret} $${provider::a::b()}\", {})",
    ];
    for case in cases {
        let error = error_of(case);
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn an_ephemeral_mark_spreads_until_it_is_replaced_by_null() {
    let mut fixture = Fixture::new(false);
    fixture.define("var.token", Value::from("t").marked(Marks::EPHEMERAL));
    let marks = |text| fixture.evaluate(text).unwrap().marks();
    assert_eq!(marks("length(\"a${var.token}\")"), Marks::EPHEMERAL);
    assert_eq!(marks("nonsensitive(sensitive(var.token))"), Marks::EPHEMERAL);
    let cleared = fixture.evaluate("ephemeralasnull([var.token, \"a\"])").unwrap();
    assert_eq!(cleared, Value::tuple([Value::null(Type::String), "a".into()]));
}

#[test]
fn a_constant_uses_neither_names_nor_functions() {
    assert_eq!(evaluate_constant(&parse("[for n in [1] : n + 1][0]")).unwrap(), 2.into());
    assert!(evaluate_constant(&parse("true ? 1 : var.a")).is_err());
    assert!(evaluate_constant(&parse("abs(1)")).is_err());
}

#[test]
fn only_the_console_knows_type() {
    let text = "type({ a = tolist([{}]), b = [null] })";
    let Answer::Type(ty) = evaluate_in_console(&parse(text), &Fixture::new(false)).unwrap() else {
        panic!()
    };
    let lines = [
        "object({",
        "    a: list(",
        "        object({}),",
        "    ),",
        "    b: tuple([",
        "        dynamic,",
        "    ]),",
        "})",
    ];
    assert_eq!(ty.declaration(), lines.join("\n"));
    assert!(error_of(text).contains("console"));
}

#[test]
fn a_template_may_be_saved_as_editors_do_and_a_wrong_encoding_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("grüße für alle.tftpl");
    let render = |bytes: &[u8]| {
        std::fs::write(&path, bytes).unwrap();
        let case = format!("templatefile({path:?}, {{ a = 1 }})");
        Fixture::new(false).evaluate(&case).map_err(|error| error.to_string())
    };
    let saved = "\u{feff}%{ if true ~}\r\n\té${a}\r\n%{ endif }";
    assert_eq!(render(saved.as_bytes()).unwrap(), "\té1\r\n".into());
    assert!(render(b"\xff\xfea\0").unwrap_err().contains("UTF-16"));
    assert!(render(b"caf\xe9").unwrap_err().contains("Latin-1"));
    assert!(error_of(r#"jsondecode("\ufeff{}")"#).contains("byte order mark"));
}
