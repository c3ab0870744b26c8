//! One release of the chart, a namespace for its Stacks, and processes in place of its pods.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Once;

use base64::prelude::*;
use flate2::read::GzDecoder;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::daemon::{Daemon, runtime};
use crate::support::{Finished, Project, lab, poll, unique, wait_until};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/undrift");

pub struct Installation {
    pub project: Project,
    /// The release's namespace.
    pub system: String,
    /// The Stacks' namespace.
    pub namespace: String,
    pub server: String,
    /// A client with the admin's rights. Polling with kubectl would take more time than the
    /// controller does.
    admin: kube::Client,
}

impl Installation {
    /// Installs a release that watches only the Stacks' namespace. `values` are more arguments for
    /// Helm.
    pub fn new(values: &str) -> Self {
        let installation = Self::prepare();
        installation
            .install(&format!("--set 'namespaces={{{}}}' {values}", installation.namespace));
        installation
    }

    /// Creates the namespaces, but no release yet.
    pub fn prepare() -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let file = Kubeconfig::read_from(lab("KUBECONFIG")).unwrap();
        let server = file.clusters[0].cluster.clone().unwrap().server.unwrap();
        let admin = runtime().block_on(async {
            let options = KubeConfigOptions::default();
            kube::Config::from_custom_kubeconfig(file, &options).await.unwrap().try_into().unwrap()
        });
        let system = unique("system-");
        let namespace = unique("team-");
        let installation = Self { project: Project::empty(), system, namespace, server, admin };
        let labels = json!({"pod-security.kubernetes.io/warn": "restricted"});
        let namespace = |name: &String| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}});
        installation
            .apply(&[namespace(&installation.system), namespace(&installation.namespace)])
            .ok();
        installation
    }

    /// All tests share one cluster, so `values` must keep the controller off the Stacks of other tests.
    pub fn install(&self, values: &str) {
        assert!(
            values.contains("namespaces={") || values.contains("selector=owner="),
            "this controller would claim the Stacks of other tests: {values}"
        );
        // The first release installs the CRDs, and two releases at once would race to create them.
        static FIRST: Once = Once::new();
        let mut is_installed = false;
        FIRST.call_once_force(|_| {
            self.helm("install", values);
            is_installed = true;
        });
        if !is_installed {
            self.helm("install", values);
        }
    }

    /// Takes from this release the right to read the Stacks in the namespace of `other`, which it
    /// watches. Returns the Role as it was.
    pub fn revoke_access_to_stacks_of(&self, other: &Self) -> Value {
        let mut role = other.kubectl("get roles -o json").json()["items"][0].clone();
        role["metadata"] = json!({"name": role["metadata"]["name"]});
        let mut lesser = role.clone();
        lesser["rules"].as_array_mut().unwrap().retain(|rule| rule["resources"][0] != "stacks");
        other.apply(&[lesser]).ok();
        let account = format!("system:serviceaccount:{}:undrift", self.system);
        wait_until("the right to go", || {
            other.kubectl(&format!("auth can-i list stacks --as {account}")).stdout.trim() == "no"
        });
        role
    }

    pub fn helm(&self, command: &str, values: &str) {
        let line = format!("helm {command} undrift {CHART} --namespace {} {values}", self.system);
        self.project.run(&line).ok().never_says("PodSecurity");
    }

    pub fn replica(&self, name: &str) -> Daemon {
        Daemon::start(&mut self.pod(name, &self.server))
    }

    pub fn data_dir(&self, replica: &str) -> PathBuf {
        self.project.path(format!("{replica}/data"))
    }

    /// Where a replica has its account's token.
    pub fn kubeconfig(&self, replica: &str) -> PathBuf {
        self.project.path(format!("{replica}/kubeconfig"))
    }

    /// The command of the Deployment's container, as a kubelet would run it. Only the port and the
    /// volume differ.
    pub fn pod(&self, name: &str, server: &str) -> Command {
        let path = format!("/apis/apps/v1/namespaces/{}/deployments/undrift", self.system);
        let pod = &self.get(&path).unwrap()["spec"]["template"]["spec"];
        let account = pod["serviceAccountName"].as_str().unwrap();
        let token = self.kubectl(&format!("create token {account} -n {}", self.system)).text();
        let mut config: Value =
            serde_yaml::from_slice(&std::fs::read(lab("KUBECONFIG")).unwrap()).unwrap();
        config["users"][0]["user"]["token"] = token.trim().into();
        config["clusters"][0]["cluster"]["server"] = server.into();
        self.project.write(self.kubeconfig(name), config.to_string());

        let mut command = self.project.command("undrift");
        command.env_remove("KUBE_CONFIG_PATH").env("KUBECONFIG", self.kubeconfig(name));
        for argument in pod["containers"][0]["args"].as_array().unwrap() {
            let argument = argument.as_str().unwrap().replace("=:9488", "=127.0.0.1:0");
            command
                .arg(argument.replace("/var/lib/undrift", self.data_dir(name).to_str().unwrap()));
        }
        for variable in pod["containers"][0]["env"].as_array().unwrap() {
            let from = &variable["valueFrom"];
            let text = |value: &Value| value.as_str().unwrap().to_owned();
            let value = match (from["fieldRef"]["fieldPath"].as_str(), &from["secretKeyRef"]) {
                (Some("metadata.name"), _) => name.to_owned(),
                (Some("status.podIP"), _) => "127.0.0.1".to_owned(),
                (_, Value::Null) => text(&variable["value"]),
                (_, secret) => self
                    .secret_in(&self.system, &text(&secret["name"]), &text(&secret["key"]))
                    .unwrap(),
            };
            command.env(text(&variable["name"]), value);
        }
        command
    }

    /// Runs kubectl as the cluster's admin, in the Stacks' namespace.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> Finished {
        self.project.run(&format!("kubectl -n {} {arguments}", self.namespace))
    }

    #[track_caller]
    pub fn apply(&self, objects: &[Value]) -> Finished {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        self.project.write("objects.json", list.to_string());
        self.kubectl("apply -f objects.json")
    }

    #[track_caller]
    pub fn patch(&self, name: &str, spec: &Value) {
        let patch = shell_words::quote(&json!({"spec": spec}).to_string()).into_owned();
        self.kubectl(&format!("patch stack {name} --type merge --patch {patch}")).ok();
    }

    /// Reads an object from the API server. Returns `None` if there is no such object.
    pub fn get(&self, path: &str) -> Option<Value> {
        let request = http::Request::get(path).body(Vec::new()).unwrap();
        match runtime().block_on(self.admin.request(request)) {
            Err(kube::Error::Api(status)) if status.is_not_found() => None,
            answer => Some(answer.unwrap()),
        }
    }

    /// A Stack's name in undrift's HTTP API.
    pub fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.namespace)
    }

    pub fn stack(&self, name: &str) -> Option<Value> {
        self.get(&format!("/apis/undrift.dev/v1alpha1/namespaces/{}/stacks/{name}", self.namespace))
    }

    /// Waits for a status that is about the current spec, and for which `holds` is true.
    #[track_caller]
    pub fn wait_for_status(&self, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let current = |stack: &Value| {
            stack["status"]["observedGeneration"] == stack["metadata"]["generation"]
        };
        let status = || self.stack(name).filter(current).map(|stack| stack["status"].clone());
        let found = poll(|| status().filter(&holds));
        found.unwrap_or_else(|| panic!("gave up waiting, at {}", json!(self.stack(name))))
    }

    #[track_caller]
    pub fn wait_for_phase(&self, name: &str, phase: &str) -> Value {
        self.wait_for_status(name, |status| status["phase"] == phase)
    }

    #[track_caller]
    pub fn wait_for_message(&self, name: &str, phase: &str, text: &str) -> Value {
        self.wait_for_status(name, |status| {
            status["phase"] == phase && status["message"].to_string().contains(text)
        })
    }

    #[track_caller]
    pub fn wait_until_gone(&self, name: &str) {
        let gone = poll(|| self.stack(name).is_none().then_some(()));
        gone.unwrap_or_else(|| panic!("it stays, at {}", json!(self.stack(name))));
    }

    /// A Stack's events with this reason.
    pub fn events(&self, name: &str, reason: &str) -> Vec<Value> {
        let all = self.get(&format!("/apis/events.k8s.io/v1/namespaces/{}/events", self.namespace));
        let fits = |event: &&Value| event["regarding"]["name"] == name && event["reason"] == reason;
        all.unwrap()["items"].as_array().unwrap().iter().filter(fits).cloned().collect()
    }

    #[track_caller]
    pub fn wait_for_event(&self, name: &str, reason: &str) -> Value {
        let found = poll(|| self.events(name, reason).pop());
        found.unwrap_or_else(|| panic!("no {reason}, at {}", json!(self.stack(name))))
    }

    pub fn secret(&self, name: &str, key: &str) -> Option<String> {
        self.secret_in(&self.namespace, name, key)
    }

    fn secret_in(&self, namespace: &str, name: &str, key: &str) -> Option<String> {
        Some(String::from_utf8(self.bytes_in(namespace, name, key)?).unwrap())
    }

    fn bytes_in(&self, namespace: &str, name: &str, key: &str) -> Option<Vec<u8>> {
        let secret = self.get(&format!("/api/v1/namespaces/{namespace}/secrets/{name}"))?;
        Some(BASE64_STANDARD.decode(secret["data"][key].as_str()?).unwrap())
    }

    /// A Stack's default state.
    pub fn state(&self, name: &str) -> Option<Value> {
        let secret = format!("tfstate-default-{name}-state");
        let packed = self.bytes_in(&self.namespace, &secret, "tfstate")?;
        Some(serde_json::from_reader(GzDecoder::new(&packed[..])).unwrap())
    }

    /// The names of the resources in a Stack's default state.
    pub fn resources(&self, name: &str) -> Vec<String> {
        let state = self.state(name).unwrap_or_default();
        let resources = state["resources"].as_array().into_iter().flatten();
        let mut names: Vec<_> =
            resources.map(|resource| resource["name"].as_str().unwrap().into()).collect();
        names.sort();
        names
    }

    #[track_caller]
    pub fn wait_for_secret(&self, name: &str, key: &str, value: &str) {
        wait_until(&format!("{key}={value} in {name}"), || {
            self.secret(name, key).as_deref() == Some(value)
        });
    }

    pub fn holder(&self, namespace: &str, lease: &str) -> Option<String> {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{lease}");
        self.get(&path)?["spec"]["holderIdentity"].as_str().map(str::to_owned)
    }

    /// Waits until the two replicas lead a shard each, and know of each other. A leader that knows of
    /// no other shard takes every Stack, and hands some over later.
    #[track_caller]
    pub fn wait_for_two_shards(&self, replicas: &[Daemon; 2]) {
        wait_until("two leaders", || replicas.iter().all(leads));
        // A leader reads all Leases before each renewal. The next renewal may follow a reading that
        // is already over, so it takes the one after that.
        let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", self.system);
        let mut renewals = [BTreeSet::new(), BTreeSet::new()];
        wait_until("each leader to read the other's Lease", || {
            for (shard, times) in renewals.iter_mut().enumerate() {
                let lease = self.get(&format!("{leases}/undrift-{shard}")).unwrap();
                times.insert(lease["spec"]["renewTime"].to_string());
            }
            renewals.iter().all(|times| times.len() > 2)
        });
    }

    /// Names for Stacks that belong to this one of two shards. The namespace is random and is hashed
    /// too, so fixed names could fall to either.
    pub fn names_in_shard(&self, shard: usize, count: usize) -> Vec<String> {
        let belongs = |name: &String| {
            let key = self.key(name);
            let weight = |index: usize| Sha256::digest(format!("undrift-{index} {key}")).to_vec();
            weight(shard) > weight(1 - shard)
        };
        (0..1000).map(|index| format!("stack-{index}")).filter(belongs).take(count).collect()
    }

    /// Who holds the lock of a Stack's default state.
    pub fn state_lock(&self, name: &str) -> Option<String> {
        self.holder(&self.namespace, &format!("lock-tfstate-default-{name}-state"))
    }

    /// Runs tofu on a Stack's default state.
    #[track_caller]
    pub fn tofu(&self, name: &str, arguments: &str) -> Finished {
        let settings =
            format!("secret_suffix = \"{name}-state\"\nnamespace = {:?}", self.namespace);
        let project =
            Project::new(&format!("terraform {{\nbackend \"kubernetes\" {{\n{settings}\n}}\n}}\n"));
        project.tofu("init").ok();
        project.tofu(arguments)
    }
}

pub fn stack(name: &str, spec: &Value) -> Value {
    let metadata = json!({"name": name});
    json!({"apiVersion": "undrift.dev/v1alpha1", "kind": "Stack", "metadata": metadata, "spec": spec})
}

pub fn secret(name: &str, data: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
}

pub fn config_map(name: &str, data: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

/// Whether the replica holds the Lease of a shard.
pub fn leads(replica: &Daemon) -> bool {
    replica.metric("undrift_leader", &[]) == Some(1.0)
}
