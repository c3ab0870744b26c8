//! `-generate-config-out`: resource blocks for the objects that `import` blocks name.

use super::imports::import_name;
use super::refresh::Handle;
use super::{PlanOptions, Planner, Purpose};
use crate::address::{InstanceKey, Mode, ModuleInstance, ResourceAddress};
use crate::config::Import;
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::engine::{Control, Engine};
use crate::provider::{Attribute, Block, Nesting, expression_text};
use crate::state::State;
use crate::value::{Type, Value};

impl Engine {
    /// The text of a block for each `import` block that lacks one. Empty if none does.
    pub async fn generate_config(
        &self,
        state: &State,
        options: &PlanOptions,
        control: &Control,
    ) -> Result<String, Diagnostics> {
        self.validate(control).await.or(())?;
        let options = PlanOptions { skip_refresh: true, ..options.clone() };
        let planner = Planner::new(self, state, &options, control, Purpose::Plan).await?;
        let mut text = String::new();
        let generate = async {
            if planner.evaluate_all().await {
                for import in planner.undeclared_imports()? {
                    text += &planner.generate_block(import).await?;
                }
            }
            Ok(())
        };
        planner.run.succeeded(planner.run.supervise(generate).await);
        planner.run.take_diagnostics().or(text)
    }
}

impl Planner<'_> {
    async fn generate_block(&self, import: &Import) -> Result<String, Diagnostics> {
        let (target, root) = (&import.resource, ModuleInstance::root());
        let (provider, key) =
            self.run.engine.config.resolve_provider(&target.module, &import.provider_ref())?;
        let is_repeated = import.for_each.is_some() || import.keys.iter().any(Option::is_some);
        if !target.module.is_root() || is_repeated || key.is_some() {
            let rule = "That is done only in the root module, and without keys or for_each.";
            let error = Diagnostic::error(format!("cannot generate a block for {target}"));
            return Err(error.at(&import.span).with_detail(rule).into());
        }
        let resource = target.resource.clone();
        let schema = self.run.schema(&provider.provider).await?;
        let schema = schema.resource(Mode::Managed, &resource.type_name);
        let schema = schema.map_err(|error| error.at(&import.span))?;
        let name = import_name(import, &schema, &self.run.place(&root))?;
        let mut text = format!("\nresource \"{}\" \"{}\" {{\n", resource.type_name, resource.name);
        let address = ResourceAddress { module: root, resource };
        let address = address.instance(InstanceKey::None).current();
        let handle =
            Handle { address: &address, provider, schema: &schema, form: None, meta: None };
        let object = self.find_object(&handle, &name).await?.value;
        text.extend(import.provider.iter().map(|provider| format!("  provider = {provider}\n")));
        let object = schema.block.mark_sensitive(&schema.block.without_read_only(&object));
        write_body(&mut text, &schema.block, &object, 1);
        Ok(text + "}\n")
    }
}

fn write_body(text: &mut String, block: &Block, object: &Value, depth: usize) {
    let indent = "  ".repeat(depth);
    let mut arguments = Vec::new();
    for (name, attribute) in &block.attributes {
        // The old SDK calls every resource's `id` optional, and then refuses it.
        let is_own_id = depth == 1 && &**name == "id" && attribute.computed;
        let written = object.get(name).and_then(|value| argument_text(attribute, value));
        arguments.extend(written.filter(|_| !is_own_id).map(|written| (name, written)));
    }
    // As `fmt` does, align each run of arguments that take one line.
    for run in arguments.chunk_by(|(_, a), (_, b)| !a.contains('\n') && !b.contains('\n')) {
        let width = run.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
        for (name, written) in run {
            let written = written.replace('\n', &format!("\n{indent}"));
            *text += &format!("{indent}{name:width$} = {written}\n");
        }
    }
    for (name, nested) in &block.blocks {
        let Some(all) = object.get(name).filter(|all| !all.is_null()) else { continue };
        let bodies: Vec<(String, &Value)> = match (nested.nesting, all.entries()) {
            (Nesting::Single | Nesting::Group, _) => vec![(String::new(), all)],
            (Nesting::Map, Some(entries)) => {
                let label = |key| format!(" {}", expression_text(&Value::string(key)));
                entries.iter().map(|(key, body)| (label(key), body)).collect()
            }
            _ => all.parts().map(|body| (String::new(), body)).collect(),
        };
        for (label, body) in bodies {
            *text += &format!("{indent}{name}{label} {{\n");
            write_body(text, &nested.block, body, depth + 1);
            *text += &format!("{indent}}}\n");
        }
    }
}

/// None for an attribute that is better left out.
fn argument_text(attribute: &Attribute, value: &Value) -> Option<String> {
    if attribute.deprecated || (attribute.computed && value.is_null()) {
        return None;
    }
    if value.marks_deep().any() {
        return Some("null # sensitive".to_owned());
    }
    // The old SDK reads a string that was never set as an empty one.
    if attribute.optional && attribute.ty == Type::String && value.as_str() == Some("") {
        return (!attribute.computed).then(|| "null".to_owned());
    }
    Some(expression_text(value))
}
