//! Modules in the lab's S3 and Google Cloud Storage.

use reqwest::Method;
use serde_json::json;

use super::{assert_installs, init, module, zipped_module};
use crate::support::daemon::{request, runtime, send};
use crate::support::server::{Server, answer};
use crate::support::{Project, aws, lab, unique};

/// Stores an object or creates a bucket, and returns the object's version.
fn put(path: &str, body: impl Into<Vec<u8>>) -> String {
    let request = aws::call("s3", Method::PUT, path).body(body.into());
    let reply = runtime().block_on(async { request.send().await }).unwrap().error_for_status();
    let version = reply.unwrap().headers().get("x-amz-version-id").cloned();
    version.map(|header| header.to_str().unwrap().to_owned()).unwrap_or_default()
}

#[test]
#[ignore = "needs the lab"]
fn s3_gives_an_archive_a_version_of_it_or_all_below_a_prefix() {
    let project = Project::empty();
    let bucket = unique("modules");
    let place = "<LocationConstraint>us-west-2</LocationConstraint>";
    put(&bucket, format!("<CreateBucketConfiguration>{place}</CreateBucketConfiguration>"));
    put(
        &format!("{bucket}?versioning"),
        "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>",
    );
    let old = put(&format!("{bucket}/a%20b/m.zip"), zipped_module("old"));
    put(&format!("{bucket}/a%20b/m.zip"), zipped_module("new"));
    put(&format!("{bucket}/net/"), "");
    put(&format!("{bucket}/net/main.tf"), module("loose"));
    put(&format!("{bucket}/net/in/main.tf"), module("inner"));

    // The lab's AWS_ENDPOINT_URL takes the place of each of Amazon's hosts.
    let endpoint = format!("s3::{}/{bucket}", lab("AWS_ENDPOINT_URL"));
    for (source, text) in [
        (format!("{endpoint}/a%20b/m.zip?version={old}&region=us-west-2"), "old"),
        (format!("{endpoint}/net//in"), "inner"),
        (format!("s3::https://s3-us-west-2.amazonaws.com/{bucket}/a%20b/m.zip"), "new"),
        (format!("{bucket}.s3-us-west-2.amazonaws.com/net"), "loose"),
        (format!("{bucket}.s3.us-west-2.amazonaws.com/a%20b/m.zip"), "new"),
    ] {
        assert_installs(&project, &["undrift"], &source, text);
    }
    put(&format!("{bucket}/network/other.tf"), "not of this module");
    assert_installs(&project, &["undrift"], &format!("s3.amazonaws.com/{bucket}/net"), "loose");
    assert!(!project.exists(".terraform/modules/m/other.tf"));
    let keys = "aws_access_key_id=a&aws_access_key_secret=canary";
    for (path, reason) in [("none.zip", "NoSuchKey"), ("none", "no objects below")] {
        let refused = init(&project, "undrift", &format!("{endpoint}/{path}?{keys}"));
        // What follows the message is the configuration's own line.
        let (message, _) = refused.fails(reason).stderr.split_once(" --> ").unwrap();
        assert!(!message.contains("canary"), "{message}");
    }
}

#[test]
fn an_object_s_name_cannot_lead_out_of_the_module_and_the_source_s_keys_sign() {
    let server = Server::start(|request| {
        if request.path.contains("list-type") {
            answer(200, "<R><Contents><Key>m/../../../../escaped</Key></Contents></R>")
        } else {
            answer(200, "text")
        }
    });
    let project = Project::empty();
    let source = format!("s3::{}/b/m?aws_access_key_id=mine&aws_access_key_secret=s", server.url);
    init(&project, "undrift", &source).fails("lies outside");
    assert!(!project.exists("escaped"));
    assert!(server.requests()[0].header("authorization").contains("Credential=mine/"));
}

#[test]
#[ignore = "needs the lab"]
fn google_s_storage_gives_an_archive_or_all_below_a_prefix() {
    let mut project = Project::empty();
    let bucket = unique("modules");
    let api = lab("UNDRIFT_LAB_GCS");
    let origin = api.trim_end_matches("/storage/v1/");
    send(request(Method::POST, &format!("{api}b?project=p")).json(&json!({"name": bucket})))
        .is(200);
    for (name, content) in
        [("a/m.zip", zipped_module("zip")), ("net/main.tf", module("loose").into())]
    {
        let url = format!("{origin}/upload/storage/v1/b/{bucket}/o?uploadType=media&name={name}");
        let upload = request(Method::POST, &url).header("content-type", "application/octet-stream");
        send(upload.body(content)).is(200);
    }
    project.set_env("STORAGE_EMULATOR_HOST", origin);
    let place = format!("www.googleapis.com/storage/v1/{bucket}");
    assert_installs(&project, &["undrift"], &format!("gcs::https://{place}/a/m.zip"), "zip");
    assert_installs(&project, &["undrift"], &format!("{place}/net"), "loose");
    init(&project, "undrift", &format!("{place}/none.zip")).fails("404");
}
