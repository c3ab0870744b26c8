//! Calls providers' functions from the evaluator, which is not asynchronous.

use std::sync::Arc;

use tokio::runtime::{Handle, RuntimeFlavor};

use super::Run;
use crate::address::ProviderAddress;
use crate::config::Module;
use crate::diagnostic::Diagnostic;
use crate::eval::{ProviderFunction, Signature};
use crate::provider::Providers;
use crate::value::Value;

pub struct Function {
    providers: Arc<dyn Providers>,
    provider: ProviderAddress,
    name: String,
    signature: Arc<Signature>,
}

pub fn find(
    run: &Run<'_>,
    module: Option<&Module>,
    local_name: &str,
    name: &str,
) -> Result<Function, Diagnostic> {
    // OpenTofu also takes `provider::NAME::ALIAS::FUNCTION`.
    let local_name = local_name.split_once("::").map_or(local_name, |(name, _alias)| name);
    let Some(requirement) = module.and_then(|module| module.requirements.get(local_name)) else {
        return Err(Diagnostic::error(format!("this module has no provider \"{local_name}\""))
            .with_detail("List it in required_providers to use its functions."));
    };
    let providers = run.engine.providers.clone();
    let provider = requirement.provider.clone();
    let schema = block_on(providers.schema(&provider))??;
    let Some(signature) = schema.functions.get(name).cloned() else {
        return Err(Diagnostic::error(format!(
            "the provider {provider} has no function \"{name}\""
        ))
        .suggest(name, schema.functions.keys()));
    };
    Ok(Function { providers, provider, name: name.to_owned(), signature })
}

impl ProviderFunction for Function {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn call(&self, arguments: Vec<Value>) -> Result<Value, Diagnostic> {
        block_on(async {
            let lease = self.providers.any(&self.provider).await?;
            lease.call(&self.name, &arguments).await.map_err(Diagnostic::error)
        })?
    }
}

/// Blocks until `work` is done. The run's other futures are paused meanwhile, so none of them may
/// hold a lock of the provider pool. That is why a run takes its leases in separate tasks.
fn block_on<T>(work: impl Future<Output = T>) -> Result<T, Diagnostic> {
    match Handle::try_current() {
        Ok(handle) if handle.runtime_flavor() == RuntimeFlavor::MultiThread => {
            Ok(tokio::task::block_in_place(|| handle.block_on(work)))
        }
        _ => Err(Diagnostic::error("providers' functions need a runtime with several threads")),
    }
}
