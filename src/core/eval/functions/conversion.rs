//! `tostring`, `tolist` and their kin.

use super::spec::{Call, CallError, Function, Outcome, any};
use crate::value::Type;
use crate::value::convert::{convert, convertible};

pub fn functions() -> Vec<Function> {
    vec![
        converter("tobool", |call| target(call, Type::Bool)),
        converter("tonumber", |call| target(call, Type::Number)),
        converter("tostring", |call| target(call, Type::String)),
        converter("tolist", |call| target(call, Type::list(Type::Dynamic))),
        converter("toset", |call| target(call, Type::set(Type::Dynamic))),
        converter("tomap", |call| target(call, Type::map(Type::Dynamic))),
    ]
}

fn converter(name: &'static str, returns: fn(&Call) -> Outcome<Type>) -> Function {
    let value = any("value").allow_null().allow_dynamic().allow_marked();
    Function::typed(name, [value], returns, |call| {
        convert(call.arg(0)?, call.returns).map_err(|error| CallError::at(0, error))
    })
    .nullable()
}

fn target(call: &Call, to: Type) -> Outcome<Type> {
    let value = call.arg(0)?;
    if !value.is_known() && !convertible(&value.ty(), &to) {
        return Err(CallError::at(0, format!("expected {to}, found {}", value.ty())));
    }
    Ok(to)
}
