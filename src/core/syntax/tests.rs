//! The trees that texts are parsed to, and the texts that are refused.

use proptest::prelude::*;

use super::*;

fn body(name: &str, text: &str) -> Result<Body, Diagnostic> {
    parse_file(&SourceFile::new(name, text))
}

/// The tree of `x = TEXT`, in a short form that shows its structure.
fn tree(text: &str) -> String {
    match body("t.tf", &format!("x = {text}\ny = <<E\ny\nE\n")) {
        Ok(body) => show(&body.attribute("x").unwrap().expr),
        Err(error) => error.to_string(),
    }
}

fn show(expr: &Expr) -> String {
    let join = |parts: Vec<String>| parts.join(" ");
    match &expr.kind {
        ExprKind::Literal(value) => match (value.as_str(), value.as_number()) {
            (Some(text), _) => format!("{text:?}"),
            (_, Some(number)) => number.to_string(),
            _ => expr.span.text().into(),
        },
        ExprKind::Template(parts) => format!("`{}`", show_parts(parts)),
        ExprKind::Parentheses(inner) => format!("({})", show(inner)),
        ExprKind::Tuple(items) => format!("[{}]", join(items.iter().map(show).collect())),
        ExprKind::Object(entries) => {
            let entries = entries.iter().map(|(k, v)| format!("{}={}", show(k), show(v)));
            format!("{{{}}}", join(entries.collect()))
        }
        ExprKind::Traversal(t) => format!("{}{}", t.root, show_steps(&t.steps)),
        ExprKind::Unary(op, inner) => format!("{op:?}({})", show(inner)),
        ExprKind::Invalid(error) => error.to_string(),
        _ => format!("<{}>", expr.span.text()),
    }
}

fn show_steps(steps: &[Step]) -> String {
    let each = steps.iter().map(|step| match step {
        Step::Attribute(name) => format!(".{name}"),
        Step::Index(key) => format!("[{}]", show(key)),
        Step::Splat(each) => format!("*({})", show_steps(each)),
    });
    each.collect()
}

fn show_parts(parts: &[TemplatePart]) -> String {
    let each = parts.iter().map(|part| match part {
        TemplatePart::Text(text) => text.clone(),
        TemplatePart::Interpolation(expr) => format!("<{}>", show(expr)),
        TemplatePart::If { then, otherwise, .. } => {
            format!("<if {}|{}>", show_parts(then), show_parts(otherwise))
        }
        TemplatePart::For { body, .. } => format!("<for {}>", show_parts(body)),
    });
    each.collect()
}

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(tree(text), *expected, "{text}");
    }
}

#[test]
fn newlines_count_only_in_bodies_and_objects() {
    check(&[
        ("{for v in [1]: v => true ? 1 :\n2}", "<{for v in [1]: v => true ? 1 :\n2}>"),
        ("(!\nfalse)", "(Not(false))"),
        ("(- # 5\n1)", "(Negate(1))"),
        ("[for\r\nv in x: v]", "<[for\r\nv in x: v]>"),
        ("{a=max(1)==k\n(k)=2}", "{\"a\"=<max(1)==k> (k)=2}"),
        ("{\r\n a = b.* // c\r\n\r\n c : d ? 1 : 2,\n}", "{\"a\"=b*() \"c\"=<d ? 1 : 2>}"),
        ("max(1)\n+ 2", "t.tf:2:1: expected an argument or a block"),
    ]);
}

#[test]
fn keys_may_repeat_and_keywords_name_themselves() {
    check(&[
        ("{a=1, a=2}", "{\"a\"=1 \"a\"=2}"),
        ("{null=1, true=p::f(), for=3}", "{\"null\"=1 \"true\"=<p::f()> \"for\"=3}"),
    ]);
}

#[test]
fn a_dotted_splat_takes_only_dotted_steps() {
    check(&[
        ("x.*.a.0[1].b", "x*(.a[0])[1].b"),
        ("x[*].a[1][*].b", "x*(.a[1]*(.b))"),
        ("x.0.a.1.b", "x[0].a[1].b"),
    ]);
}

#[test]
fn only_a_line_with_the_marker_alone_ends_a_heredoc() {
    check(&[
        ("<<E\nE", "\"\""),
        ("<<E\na\nE is not\n  E  ", "\"a\\nE is not\\n\""),
        ("<<-E\r\n  a\r\n\r\n   b\r\n  E\r", "\"a\\r\\n\\r\\n b\\r\\n\""),
        ("[<<E\n$${a} \\n\nE\n, 1]", "[\"${a} \\\\n\\n\" 1]"),
    ]);
}

#[test]
fn stripping_takes_one_line_and_comes_before_dedenting() {
    check(&[
        ("<<E\na ${b ~}\n\n  c\nE", "`a <b>\n  c\n`"),
        ("<<-E\n  %{ if a }\n   b\n  %{ endif }\n  E", "`<if \n b\n|>\n`"),
        ("<<-E\n  a\n  %{~ if a }b%{ endif }\n  E", "`  a\n<if b|>\n`"),
        ("\"a \\n ${~ b}\"", "`a<b>`"),
    ]);
}

