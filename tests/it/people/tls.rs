//! The daemon's own TLS.

use super::{project_with, start};
use crate::support::{Project, wait_until};

/// Makes `NAME.crt` and `NAME.key` for `host`, which is as `subjectAltName` takes it.
pub fn make_certificate(project: &Project, name: &str, host: &str) {
    let line = format!(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
         -keyout {name}.key -out {name}.crt -subj /CN={name} -addext subjectAltName={host}"
    );
    project.run(&line).ok();
}

fn serving(host: &str) -> Project {
    let project = project_with(&[], "");
    make_certificate(&project, "first", host);
    let as_saved_on_windows =
        format!("\u{feff}{}", project.read("first.crt").replace('\n', "\r\n"));
    project.write("tls.crt", as_saved_on_windows).write("tls.key", project.read("first.key"));
    project.edit("undrift.yaml", "stacks:", "tls: {certFile: tls.crt, keyFile: tls.key}\nstacks:");
    project
}

#[test]
fn a_renewed_certificate_is_served_once_its_key_is_there_too() {
    let project = serving("IP:127.0.0.1");
    make_certificate(&project, "second", "IP:127.0.0.1");
    let daemon = start(&project);
    let mut laptop = Project::empty();
    laptop.set_env("UNDRIFT_TOKEN", &daemon.token).set_env("UNDRIFT_SERVER", &daemon.url);
    let trusting = |name: &str| {
        laptop.undrift(&format!("whoami --ca-file {:?}", project.path(format!("{name}.crt"))))
    };
    trusting("first").ok();
    trusting("second").fails("is not trusted").says("--ca-file");
    let plain = daemon.url.replace("https", "http");
    laptop.undrift(&format!("status --server {plain}")).fails("this port serves TLS");

    let is_stale = || daemon.metric("undrift_certificate_stale", &[]) == Some(1.0);
    project.write("tls.crt", project.read("second.crt"));
    wait_until("the mismatch to be noticed", is_stale);
    trusting("first").ok();
    project.undrift("status").ok().says("keeping the last good certificate");

    project.write("tls.key", project.read("second.key"));
    wait_until("the renewal", || !is_stale());
    trusting("second").ok();
    trusting("first").fails("is not trusted");
    project.undrift("status").ok().never_says("certificate");
}

#[test]
fn commands_beside_the_daemon_know_it_by_its_certificate_whatever_name_that_has() {
    let project = serving("DNS:undrift.example.test");
    let daemon = start(&project);
    project.undrift("status").ok().says("web");
    project.undrift("whoami --ca-file first.crt").fails("is not trusted");
    let signed_in = crate::dashboard::visitor::Visitor::unknown(&daemon);
    let signed_in = signed_in.post_with(&[], "/sign-in", &[("token", &daemon.token)]);
    assert!(signed_in.header("set-cookie").ends_with("; Secure"));
}

#[test]
fn files_that_cannot_be_served_stop_the_start() {
    let project = serving("IP:127.0.0.1");
    make_certificate(&project, "second", "IP:127.0.0.1");
    let run = || project.undrift("run --config undrift.yaml --listen 127.0.0.1:0");
    project.write("tls.key", project.read("second.key"));
    run().fails("cannot serve the certificate in certFile with the key in keyFile");
    project.write("tls.key", project.read("first.crt"));
    run().fails("tls.keyFile").says("no unencrypted key");
    project.write("tls.key", project.read("first.key")).remove("tls.crt");
    run().fails("tls.certFile");
}
