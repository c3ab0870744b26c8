//! The tables that no other test holds to the code.

use std::collections::BTreeSet;

use regex::Regex;

use super::all;
use crate::support::{Project, read_shipped};

fn set(pattern: &str, text: &str) -> BTreeSet<String> {
    all(pattern, text).into_iter().collect()
}

fn section(page: &str, title: &str) -> String {
    read_shipped(page).split("\n## ").find(|it| it.starts_with(title)).unwrap().to_owned()
}

fn first_column(text: &str) -> String {
    all(r"(?m)^\| (`[^|]*)", text).join("\n")
}

#[test]
fn the_manual_names_every_command_and_the_flags_of_those_that_ask_the_daemon() {
    let project = Project::empty();
    let steering = section("docs/daemon.md", "Asking and steering it");
    let remote = set(r"`(?:undrift )?([a-z]+)", &first_column(&steering));
    let one_shot = set(r"`([a-z-]+)", &first_column(&section("docs/command-line.md", "Commands")));
    let in_prose = ["run", "discover", "crd", "completions", "help"].map(String::from);
    let mut commands = set(r"(?m)^  ([a-z-]+)  ", &project.undrift("--help").text());
    commands.retain(|command| !in_prose.contains(command));
    assert_eq!(commands, &remote | &one_shot);

    let helps: String =
        remote.iter().map(|it| project.undrift(&format!("{it} --help")).text()).collect();
    let mut flags = set(r"(?m)^ +(?:-\w, )?--([\w-]+)", &helps);
    flags.retain(|flag| !["help", "no-color"].contains(&flag.as_str()));
    assert_eq!(flags, set(r"[`\[]--?([a-z-]+)", &steering));
}

/// The second cell of the row that begins with `start`.
#[track_caller]
fn default_of(page: &str, start: &str) -> String {
    let row = page.lines().find(|row| row.starts_with(&format!("| `{start}"))).unwrap();
    row.split('|').nth(2).unwrap().trim().to_owned()
}

#[test]
fn the_manual_gives_the_defaults_of_the_daemon_s_flags_and_a_stack_s_fields() {
    let project = Project::empty();
    let page = read_shipped("docs/daemon.md");
    let help = project.undrift("run -h").text();
    let flags = Regex::new(r"(--[\w-]+) <\S+\s+.*\[default: ([^ \]]+)\]").unwrap();
    assert!(flags.is_match(&help));
    for (_, [flag, default]) in flags.captures_iter(&help).map(|found| found.extract()) {
        let stated = default_of(&page, &format!("{flag} "));
        assert!(stated.trim_matches('`').eq_ignore_ascii_case(default), "{flag}: {stated}");
    }

    let page = section("docs/stacks.md", "Fields");
    let crd: serde_json::Value = serde_yaml::from_str(&project.undrift("crd").text()).unwrap();
    let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let fields = schema["properties"]["spec"]["properties"].as_object().unwrap();
    let defaults: Vec<_> =
        fields.iter().filter_map(|(name, it)| Some((name, it.get("default")?))).collect();
    assert!(!defaults.is_empty());
    for (field, default) in defaults {
        let spelt = format!("`{}`", default.to_string().trim_matches('"'));
        assert_eq!(default_of(&page, &format!("{field}`")), spelt, "{field}");
    }
}

#[test]
fn the_manual_lists_exactly_the_routes_and_their_methods() {
    let served = |file: &str, prefix: &str| {
        let routes = all(r#"\.route\(("[^"]*", \w+)"#, &read_shipped(file));
        let spelt = |route: &String| {
            let (path, method) = route.split_once(", ").unwrap();
            let path = path.trim_matches('"').strip_prefix(prefix).unwrap();
            format!(
                "{} {}",
                method.to_uppercase(),
                path.replace("{name}", "NAME").replace("{id}", "ID")
            )
        };
        routes.iter().map(spelt).collect::<BTreeSet<_>>()
    };
    let listed = |title: &str| {
        let mut routes = BTreeSet::new();
        for row in first_column(&section("docs/http.md", title)).lines() {
            let method = row[1..].split(' ').next().unwrap().to_owned();
            routes.extend(all(r"[ `](/[^`?]*)", row).iter().map(|path| format!("{method} {path}")));
        }
        routes
    };
    assert_eq!(listed("The API"), served("src/server/api.rs", "/v1"));
    let of_dashboard = served("src/server/dashboard/mod.rs", "");
    assert_eq!(&listed("Open routes") - &of_dashboard, served("src/server/mod.rs", ""));
}

#[test]
fn the_manual_lists_exactly_the_keys_of_a_notification() {
    let project = Project::empty();
    project.write("undrift.yaml", "notifications: [{other: 1}]");
    let refusal = project.undrift("run --once --config undrift.yaml");
    let keys = set(r"`(\w+)`", refusal.exits(1).stderr.split_once("expected").unwrap().1);
    assert_eq!(
        keys,
        set(r"`(\w+)`", &first_column(&section("docs/http.md", "Events to webhooks")))
    );
}
