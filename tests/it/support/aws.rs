//! Requests to the lab's AWS, and projects that use it.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::Path;

use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use super::daemon::{request, send};
use super::{Project, lab};

/// A request to the lab's AWS, which checks no signature but reads the service's name from it.
/// `path` has no leading slash.
pub fn call(service: &str, method: Method, path: &str) -> RequestBuilder {
    let scope = format!("test/20260101/us-west-2/{service}/aws4_request");
    let authorization =
        format!("AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0");
    request(method, &format!("{}/{path}", lab("AWS_ENDPOINT_URL")))
        .header("authorization", authorization)
}

/// Calls an operation of a service that speaks JSON, and returns the answer. The call must succeed.
#[track_caller]
pub fn call_json(service: &str, target: &str, body: &Value) -> Value {
    let version = if service == "sqs" { "1.0" } else { "1.1" };
    let operation = call(service, Method::POST, "")
        .header("x-amz-target", target)
        .header("content-type", format!("application/x-amz-json-{version}"));
    let answer = send(operation.body(body.to_string()));
    serde_json::from_str(&answer.is(200).text).unwrap_or_default()
}

#[track_caller]
pub fn ssm(action: &str, body: &Value) -> Value {
    call_json("ssm", &format!("AmazonSSM.{action}"), body)
}

pub fn create_bucket(name: &str) {
    let region = "<CreateBucketConfiguration><LocationConstraint>us-west-2</LocationConstraint></CreateBucketConfiguration>";
    send(call("s3", Method::PUT, name).header("content-type", "text/xml").body(region)).is(200);
}

impl Project {
    /// A project with this `main.tf`, for a test that runs the AWS provider.
    pub fn for_aws(main: &str) -> Self {
        let project = Self::new(main);
        project.share_provider_cache();
        project
    }

    /// Lets the commands and the daemon use the providers' checksums and schemas that other tests of
    /// this run have cached. For the AWS provider, they take longer to get than most tests take.
    pub fn share_provider_cache(&self) {
        for part in ["hashes", "schemas"] {
            let shared = Path::new(&lab("UNDRIFT_LAB_RUN")).join("provider-cache").join(part);
            fs::create_dir_all(&shared).unwrap();
            for cache in [self.home().join(".cache/undrift"), self.data_dir().join("cache")] {
                DirBuilder::new().recursive(true).mode(0o700).create(&cache).unwrap();
                symlink(&shared, cache.join(part)).unwrap();
            }
        }
    }
}
