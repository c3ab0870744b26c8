//! Rewrites the commands that a message suggests, so that they work for a stack that the daemon
//! runs.
//!
//! The engine and the backends word their hints for someone in the configuration's directory.

use crate::reconcile::Definition;
use crate::stack::Platform;

const FORCE_UNLOCK: &str = "`undrift force-unlock ";

/// Each row has a hint as the engine words it, its form for the daemon's machine, and its form for
/// a Stack in Kubernetes.
const EDITS: [[&str; 3]; 9] = [
    ["`undrift import`", "`undrift import ADDRESS ID STACK`", "`tofu import` on its state"],
    ["`import` what", "`undrift import ADDRESS ID STACK` what", "add `import` blocks for what"],
    [
        "; import it if it does",
        "; import it if it does, with `undrift import ADDRESS ID STACK`",
        "; import it if it does, with an `import` block",
    ],
    ["`undrift state push`", "`undrift state push FILE STACK`", "`tofu state push` on its backend"],
    ["`state push -force`", "`undrift state push -force FILE STACK`", "`tofu state push -force`"],
    ["`undrift state mv`", "`undrift state mv FROM TO STACK`", "`tofu state mv` on its state"],
    ["`undrift state rm`", "`undrift state rm ADDRESS STACK`", "a `removed` block"],
    ["`state rm`", "`undrift state rm ADDRESS STACK`", "a `removed` block"],
    [
        "`undrift init -migrate-state`",
        "`undrift init -migrate-state STACK`",
        "`tofu init -migrate-state` in a checkout that was initialised with the earlier backend",
    ],
];

/// Commands that fix the dependency lock file, which is part of the source.
const IN_SOURCE: [&str; 2] = ["`undrift init`", "`undrift init -upgrade`"];

pub fn for_stack(message: &str, stack: &Definition) -> String {
    let flag = format!("--stack {}", shell_words::quote(&stack.name));
    let mut message = message.to_owned();
    if let Some((start, rest)) = message.split_once(FORCE_UNLOCK)
        && let Some((id, end)) = rest.split_once('`')
    {
        message = format!("{start}{FORCE_UNLOCK}{id} {flag}`{end}");
    }
    for [plain, on_host, in_kubernetes] in EDITS {
        message = match stack.resolved.platform {
            Platform::Host => message.replace(plain, &on_host.replace("STACK", &flag)),
            Platform::Kubernetes => message.replace(plain, in_kubernetes),
        };
    }
    for plain in IN_SOURCE {
        let located = match &stack.spec.source.path {
            Some(path) => {
                let dir = stack.base.join(path).display().to_string();
                plain.replace("undrift", &format!("undrift -chdir={}", shell_words::quote(&dir)))
            }
            None => format!("{plain} in a checkout of the source, and commit the lock file"),
        };
        message = message.replace(plain, &located);
    }
    message
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stack::{Source, StackSpec};

    #[test]
    fn a_hint_names_the_stack_or_what_works_in_kubernetes() {
        let mut stack = Definition::new("my db", StackSpec::new(Source::default()), "/".into());
        let unlock = "use `undrift force-unlock 1`";
        let forget = "with `undrift state rm`.";
        assert_eq!(for_stack(unlock, &stack), "use `undrift force-unlock 1 --stack 'my db'`");
        assert_eq!(for_stack(forget, &stack), "with `undrift state rm ADDRESS --stack 'my db'`.");
        stack.resolved.platform = Platform::Kubernetes;
        assert_eq!(for_stack(unlock, &stack), "use `undrift force-unlock 1 --stack 'my db'`");
        assert_eq!(for_stack(forget, &stack), "with a `removed` block.");
    }
}