#[test]
fn escapes_hold_inside_directives() {
    check(&[(r#""%{ if a }\"\n\u00e9%{ else }$${%{ endif }""#, "`<if \"\né|${>`")]);
}

#[test]
fn only_a_lone_interpolation_is_unwrapped() {
    check(&[("\"${a}\"", "(a)"), ("\" ${~a}\"", "`<a>`")]);
}

#[test]
fn errors_give_the_place_and_the_cause() {
    for (text, expected) in [
        ("a {\n b = 1\n", "1:3: unclosed block"),
        ("a = \"b\nc\"", "1:5: unterminated string"),
        ("a = <<E\nb", "1:5: unterminated heredoc"),
        ("a = [1,\n}", "1:5: unclosed `[`"),
        ("a = 1\na = 2", "2:1: the argument \"a\" is set twice"),
        ("a = {b = 1 c = 2}", "1:14: expected a comma"),
        ("a = {b = }", "1:10: expected `key = value`"),
        ("a = {b, c}", "1:7: expected `key = value`"),
        ("a = 1 +\n2", "1:8: the line ends"),
        ("a = 'b'", "1:5: strings take double quotes"),
        ("a = \"%{ if b }\"", "1:5: this template lacks `endif`"),
        ("a = \"\\d\"", "invalid escape"),
    ] {
        let error = body("t.tf", text).unwrap_err().to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn a_lone_expression_may_have_space_around_it() {
    for (text, expected) in [(" # a\n b.c \n", "b.c"), ("<<-E\n  a\n  E\n", "\"a\\n\"")] {
        assert_eq!(show(&parse_expression(&SourceFile::new("e", text)).unwrap()), expected);
    }
}

#[test]
fn names_bound_by_for_are_not_references() {
    let text = "[for k, v in v : \"%{ for w in k }${w}${x[y]}%{ endfor }${w}\"]";
    let expr = parse_expression(&SourceFile::new("e", text)).unwrap();
    let mut found = Vec::new();
    expr.visit_traversals(&mut |_, span| found.push(span.text()));
    assert_eq!(found, ["v", "x[y]", "y", "w"]);
}

#[test]
fn json_is_read_as_the_caller_asks() {
    let text = r#"{"//": 1, "a": {"${k}": "${v}"}, "t": "x.y", "bad": "${",
        "b": {"l": [{"n": 1}, {"n": 2, "n": 3}]}, "b": [{"m": {}}]}"#;
    let body = body("t.tf.json", text).unwrap();
    let get = |name| body.attribute(name).unwrap();
    assert!(body.attribute("//").is_none());
    assert_eq!(show(&get("a").expr), "{(k)=(v)}");
    assert_eq!(show(&get("a").literal()), r#"{"${k}"="${v}"}"#);
    assert_eq!(&*get("t").as_traversal().unwrap().root, "x");
    assert_eq!(show(&get("bad").expr), "t.tf.json:1:54: unclosed `${`");
    let blocks = body.blocks(&|name| (name == "b").then_some(1)).unwrap();
    assert_eq!(blocks.iter().map(|b| &*b.labels[0].text).collect::<Vec<_>>(), ["l", "l", "m"]);
    assert!(show(&blocks[1].body.attribute("n").unwrap().expr).ends_with("is set twice"));
}

#[test]
fn an_override_replaces_blocks_whether_dynamic_or_not() {
    let base = body("t.tf.json", r#"{"a": 1, "c": {}, "dynamic": {"b": {}, "d": {}}}"#).unwrap();
    let merged = base.overridden_by(&body("o.tf", "b {}\ndynamic \"c\" {}").unwrap());
    let names: Vec<_> = merged.names().into_iter().map(|(_, span)| span.text()).collect();
    assert_eq!(names, ["\"a\"", "\"d\"", "b", "dynamic \"c\""]);
}

#[test]
fn encodings_are_read_or_named() {
    let read = |bytes: &[u8]| match decode_text("f", bytes.into()) {
        Ok(file) => file.text.clone(),
        Err(error) => error.to_string(),
    };
    assert_eq!(read(b"\xef\xbb\xbfa\r\n"), "a\r\n");
    assert_eq!(read(b"\xff\xfe\xe9\0"), "é");
    assert_eq!(read(b"\xfe\xff\0\xe9"), "é");
    assert!(read(b"a\0b\0").contains("UTF-16"));
    assert!(read(b"a\n\xe9 ").contains("line 2 seems to be Latin-1"));
    assert!(read(b"\0GITCRYPT\0\x9c\x01").contains("is not text: git-crypt"));
    assert!(read(b"PK\x03\x04\0\0\xff").contains("is not text"));
}

#[test]
fn deep_nesting_is_refused() {
    let run = || {
        for unit in ["(", "[", "{a=", "-", "!", "\"${", "a?b:", "1+", "a[*]", "f(", "\"%{if a}"] {
            let text = format!("x = {}1", unit.repeat(20_000));
            assert!(body("t.tf", &text).is_err(), "{unit}");
        }
        assert!(body("t.tf", &format!("x = a{}", "[*]".repeat(20_000))).is_err());
        let directives = format!("{}{}", "%{if a}".repeat(20_000), "%{endif}".repeat(20_000));
        assert!(parse_template(&SourceFile::new("t", directives)).is_err());
        assert!(body("t.tf", &"a {\n".repeat(20_000)).is_err());
        assert!(body("t.tf.json", &"[".repeat(20_000)).is_err());
    };
    let thread = std::thread::Builder::new().stack_size(2 << 20);
    thread.spawn(run).unwrap().join().unwrap();
}

proptest! {
    #[test]
    fn any_text_gives_a_tree_or_a_located_error(
        text in r#"(a|é|1|\.|e|\n|\r\n| |=|:|,|\?|\*|-|~|\\|"|[(){}\[\]]|\$\{|%\{|if |endif|for |<<-?a\n|#|/\*){0,14}"#
    ) {
        let file = SourceFile::new("t", text.as_str());
        let errors = [
            body("t.tf", &format!("x = {text}")).err(),
            body("t.json", &text).err(),
            parse_expression(&file).err(),
            parse_template(&file).err(),
        ];
        for error in errors.into_iter().flatten() {
            prop_assert!(error.span.is_some() && !error.render(false).is_empty());
        }
    }
}
