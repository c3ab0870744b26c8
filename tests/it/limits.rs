//! Input far beyond real use is refused by name, and never ends in a crash.

use crate::support::Project;

#[test]
fn the_manual_states_every_limit_and_no_other() {
    let lines: Vec<_> =
        [include_str!("../../src/core/limits.rs"), include_str!("../../src/reconciler/limits.rs")]
            .into_iter()
            .flat_map(str::lines)
            .collect();
    let manual = include_str!("../../docs/limits.md");
    let constants = lines.windows(2).filter(|pair| pair[1].starts_with("pub const"));
    let mut rows: Vec<_> = constants.map(|pair| row(pair[0], pair[1])).collect();
    let is_row = |line: &&str| line.starts_with("| ") && !line.starts_with("| Limit |");
    let stated: Vec<_> = manual.lines().filter(is_row).collect();
    let count = rows.len();
    rows.retain(|row| !stated.contains(&row.as_str()));
    assert!(rows.is_empty(), "docs/limits.md lacks:\n{}", rows.join("\n"));
    assert_eq!(stated.len(), count, "docs/limits.md has a row too many");
}

/// The first sentence of a constant's comment, and its value as people write it.
fn row(comment: &str, constant: &str) -> String {
    let sentence = comment.trim_start_matches("/// ").split(". ").next().unwrap();
    let (name, value) = constant.split_once(" = ").unwrap();
    let digits = value.replace('_', "");
    let numbers = digits.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse);
    let value = match numbers.collect::<Vec<u64>>()[..] {
        [seconds] if value.contains("from_secs") => format!("{seconds} s"),
        [count, 10] if name.contains("_BYTES") => format!("{count} KiB"),
        [count, 20] if name.contains("_BYTES") => format!("{count} MiB"),
        [count, 30] if name.contains("_BYTES") => format!("{count} GiB"),
        [count, shift] if value.contains("<<") => with_commas(count << shift),
        [count] => with_commas(count),
        _ => panic!("cannot read {constant}"),
    };
    format!("| {} | {value} |", sentence.trim_end_matches('.'))
}

fn with_commas(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", with_commas(number / 1000), number % 1000),
    }
}

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

fn chain(first: &str, link: &str, links: usize) -> String {
    let each = |n: usize| format!("l{} = {}\n", n + 1, link.replace('@', &format!("local.l{n}")));
    let locals: String = (0..links).map(each).collect();
    format!("locals {{\nl0 = {first}\n{locals}}}\noutput \"o\" {{ value = local.l{links} }}\n")
}

#[test]
fn each_kind_of_file_is_refused_when_nested_without_end() {
    let deep = nested(100_000);
    let state = |rest: &str| format!(r#"{{"version":4,"serial":1,"lineage":"l",{rest}}}"#);
    let provider = r#""provider":"provider[\"terraform.io/builtin/terraform\"]""#;
    let resources = format!(
        r#""resources":[{{"mode":"managed","type":"terraform_data","name":"a",{provider},
        "instances":[{{"attributes":{{"id":"1","input":{deep}}}}}]}}]"#
    );
    for (name, text, reason) in [
        ("deep.tf", format!("locals {{ a = {deep} }}"), "nested"),
        ("deep.tf.json", format!(r#"{{"locals":{{"a":{deep}}}}}"#), "nested"),
        ("terraform.tfvars", format!("v = {deep}"), "nested"),
        ("terraform.tfvars.json", format!(r#"{{"v":{deep}}}"#), "nested"),
        ("terraform.tfstate", state(&format!(r#""check_results":{deep}"#)), "nested"),
        ("terraform.tfstate", state(&resources), "stored object"),
    ] {
        let project = Project::new("variable \"v\" { default = 1 }");
        project.write(name, text).undrift("plan").fails(reason);
    }
}

#[test]
fn growth_without_end_is_refused() {
    let endless = r#"[for t in ["$${templatestring(t, {t = t})}"] : templatestring(t, {t = t})]"#;
    for (main, reason) in [
        (chain("1", "[@]", 1000), "exceeds a limit"),
        (chain("1", "[@, @]", 60), "exceeds a limit"),
        (chain("[1]", "concat(@, @)", 60), "exceeds a limit"),
        (chain("3", "@ * @", 60), "out of range"),
        (chain(endless, "@", 1), "exceeds a limit"),
        ("resource \"terraform_data\" \"a\" { count = 1e12 }".into(), "instances in one stack"),
    ] {
        Project::new(&main).undrift("plan").fails(reason);
    }
}

#[test]
fn a_long_chain_of_references_is_no_trouble() {
    Project::new(&chain("\"far\"", "@", 5000)).undrift("plan").ok().says("far");
}

#[test]
fn the_deepest_value_is_stored_and_read_back() {
    let resource = "resource \"terraform_data\" \"a\" { input = local.l120 }";
    let project = Project::new(&(chain("1", "{ a = @ }", 120) + resource));
    project.undrift("plan -out=saved").ok();
    project.undrift("apply saved").ok();
    project.undrift("plan -detailed-exitcode").exits(0);
    project.undrift("show -json").ok();
}

#[test]
fn a_flood_of_errors_is_cut_short() {
    let main: String = (0..1000).map(|n| format!("output \"o{n}\" {{ valu = 1 }}\n")).collect();
    Project::new(&main).undrift("validate").fails("Only the first 200 errors").never_says("o200");
}
