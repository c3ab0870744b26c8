//! Every call, against the lab's providers.

use super::*;
use crate::provider::Stored;
use crate::provider::fixtures::{attributes, stored};
use crate::state::Identity;
use crate::value::Value;

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_local_file_lives_in_the_stacks_root() {
    let (pool, _) = pool(PoolOptions::default());
    let stack = Stack::new(&pool, "local");
    let lease = stack.lease().await;
    let schema = stack.schema(Mode::Managed, "local_file").await;
    let config = json!({"filename": "f", "content": "é"});
    let path = stack.root.path().join("f");
    let mut life = Life::new(&*lease, &schema);
    life.apply(&config).await;
    assert!(life.is_settled(&config).await);
    let changed = life.plan(&json!({"filename": "f", "content": "b"})).await;
    assert_eq!(changed.requires_replace[0].to_string(), "content");

    let data = stack.schema(Mode::Data, "local_file").await;
    let query = object(&data.block, &json!({"filename": "f"}));
    lease.validate(Mode::Data, &data, &query).await.unwrap();
    let (read, _) = lease.read_data(&data, &query, None).await.unwrap();
    assert_eq!(read.get("content"), Some(&"é".into()));
    assert_eq!(
        lease.call("direxists", &[".".into()]).await.map_err(|error| error.to_string()),
        Ok(true.into())
    );
    let error = lease.call("direxists", &["f".into()]).await.unwrap_err();
    assert!(error.to_string().contains("argument \"path\""));

    let bad = json!({"filename": "f", "content": "", "file_permission": "9"});
    let messages = lease.validate(Mode::Managed, &schema, &object(&schema.block, &bad)).await;
    assert_eq!(messages.unwrap_err()[0].path.to_string(), "file_permission");

    life.apply(&json!(null)).await;
    assert!(!path.exists());
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn aws_works_from_a_cached_schema_and_keeps_identity_but_no_write_only_value() {
    let cache = tempfile::tempdir().unwrap();
    let options = PoolOptions { cache_dir: Some(cache.path().into()), ..PoolOptions::default() };
    Stack::new(&pool(options.clone()).0, "aws").schema(Mode::Data, "aws_ami").await;
    let (pool, log) = pool(options);
    let stack = Stack::new(&pool, "aws");
    let lease = stack.configured("main", json!({"region": "us-west-2"})).await;
    let schema = stack.schema(Mode::Managed, "aws_ssm_parameter").await;
    let config =
        json!({"name": "pool", "type": "String", "value_wo": "hunter2", "value_wo_version": 1});
    let mut life = Life::new(&*lease, &schema);
    life.apply(&config).await;
    assert!(life.is_settled(&config).await);
    assert_eq!(life.get("value_wo"), json!(null));
    assert_eq!(life.object.identity.as_ref().unwrap().json["name"], "pool");

    let (imported, _) = lease.import(&schema, "pool").await.unwrap();
    let (imported, _) = lease.read(&schema, &imported, None).await.unwrap();
    assert_eq!(imported.identity, life.object.identity);
    let existing = life.object.clone();
    life.apply(&json!(null)).await;
    let (gone, _) = lease.read(&schema, &existing, None).await.unwrap();
    assert!(gone.value.is_null() && gone.identity.is_none());

    assert_eq!((log.count("started"), log.count("GetProviderSchema")), (1, 0));
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_provider_is_asked_to_convert_other_types_and_older_identities() {
    let (pool, log) = pool(PoolOptions::default());
    let stack = Stack::new(&pool, "aws");
    let lease = stack.configured("main", json!({"region": "us-west-2"})).await;

    let schema = stack.schema(Mode::Managed, "aws_vpc_security_group_ingress_rule").await;
    // None of the lab's providers can convert an object, but this refusal repeats the request.
    let vpc = attributes(&json!({"id": "vpc-1"}));
    let refusal = errors(lease.adopt(&schema, &stack.provider, "aws_vpc", stored(&vpc, 7)).await);
    for part in ["Address: registry.opentofu.org/hashicorp/aws", "Type: aws_vpc ", "Version: 7"] {
        assert!(refusal.contains(part), "{refusal}");
    }

    let schema = stack.schema(Mode::Managed, "aws_s3_bucket_acl").await;
    let acl = attributes(&json!({"id": "b", "bucket": "b"}));
    let upgrade = async |schema_version| {
        let json = json!({"account_id": "123456789012", "region": "us-west-2", "bucket": "b"});
        let identity = Identity { schema_version, json };
        lease.upgrade(&schema, Stored { identity: Some(&identity), ..stored(&acl, 0) }).await
    };
    let identity = upgrade(0).await.unwrap().0.identity.unwrap();
    assert_eq!((identity.schema_version, &identity.json["bucket"]), (1, &json!("b")));
    assert_eq!(log.count("UpgradeResourceIdentity"), 1);
    assert!(errors(upgrade(2).await).contains("newer version"));
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn kubernetes_is_spoken_to_in_protocol_6() {
    let (pool, _) = pool(PoolOptions::default());
    let stack = Stack::new(&pool, "kubernetes");
    let lease = stack.lease().await;
    let schema = stack.schema(Mode::Managed, "kubernetes_config_map_v1").await;
    let config = |value| json!({"metadata": [{"name": "pool"}], "data": {"key": value}});
    let mut life = Life::new(&*lease, &schema);
    life.apply(&config("a")).await;
    life.apply(&config("b")).await;
    assert!(life.is_settled(&config("b")).await);
    assert_eq!(life.object.identity.as_ref().unwrap().json["name"], "pool");
    life.apply(&json!(null)).await;

    let secret = stack.schema(Mode::Managed, "kubernetes_secret_v1").await;
    assert!(secret.block.attributes["data_wo"].write_only);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn an_ephemeral_resource_opens_and_closes() {
    let (pool, _) = pool(PoolOptions::default());
    let stack = Stack::new(&pool, "random");
    let lease = stack.lease().await;
    let schema = stack.schema(Mode::Ephemeral, "random_password").await;
    let config = object(&schema.block, &json!({"length": 9}));
    lease.validate(Mode::Ephemeral, &schema, &config).await.unwrap();
    let (opened, _) = lease.open_ephemeral(&schema, &config).await.unwrap();
    assert_eq!(opened.value.get("result").and_then(Value::as_str).map(str::len), Some(9));
    assert_eq!(opened.renew_at, None);
    let renewal = lease.renew_ephemeral(&schema, &opened.private).await;
    assert!(errors(renewal).contains("Renew Not Implemented"));
    lease.close_ephemeral(&schema, &opened.private).await.unwrap();
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_damaged_or_unwritable_cache_is_ignored() {
    let cache = tempfile::tempdir().unwrap();
    let asked = async |dir: PathBuf| {
        let (pool, log) = pool(PoolOptions { cache_dir: Some(dir), ..PoolOptions::default() });
        let stacks = [Stack::new(&pool, "local"), Stack::new(&pool, "local")];
        let [a, b] = stacks.each_ref().map(|stack| stack.schema(Mode::Managed, "local_file"));
        let (a, b) = tokio::join!(a, b);
        assert!(Arc::ptr_eq(&a, &b));
        log.count("GetProviderSchema")
    };
    assert_eq!(asked(cache.path().into()).await, 1);
    assert_eq!(asked(cache.path().into()).await, 0);
    let file = cache.path().join("schemas").read_dir().unwrap().next().unwrap().unwrap().path();
    let mut bytes = std::fs::read(&file).unwrap();
    bytes[500] ^= 1;
    std::fs::write(&file, bytes).unwrap();
    assert_eq!(asked(cache.path().into()).await, 1);
    assert_eq!(asked(cache.path().into()).await, 0);
    assert_eq!(asked(file).await, 1);
}
