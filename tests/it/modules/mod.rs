//! Where modules come from, which version is chosen, and what git leaves unfetched.

mod archives;
mod buckets;
mod credentials;
mod oci;
mod pins;
mod unfetched;
mod versions;

use crate::support::registry::{Page, Registry, zip};
use crate::support::{Finished, Project, lab};

/// The `main.tf` of a module that outputs `text`, by which a test recognises it.
fn module(text: &str) -> String {
    format!("output \"text\" {{ value = {text:?} }}\n")
}

fn zipped_module(text: &str) -> Vec<u8> {
    zip(&[("main.tf", module(text).as_bytes())])
}

fn publish(registry: &Registry, name: &str, version: &str) {
    let archive = format!("/{name}/{version}.zip");
    registry.put(&archive, Page::new(zipped_module(version)));
    registry.add_module(name, version, Page::pointing_to(&archive));
}

/// Runs `PROGRAM init` afresh for one call of `source`.
#[track_caller]
fn init(project: &Project, program: &str, source: &str) -> Finished {
    if project.exists(".terraform") {
        project.remove(".terraform");
    }
    project.write("main.tf", format!("module \"m\" {{ source = {source:?} }}\n"));
    project.run(&format!("{program} init -no-color"))
}

/// Asserts that each program installs `source`, and gets the module that outputs `text`.
#[track_caller]
fn assert_installs(project: &Project, programs: &[&str], source: &str, text: &str) {
    for program in programs {
        init(project, program, source).ok();
        let manifest = project.read_json(".terraform/modules/modules.json");
        let record =
            manifest["Modules"].as_array().unwrap().iter().find(|record| record["Key"] == "m");
        let dir = record.unwrap()["Dir"].as_str().unwrap();
        assert_eq!(project.read(format!("{dir}/main.tf")), module(text), "{program}: {source}");
    }
}

fn write_script(project: &Project, path: &str, body: &str) {
    project.write_executable(path, &format!("#!/bin/sh\n{body}\n"));
}

/// The directory in which the lab has oras and git-lfs. It is not on the `PATH`.
fn source_tools() -> String {
    format!("{}/sources/bin", lab("UNDRIFT_LAB"))
}
