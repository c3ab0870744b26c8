//! Keeps the file that `outputsTo` names equal to the state's outputs.

use super::CycleError;
use crate::disk::write_private;
use crate::reconcile::Definition;
use crate::render::outputs_json;
use crate::state::State;
use crate::state::encryption::Form;

pub fn write_to_file(stack: &Definition, state: &State) -> Result<(), CycleError> {
    let Some(path) = stack.spec.outputs_to.as_ref().and_then(|to| to.file.as_ref()) else {
        return Ok(());
    };
    if state.lineage.is_empty() {
        return Ok(());
    }
    let path = stack.base.join(path);
    let text = format!("{:#}\n", outputs_json(&state.outputs));
    let present = std::fs::read(&path).unwrap_or_default();
    if present == text.as_bytes() {
        return Ok(());
    }
    if State::parse(&present).is_ok() || Form::of(&present) == Form::EncryptedState {
        return Err(CycleError::OutputsOverState(path));
    }
    let written = write_private(&path, text.as_bytes());
    written.map_err(|cause| CycleError::File {
        field: "outputsTo: ",
        operation: "write",
        path,
        cause,
    })
}
