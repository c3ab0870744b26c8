//! The count of a stack's provider calls, their budget, and a service that asks for fewer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use axum::Router;
use axum::body::Bytes;
use axum::http::StatusCode;
use serde_json::json;

use super::{file_resource, wait_for_file};
use crate::support::Project;
use crate::support::daemon::runtime;

const CALLS: &str = "undrift_stack_provider_calls_total";

#[test]
#[ignore = "needs the lab"]
fn stacks_share_a_budget_and_one_that_waits_for_it_holds_up_no_other() {
    let project = Project::empty();
    let reads = |count: usize| {
        format!("data \"local_file\" \"a\" {{\ncount = {count}\nfilename = \"main.tf\"\n}}\n")
    };
    project.write("prod-a/main.tf", reads(4));
    project.write("prod-b/main.tf", "");
    project.write("dev/main.tf", reads(20));
    let daemon = project.daemon(
        "prod-a prod-b dev --mode observe --interval 1h --concurrency 1 --call-budget local=7:prod-*",
    );
    let calls = |stack| daemon.metric(CALLS, &[("stack", stack), ("provider", "hashicorp/local")]);
    daemon.wait_for_phase("prod-a", "InSync");
    assert_eq!(calls("prod-a"), Some(4.0));

    // More than the budget has in several minutes.
    project.write("prod-b/main.tf", reads(50));
    let status = daemon.wait_for_status("prod-b", |status| status["throttled"].is_string());
    assert!(status["throttled"].as_str().unwrap().contains("local=7:prod-*"), "{status}");
    assert_eq!(daemon.metric("undrift_throttled", &[("stack", "prod-b")]), Some(1.0));
    assert_eq!(daemon.reconcile("dev")["phase"], "InSync");
    assert!(calls("dev") >= Some(20.0) && calls("prod-b") < Some(20.0));
    assert_eq!(daemon.metric("undrift_reconciles_total", &[("result", "error")]), Some(0.0));
    daemon.stop().ok();
}

#[test]
fn a_budget_that_cannot_be_meant_is_refused() {
    let project = Project::new("");
    project.undrift("run . --once --call-budget aws=lots").fails("such as cloudflare=200");
    project.write("undrift.yaml", "{callBudget: [aws=0], stacks: []}");
    project.undrift("config check undrift.yaml").fails("such as cloudflare=200");
}

/// Stands in for Parameter Store, and refuses every call as too many while it is told to.
#[derive(Default)]
struct Service {
    is_throttling: AtomicBool,
    refusals: AtomicUsize,
}

impl Service {
    fn answer(&self) -> (StatusCode, String) {
        if self.is_throttling.load(SeqCst) {
            self.refusals.fetch_add(1, SeqCst);
            let error = json!({"__type": "ThrottlingException", "message": "Rate exceeded"});
            return (StatusCode::BAD_REQUEST, error.to_string());
        }
        let parameter = json!({"Name": "p", "Type": "String", "Value": "constant", "Version": 1});
        (StatusCode::OK, json!({"Parameter": parameter}).to_string())
    }

    /// Gives its address.
    fn serve(self: Arc<Self>) -> String {
        let listener = runtime().block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        // If it answered before the body came, the server would then close the connection without
        // notice, and the provider's next call on that connection would fail.
        let answer = move |_body: Bytes| std::future::ready(self.answer());
        let routes = Router::new().fallback(answer);
        runtime().spawn(axum::serve(listener, routes).into_future());
        url
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_throttled_check_stops_reading_changes_nothing_and_is_no_failure() {
    let service = Arc::new(Service::default());
    let url = service.clone().serve();
    let main = format!(
        r#"
        provider "aws" {{
          region      = "us-west-2"
          max_retries = 1
          # With one try for each call, moto must not be asked: the SDK may drop its answer.
          skip_credentials_validation = true
          skip_requesting_account_id  = true
          endpoints {{ ssm = "{url}" }}
        }}
        data "aws_ssm_parameter" "p" {{
          count = 40
          name  = "p"
        }}
        {}"#,
        file_resource("wanted")
    );
    let project = Project::for_aws(&main);
    let daemon = project.daemon(". --mode auto --interval 1h");
    assert_eq!(daemon.reconcile("work")["phase"], "InSync");
    let last_success = daemon.reconcile("work")["lastSuccess"].clone();

    service.is_throttling.store(true, SeqCst);
    project.write("out.txt", "tampered");
    let status = daemon.reconcile("work");
    assert_eq!((&status["phase"], &status["lastSuccess"]), (&json!("Pending"), &last_success));
    assert!(status["throttled"].as_str().unwrap().contains("Rate exceeded"), "{status}");
    assert_eq!(status["unknown"].as_array().unwrap().len(), 40);
    assert_eq!(project.read("out.txt"), "tampered");
    assert!(service.refusals.load(SeqCst) < 40);
    let cycles = |result| daemon.metric("undrift_reconciles_total", &[("result", result)]);
    assert_eq!([cycles("throttled"), cycles("error")], [Some(1.0), Some(0.0)]);
    assert_eq!(daemon.events("work", "Throttled").len(), 1);
    assert!(daemon.events("work", "PlanFailed").is_empty());
    assert!(project.undrift("status").text().contains("throttled"));

    project.undrift("reconcile work --wait").exits(1);

    service.is_throttling.store(false, SeqCst);
    let status = daemon.reconcile("work");
    assert!(status["phase"] == "InSync" && status["throttled"].is_null(), "{status}");
    wait_for_file(&project, "out.txt", "wanted");
}
