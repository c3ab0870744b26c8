//! Removes from a trial everything that unmerged code may not have.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::{Trial, private_files};
use crate::environment::Environment;
use crate::paths::shortest;
use crate::provider::Pool;
use crate::reconcile::loader::{Baseline, TrialHost, TrialSetting, own_environment};
use crate::reconcile::records::home;
use crate::reconcile::{Confinement, Definition, Refusal, Shared};
use crate::value::{Type, Value};

/// The variables that the daemon needs to install providers, and that providers need to start. A
/// confined process gets another `HOME`, and cannot read the files of the real one.
const INHERITED_VARIABLES: [&str; 7] =
    ["PATH", "HOME", "LANG", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR", "TF_CLI_CONFIG_FILE"];

pub fn setting(
    shared: &Shared,
    own: &Definition,
    trial: &Trial,
    baseline: &Baseline,
    pool: &Pool,
) -> Result<TrialSetting, Refusal> {
    let daemon_env = &shared.options.env;
    let mut withheld = variables_from_environment(own, daemon_env);
    let mut stack = restricted_stack(own, baseline, &mut withheld);
    // With the confinement in place, this also refuses the variables that act on the daemon.
    stack.resolved.confinement = Some(Confinement::default());
    let preview_env =
        own_environment(&stack).map_err(|it| Refusal::Failed(format!("previews: {it}")))?;
    stack.resolved.confinement = Some(match &own.resolved.confinement {
        // Drop the paths that the operator shares with Stacks, because they hold credentials.
        Some(tenant) => Confinement { readable: Vec::new(), ..tenant.clone() },
        None => Confinement {
            readable: private_files::all_but_private(shared, &preview_env),
            // A plan runs no provisioner, but a configuration that has one must still load.
            allow_provisioners: true,
            ..Confinement::default()
        },
    });
    let mut upstream = shared.upstream_outputs(own);
    for outputs in upstream.values_mut() {
        for output in Arc::make_mut(outputs).values_mut().filter(|output| output.sensitive) {
            output.value = Value::unknown(Type::Dynamic);
        }
    }
    Ok(TrialSetting {
        stack: Arc::new(stack),
        top: trial.top.clone(),
        commit: trial.commit.clone(),
        own_home: home(&shared.options.data_dir, &own.name),
        upstream,
        withheld,
        host: TrialHost {
            home: trial.scratch.path().join("home"),
            env: daemon_env.iter().filter(is_inherited).collect(),
            pool: pool.clone(),
        },
    })
}

fn is_inherited((name, value): &(&str, &str)) -> bool {
    let is_proxy = ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"].contains(&&*name.to_uppercase());
    let has_login = value.contains('@');
    INHERITED_VARIABLES.contains(name) || (is_proxy && !has_login)
}

fn variables_from_environment(own: &Definition, inherited: &Environment) -> BTreeSet<String> {
    let own_env = own_environment(own).unwrap_or_default();
    let names = own_env.keys().map(String::as_str).chain(inherited.iter().map(|(name, _)| name));
    names.filter_map(|name| name.strip_prefix("TF_VAR_")).map(str::to_owned).collect()
}

/// Returns the stack without its secrets, and adds to `withheld` the variables that lose their
/// value.
fn restricted_stack(
    own: &Definition,
    baseline: &Baseline,
    withheld: &mut BTreeSet<String>,
) -> Definition {
    let mut stack = own.clone();
    let spec = &mut stack.spec;
    spec.env.clone_from(&own.spec.previews.env);
    spec.env_from.clone_from(&own.spec.previews.env_from);
    spec.backend_config.clear();
    spec.approve = None;

    // Ask the merged configuration which variables are sensitive, because the unmerged one could
    // lie.
    let is_plain = |name: &String| baseline.is_plain_variable(name);
    withheld.extend(spec.vars.keys().filter(|name| !is_plain(name)).cloned());
    spec.vars.retain(|name, _| is_plain(name));

    let secrets = spec.vars_from.iter().filter_map(|from| from.secret_ref.as_ref());
    let secrets = secrets.filter_map(|secret| own.resolved.secrets.get(&secret.name));
    withheld.extend(secrets.flat_map(|keys| keys.keys().cloned()));
    spec.vars_from.retain(|from| from.secret_ref.is_none());

    let directory = spec.source.directory().unwrap_or_default();
    let top = Path::new("/source");
    spec.var_files.retain(|file| shortest(&top.join(&directory).join(file)).starts_with(top));
    if spec.var_files.len() < own.spec.var_files.len() {
        withheld.extend(baseline.given_variables.iter().cloned());
    }

    let is_for_previews = |name: &String| {
        spec.env_from.iter().any(|from| from.secret_ref.iter().any(|it| it.name == *name))
    };
    stack.resolved.secrets.retain(|name, _| is_for_previews(name));
    stack.resolved.default_backend = None;
    stack.resolved.destroying = false;
    stack.cluster = None;
    stack
}
