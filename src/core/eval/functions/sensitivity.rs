//! Functions that add, remove or report marks.

use super::spec::{Call, Function, Outcome, any};
use crate::value::{Marks, Type, Value};

pub fn functions() -> Vec<Function> {
    let on_anything = |name, body: fn(&Call) -> Outcome| {
        Function::new(name, [any("value").allow_all()], Type::Dynamic, body).nullable()
    };
    vec![
        on_anything("sensitive", |call| Ok(call.arg(0)?.clone().marked(Marks::SENSITIVE))),
        on_anything("nonsensitive", |call| {
            Ok(call.arg(0)?.unmarked().marked(Marks { sensitive: false, ..call.marks() }))
        }),
        on_anything("issensitive", |call| {
            Ok(Value::maybe(call.arg(0)?.is_known().then_some(call.marks().sensitive)))
        }),
        on_anything("ephemeralasnull", |call| Ok(ephemeral_as_null(call.arg(0)?))),
    ]
}

fn ephemeral_as_null(value: &Value) -> Value {
    let marks = Marks { ephemeral: false, ..value.marks() };
    match (value.is_known(), value.marks().ephemeral) {
        (false, _) => Value::unknown(value.ty()).marked(marks),
        (true, true) => Value::null(value.ty()).marked(marks),
        (true, false) => value.map_parts(|_, part| ephemeral_as_null(part)),
    }
}
