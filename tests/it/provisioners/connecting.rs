//! The ways to reach a machine, to know it, and to log in.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use rustix::process::Signal;

use super::sshd::Sshd;
use super::{APPLY, remote_exec, resource};
use crate::support::{Project, reserve_port, wait_until};

const CLIENT: &str = "private_key = file(\"client\")";

/// Starts a proxy for `me:word` that speaks HTTP and SOCKS 5, and leads only to `port`. Returns the
/// proxy's own port.
fn start_proxy(port: u16) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own = listener.local_addr().unwrap().port();
    let serve = move |mut client: TcpStream| {
        let mut first = [0];
        client.peek(&mut first).unwrap();
        if first == *b"C" {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            assert_eq!(head[0], format!("CONNECT remote.test:{port} HTTP/1.1"));
            assert!(head.contains(&"Proxy-Authorization: Basic bWU6d29yZA==".into()));
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        } else {
            let connect = [b"\x05\x01\0\x03\x0bremote.test", &port.to_be_bytes()[..]].concat();
            for (request, reply) in [
                (&b"\x05\x02\0\x02"[..], &b"\x05\x02"[..]),
                (b"\x01\x02me\x04word", b"\x01\0"),
                (&connect, b"\x05\0\0\x01\0\0\0\0\0\0"),
            ] {
                let mut received = vec![0; request.len()];
                client.read_exact(&mut received).unwrap();
                assert_eq!(received, request);
                client.write_all(reply).unwrap();
            }
        }
        let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
        let relay = |mut from: &TcpStream, mut to: &TcpStream| {
            let _ = std::io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Write));
        };
        std::thread::scope(|scope| {
            scope.spawn(|| relay(&client, &server));
            relay(&server, &client);
        });
    };
    std::thread::spawn(move || {
        listener
            .incoming()
            .flatten()
            .for_each(|client| _ = std::thread::spawn(move || serve(client)));
    });
    own
}

#[test]
#[ignore = "needs the lab"]
fn each_way_of_connecting_works_also_if_the_machine_comes_up_late() {
    let mut project = Project::empty();
    let sshd = Sshd::prepare(&project);
    let socket = project.path("../agent");
    let mut agent = project.start(&format!("ssh-agent -D -a {socket:?}"));
    // The socket exists before the agent listens on it, and this line comes after.
    agent.wait_for_output("Agent pid");
    project.set_env("SSH_AUTH_SOCK", socket).run("ssh-add stranger client").ok();
    let proxy = |scheme| {
        format!(
            "host = \"remote.test\"\n{CLIENT}\nproxy_scheme = {scheme:?}\nproxy_host = \"127.0.0.1\"\n\
             proxy_port = {}\nproxy_user_name = \"me\"\nproxy_user_password = \"word\"",
            start_proxy(sshd.port)
        )
    };
    let ways = [
        ("rsa", "private_key = replace(file(\"rsa\"), \"\\n\", \"\\r\\n\")".into()),
        (
            "certificate",
            "private_key = file(\"signed\")\ncertificate = file(\"signed-cert.pub\")".into(),
        ),
        ("agent", "agent = true\nagent_identity = \"client\"".into()),
        ("host_key", format!("{CLIENT}\nhost_key = file(\"host.pub\")")),
        ("second_host_key", format!("{CLIENT}\nhost_key = file(\"second_host.pub\")")),
        ("authority", format!("{CLIENT}\nhost_key = file(\"ca.pub\")")),
        (
            "bastion",
            format!("{CLIENT}\nbastion_host = \"127.0.0.1\"\nbastion_private_key = file(\"rsa\")"),
        ),
        ("http", proxy("http")),
        ("socks", proxy("socks5")),
    ];
    let main = |(name, arguments): &(&str, String)| {
        let command = format!("ssh-add -l >{}/{name}; true", sshd.remote);
        let own = remote_exec(&command, &format!("connection {{\n{arguments}\n}}"));
        resource(name, &(sshd.connection_with("agent = false\ntimeout = \"2m\"") + &own))
    };
    project.write("main.tf", ways[..7].iter().map(main).collect::<String>());
    let mut run = project.start(&format!("undrift {APPLY}"));
    run.wait_for_output("Connection refused");
    let server = sshd.start(&project);
    run.wait().ok();
    project.write("main.tf", ways.iter().map(main).collect::<String>()).undrift(APPLY).ok();
    for (name, _) in &ways {
        let has_agent = project.read(format!("../remote/{name}")).contains("client");
        assert_eq!(has_agent, *name == "agent", "{name}");
    }
    assert!(server.output().contains(" RSA SHA256:"));
}

#[test]
#[ignore = "needs the lab"]
fn the_wrong_machine_or_key_runs_nothing() {
    let project = Project::empty();
    let sshd = Sshd::prepare(&project);
    let _server = sshd.start(&project);
    project.run("ssh-keygen -q -t ed25519 -N secret -f locked").ok();
    let stranger = "file(\"stranger.pub\")";
    let refused = [
        (
            "private_key = file(\"stranger\")\npassword = \"canary\"".into(),
            "accepts none of the credentials",
        ),
        (format!("{CLIENT}\nhost_key = {stranger}"), "is not the one that was given"),
        (
            format!("{CLIENT}\nbastion_host = \"127.0.0.1\"\nbastion_host_key = {stranger}"),
            "at the bastion",
        ),
    ];
    let invalid = [
        ("private_key = \"canary\"".into(), "is not the text of a private key"),
        ("private_key = file(\"locked\")".into(), "has a passphrase"),
        ("agent = true".into(), "SSH_AUTH_SOCK is not set"),
        (format!("{CLIENT}\ntarget_platform = \"mac\""), "must be unix or windows"),
    ];
    let main = |prefix: &str, cases: &[(String, &str)]| -> String {
        let block = |(index, (arguments, _)): (usize, &(String, &str))| {
            let connection = sshd.connection_with(&format!("timeout = \"1h\"\n{arguments}"));
            resource(&format!("{prefix}{index}"), &(connection + &remote_exec("true", "")))
        };
        cases.iter().enumerate().map(block).collect()
    };

    // A refusal is retried until the timeout, so the run is cancelled once each has been reported.
    project.write("main.tf", main("refused", &refused));
    let mut run = project.start(&format!("undrift {APPLY}"));
    for (index, (_, reason)) in refused.iter().enumerate() {
        let address = format!("terraform_data.refused{index}");
        wait_until(reason, || {
            run.output().lines().any(|line| line.contains(&address) && line.contains(*reason))
        });
    }
    run.signal(Signal::INT).wait_for_output("Interrupted.").signal(Signal::INT);
    run.wait().fails("it was interrupted").never_says("canary");

    // A closed port refuses without a handshake, so even a short timeout ends with that cause.
    let closed = reserve_port();
    let hasty = format!("connection {{\nport = {}\ntimeout = \"1s\"\n}}", closed.number);
    let timed_out = resource("timed_out", &(sshd.connection() + &remote_exec("true", &hasty)));
    let ran = project.write("main.tf", main("invalid", &invalid) + &timed_out).undrift(APPLY);
    ran.fails("within 1 seconds: Connection refused");
    for (_, reason) in &invalid {
        ran.fails(reason).never_says("canary");
    }
    assert_eq!(std::fs::read_dir(&sshd.remote).unwrap().count(), 0);
}
