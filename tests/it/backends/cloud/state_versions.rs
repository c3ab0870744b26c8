//! A workspace's earlier states.

use crate::backends::rollback::{COUNTED, apply_twice, expect_rollback};
use crate::support::cloud_server::CloudServer;

#[test]
fn a_workspace_goes_back_to_one_of_its_state_versions() {
    let server = CloudServer::start();
    let project = server.initialised();
    project.write("main.tf", COUNTED);
    expect_rollback(&project, &apply_twice(&project, "undrift"), "backend");
}
