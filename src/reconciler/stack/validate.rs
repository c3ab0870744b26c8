//! Validates the constraints on a spec that its types cannot express.

use std::collections::BTreeSet;
use std::path::{Component, Path};

use super::policy::Condition;
use super::previews::ForgeSpec;
use super::{GitSource, OciSource, Rule, StackSpec, Unmanaged, rule_name};
use crate::forge::{ForgeError, ForgeKind};
use crate::limits::UNMANAGED_TYPES;
use crate::syntax::is_identifier;

/// Where a spec was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Platform {
    /// On the command line or in `undrift.yaml`.
    #[default]
    Host,
    Kubernetes,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct SpecError {
    pub field: String,
    pub problem: String,
}

type Checked = Result<(), SpecError>;

fn require(holds: bool, field: &str, problem: &str) -> Checked {
    if holds { Ok(()) } else { Err(SpecError { field: field.into(), problem: problem.into() }) }
}

/// A field's name, whether the spec sets it, and the platform that it is limited to, if any.
type Choice = (&'static str, bool, Option<Platform>);

const HOST: Option<Platform> = Some(Platform::Host);
const KUBERNETES: Option<Platform> = Some(Platform::Kubernetes);

impl Platform {
    /// Whether a stack keeps its data directory. In Kubernetes a stack may continue on another
    /// disk, with only its record.
    pub fn has_lasting_disk(self) -> bool {
        self == Self::Host
    }

    /// Whether people approve by setting the field `approve`, and not by a command.
    pub fn approves_in_spec(self) -> bool {
        self == Self::Kubernetes
    }

    /// Fails if a field is set that this platform does not support.
    fn allows(self, parent: &str, choices: &[Choice]) -> Checked {
        let problem = match self {
            Self::Host => "is only for a Stack in Kubernetes",
            Self::Kubernetes => "names a file of the daemon's, which a Stack in Kubernetes may not",
        };
        choices.iter().try_for_each(|(name, given, only)| {
            let field = format!("{parent}.{name}");
            require(
                !given || only.is_none_or(|only| only == self),
                field.trim_matches('.'),
                problem,
            )
        })
    }

    /// Fails unless exactly one of the fields is set, and this platform supports it.
    fn one_of(self, field: &str, choices: &[Choice]) -> Checked {
        let names: Vec<_> = choices.iter().map(|choice| choice.0).collect();
        let given = choices.iter().filter(|choice| choice.1).count();
        require(given == 1, field, &format!("needs exactly one of {}", names.join(", ")))?;
        self.allows(field, choices)
    }
}

/// Validates a stack name from the command line or `undrift.yaml`. A slash is refused because it
/// would be read as ending a namespace.
pub fn validate_name(name: &str) -> Checked {
    let fits = !matches!(name, "" | "." | "..") && name.len() <= 253;
    let problem = format!("{name:?} must be 1 to 253 bytes, without slashes or control characters");
    require(fits && !name.contains(|c: char| c == '/' || c.is_control()), "name", &problem)
}

/// Converts a label's name to one that Prometheus accepts.
pub fn metric_label(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

impl StackSpec {
    pub fn validate(&self, platform: Platform) -> Checked {
        self.validate_source(platform)?;
        self.validate_references(platform)?;
        self.validate_names()?;
        if let Some(unmanaged) = &self.unmanaged {
            unmanaged.validate()?;
        }
        self.validate_previews(platform)?;
        platform.allows("", &[("destroyOnDelete", self.destroy_on_delete, KUBERNETES)])?;
        require(self.parallelism > 0, "parallelism", "must be at least 1")?;
        require(self.approvals.count > 0, "approvals.count", "must be at least 1")?;
        for (index, rule) in self.rules.iter().enumerate() {
            rule.validate(&rule_name(index))?;
        }
        for (index, ignore) in self.ignore_drift.iter().enumerate() {
            let field = format!("ignoreDrift[{index}].attributes");
            require(!ignore.attributes.is_empty(), &field, "needs at least one attribute")?;
        }
        self.windows.iter().enumerate().try_for_each(|(index, window)| {
            window.check().map_err(|error| SpecError {
                field: format!("windows[{index}]"),
                problem: error.to_string(),
            })
        })
    }

    fn validate_source(&self, platform: Platform) -> Checked {
        let source = &self.source;
        let choices = [
            ("path", source.path.is_some(), HOST),
            ("git", source.git.is_some(), None),
            ("inline", source.inline.is_some(), None),
            ("configMap", source.config_map.is_some(), KUBERNETES),
            ("oci", source.oci.is_some(), None),
            ("flux", source.flux.is_some(), KUBERNETES),
        ];
        platform.one_of("source", &choices)?;
        for name in source.inline.iter().flat_map(|files| files.keys()) {
            let problem = format!("{name:?} must be a relative path without \"..\"");
            require(!name.is_empty() && stays_inside(name.as_ref()), "source.inline", &problem)?;
        }
        let is_inside = source.flux.iter().flat_map(|flux| &flux.path).all(|it| stays_inside(it));
        require(is_inside, "source.flux.path", "must be a relative path without \"..\"")?;
        source.oci.iter().try_for_each(|oci| oci.validate(platform))?;
        source.git.iter().try_for_each(|git| git.validate(platform))
    }

    fn validate_references(&self, platform: Platform) -> Checked {
        for (index, from) in self.vars_from.iter().enumerate() {
            let choices = [
                ("secretRef", from.secret_ref.is_some(), KUBERNETES),
                ("configMapRef", from.config_map_ref.is_some(), KUBERNETES),
                ("stack", from.stack.is_some(), None),
            ];
            platform.one_of(&format!("varsFrom[{index}]"), &choices)?;
        }
        for (index, from) in self.env_from.iter().enumerate() {
            let choices = [
                ("secretRef", from.secret_ref.is_some(), KUBERNETES),
                ("configMapRef", from.config_map_ref.is_some(), KUBERNETES),
                ("file", from.file.is_some(), HOST),
            ];
            platform.one_of(&format!("envFrom[{index}]"), &choices)?;
        }
        if let Some(to) = &self.outputs_to {
            let choices =
                [("secret", to.secret.is_some(), KUBERNETES), ("file", to.file.is_some(), HOST)];
            platform.one_of("outputsTo", &choices)?;
        }
        let inside = platform == Platform::Host || self.var_files.iter().all(|f| f.is_relative());
        require(inside, "varFiles", "must be files of the stack's source")
    }

    fn validate_previews(&self, platform: Platform) -> Checked {
        let previews = &self.previews;
        for (index, from) in previews.env_from.iter().enumerate() {
            let choices = [
                ("secretRef", from.secret_ref.is_some(), KUBERNETES),
                ("configMapRef", from.config_map_ref.is_some(), KUBERNETES),
                ("file", from.file.is_some(), HOST),
            ];
            platform.one_of(&format!("previews.envFrom[{index}]"), &choices)?;
        }
        for (name, value) in &previews.env {
            let fits = !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0');
            require(fits, "previews.env", &format!("{name:?} cannot be an environment variable"))?;
        }
        // Shared defaults may give `previews` to a stack that has no repository.
        if !previews.approve_on_merge || self.source.git.is_none() {
            return Ok(());
        }
        require(previews.enabled, "previews.approveOnMerge", "needs previews.enabled")?;
        require(self.source.forge().is_some(), "previews.approveOnMerge", "needs source.git.forge")
    }

    fn validate_names(&self) -> Checked {
        for name in self.dependencies() {
            let problem = format!("{name:?} must be the bare name of a stack beside this one");
            require(validate_name(name).is_ok(), "dependsOn", &problem)?;
        }
        for (name, value) in &self.env {
            let fits = !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0');
            require(fits, "env", &format!("{name:?} cannot be an environment variable"))?;
        }
        let mut taken = BTreeSet::from(["stack".to_owned(), "mode".to_owned()]);
        self.labels.keys().try_for_each(|name| {
            let fits = name.starts_with(|c: char| c.is_ascii_alphabetic());
            require(fits, "labels", &format!("{name:?} must start with a letter"))?;
            let problem = format!("{name:?} would repeat a label of undrift_stack_info");
            require(taken.insert(metric_label(name)), "labels", &problem)
        })
    }
}

impl Rule {
    fn validate(&self, name: &str) -> Checked {
        let problem = "is empty; leave it out to match all";
        let has_actions = self.actions.as_ref().is_none_or(|actions| !actions.is_empty());
        require(has_actions, &format!("{name}.actions"), problem)?;
        let has_attributes = self.attributes.as_ref().is_none_or(|paths| !paths.is_empty());
        require(has_attributes, &format!("{name}.attributes"), problem)?;
        match self.when.as_deref().map(Condition::parse) {
            Some(Err(error)) => {
                Err(SpecError { field: format!("{name}.when"), problem: error.to_string() })
            }
            _ => Ok(()),
        }
    }
}

impl GitSource {
    fn validate(&self, platform: Platform) -> Checked {
        require(!self.url.is_empty(), "source.git.url", "is empty")?;
        let inside = self.path.as_deref().is_none_or(stays_inside);
        require(inside, "source.git.path", "must be a relative path without \"..\"")?;
        let choices = [
            ("secretRef", self.secret_ref.is_some(), KUBERNETES),
            ("tokenFile", self.token_file.is_some(), HOST),
            ("sshKeyFile", self.ssh_key_file.is_some(), HOST),
            ("knownHostsFile", self.known_hosts_file.is_some(), HOST),
        ];
        platform.allows("source.git", &choices)?;
        self.forge.iter().try_for_each(|forge| forge.validate(self, platform))
    }
}

impl OciSource {
    fn validate(&self, platform: Platform) -> Checked {
        require(!self.url.is_empty(), "source.oci.url", "is empty")?;
        let has_both = self.tag.is_some() && self.digest.is_some();
        require(!has_both, "source.oci", "may have a tag or a digest, but not both")?;
        let inside = self.path.as_deref().is_none_or(stays_inside);
        require(inside, "source.oci.path", "must be a relative path without \"..\"")?;
        let choices = [
            ("secretRef", self.secret_ref.is_some(), KUBERNETES),
            ("credentialsFile", self.credentials_file.is_some(), HOST),
        ];
        platform.allows("source.oci", &choices)
    }
}

impl ForgeSpec {
    fn validate(&self, git: &GitSource, platform: Platform) -> Checked {
        const FIELD: &str = "source.git.forge";
        let has_key_file = self.app.as_ref().is_some_and(|app| app.private_key_file.is_some());
        let choices = [
            ("secretRef", self.secret_ref.is_some(), KUBERNETES),
            ("tokenFile", self.token_file.is_some(), HOST),
            ("app.privateKeyFile", has_key_file, HOST),
        ];
        platform.allows(FIELD, &choices)?;
        if let Err(ForgeError::Settings(problem)) = self.address(&git.url) {
            return Err(SpecError { field: FIELD.into(), problem });
        }
        let Some(app) = &self.app else {
            let has_file = self.token_file.is_some() || git.token_file.is_some();
            let has_secret = self.secret_ref.is_some() || git.secret_ref.is_some();
            return require(has_file || has_secret, FIELD, "needs tokenFile, secretRef or app");
        };
        require(self.kind == ForgeKind::Github, FIELD, "app is only for the kind github")?;
        require(self.token_file.is_none(), FIELD, "may have tokenFile or app, but not both")?;
        require(app.id.as_ref().is_some_and(|id| !id.is_empty()), FIELD, "app needs its id")?;
        let has_key = has_key_file || self.secret_ref.is_some();
        require(has_key, FIELD, "app needs privateKeyFile or, in Kubernetes, secretRef")
    }
}

impl Unmanaged {
    fn validate(&self) -> Result<(), SpecError> {
        let refuse = |problem: String| Err(SpecError { field: "unmanaged.types".into(), problem });
        if self.types.is_empty() || self.types.len() > UNMANAGED_TYPES {
            return refuse(format!("needs 1 to {UNMANAGED_TYPES} resource types"));
        }
        match self.distinct_types().iter().find(|name| !is_identifier(name)) {
            Some(name) => refuse(format!("{name:?} is not a resource type such as aws_s3_bucket")),
            None => Ok(()),
        }
    }
}

fn stays_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

#[cfg(test)]
mod tests {
    use super::Platform::{Host, Kubernetes};
    use super::*;

    fn problem(platform: Platform, fields: &str) -> String {
        let source =
            if fields.starts_with("source") { "" } else { "source: {inline: {a.tf: ''}}\n" };
        match serde_yaml::from_str::<StackSpec>(&format!("{source}{fields}")) {
            Ok(spec) => spec.validate(platform).err().map(|e| e.to_string()).unwrap_or_default(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_bad_spec_is_refused_with_the_name_of_the_field() {
        for (platform, fields, expected) in [
            (Host, "source: {}", "source: needs exactly one of"),
            (Host, "source: {path: a, inline: {}}", "source: needs exactly one of"),
            (Host, "source: {configMap: {name: a}}", "source.configMap: is only for"),
            (Host, "source: {inline: {../a.tf: ''}}", "source.inline"),
            (Host, "source: {git: {url: u, path: /etc}}", "source.git.path"),
            (Host, "intervall: 1m", "unknown field `intervall`"),
            (Host, "interval: 0s", "between 10ms and a year"),
            (Host, "mode: fast", "unknown variant `fast`"),
            (Host, "parallelism: 0", "parallelism"),
            (Host, "destroyOnDelete: true", "destroyOnDelete: is only for"),
            (Host, "rules: [{match: a}]", "missing field `then`"),
            (Host, "rules: [{attributes: [], then: deny}]", "rules[0].attributes: is empty"),
            (Host, "rules: [{when: 'a ==', then: deny}]", "rules[0].when: "),
            (Host, "approvals: {count: 0}", "approvals.count"),
            (Host, "approvals: {expires: 1h}", "unknown field `expires`"),
            (Host, "labels: {stack: a}", "would repeat"),
            (Host, "windows: [{cron: often, duration: 1h}]", "windows[0]"),
            (Host, "windows: [{cron: '0 9 * * *', duration: 1h, timeZone: Mars}]", "Mars"),
            (Kubernetes, "source: {path: a}", "source.path: names a file"),
            (Kubernetes, "envFrom: [{file: a}]", "envFrom[0].file"),
            (Kubernetes, "outputsTo: {file: a}", "outputsTo.file"),
            (Kubernetes, "dependsOn: [other/a]", "dependsOn"),
        ] {
            let found = problem(platform, fields);
            assert!(found.contains(expected), "{fields}: {found}");
        }
        assert_eq!(problem(Host, "env: {RETRIES: 3}\nvars: {a: [1, {b: 2.5}]}"), "");
    }

    #[test]
    fn a_forge_or_previews_that_cannot_work_are_refused() {
        let token = "{kind: gitea, tokenFile: t}";
        for (platform, forge, previews, expected) in [
            (Host, token, "{enabled: true, approveOnMerge: true, env: {N: 1}}", "ok"),
            (Host, "{kind: github, app: {id: 7, privateKeyFile: k}}", "{}", "ok"),
            (Kubernetes, "{kind: github, app: {id: 7}, secretRef: {name: s}}", "{}", "ok"),
            (Host, "{kind: gitea}", "{}", "needs tokenFile"),
            (Host, "{kind: gitea, tokenFile: t, apiUrl: 'ftp://x'}", "{}", "apiUrl must be"),
            (Host, "{kind: gitlab, app: {id: 7, privateKeyFile: k}}", "{}", "only for the kind"),
            (Host, "{kind: github, app: {privateKeyFile: k}}", "{}", "needs its id"),
            (Host, "{kind: github, app: {id: 7}}", "{}", "needs privateKeyFile"),
            (Host, token, "{approveOnMerge: true}", "needs previews.enabled"),
            (Host, "null", "{enabled: true, approveOnMerge: true}", "needs source.git.forge"),
            (Host, token, "{env: {'A=B': c}}", "previews.env"),
            (Kubernetes, token, "{}", "source.git.forge.tokenFile"),
            (Kubernetes, "null", "{envFrom: [{file: f}]}", "previews.envFrom[0].file"),
        ] {
            let source = format!("{{git: {{url: 'https://git.test/a/b', forge: {forge}}}}}");
            let spec: StackSpec =
                serde_yaml::from_str(&format!("source: {source}\npreviews: {previews}")).unwrap();
            let found = spec.validate(platform).map_or_else(|it| it.to_string(), |()| "ok".into());
            assert!(found.contains(expected) && (found == "ok") == (expected == "ok"), "{found}");
        }
    }
}
