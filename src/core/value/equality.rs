//! The language's `==`, whose answer may be unknown.

use super::{Kind, Type, Value};

impl Value {
    /// A bool, perhaps unknown, with the marks of both values.
    pub fn equals(&self, other: &Value) -> Value {
        // A comparison with null tells nothing of what is inside.
        let marks = if self.is_null() == other.is_null() {
            self.marks_deep() | other.marks_deep()
        } else {
            self.marks | other.marks
        };
        Value::maybe(self.is_equal(other)).marked(marks)
    }

    /// A bool, or an unknown one that is not null.
    pub fn maybe(answer: Option<bool>) -> Value {
        answer.map_or_else(|| Value::unknown(Type::Bool).refined_not_null(), Value::from)
    }

    /// [`Value::equals`] without the marks: `None` if it cannot be told yet.
    pub fn is_equal(&self, other: &Value) -> Option<bool> {
        match (&self.kind, &other.kind) {
            (Kind::Unknown(..), Kind::Unknown(..)) => None,
            (Kind::Unknown(..), _) => other.is_equal(self),
            (_, Kind::Unknown(ty, _)) => {
                let possible =
                    (self.is_null() || self.ty().conforms_to(ty)) && other.range().admits(self);
                if possible { None } else { Some(false) }
            }
            (Kind::Null(_), _) | (_, Kind::Null(_)) => Some(self.is_null() && other.is_null()),
            (Kind::Bool(_) | Kind::Number(_) | Kind::String(_), _) => Some(self.kind == other.kind),
            _ if self.has_unknown_type() || other.has_unknown_type() => {
                let (a, b) = (self.ty(), other.ty());
                if a.conforms_to(&b) || b.conforms_to(&a) { None } else { Some(false) }
            }
            _ if std::mem::discriminant(&self.kind) != std::mem::discriminant(&other.kind) => {
                Some(false)
            }
            _ if !self.has_type(&other.ty()) => Some(false),
            _ => self.has_equal_parts(other),
        }
    }

    fn has_unknown_type(&self) -> bool {
        !self.is_wholly_known()
            && self.any(&mut |part| matches!(&part.kind, Kind::Unknown(ty, _) if ty.has_dynamic()))
    }

    fn has_equal_parts(&self, other: &Value) -> Option<bool> {
        if let Kind::Set(..) = self.kind {
            // Elements that are only partly unknown might match too.
            let identities = |set: &Value| -> Option<std::collections::HashSet<String>> {
                set.parts().map(Value::identity).collect()
            };
            return Some(identities(self)? == identities(other)?);
        }
        let same_shape = match (self.entries(), other.entries()) {
            (Some(a), Some(b)) => a.keys().eq(b.keys()),
            _ => self.known_length() == other.known_length(),
        };
        if !same_shape {
            return Some(false);
        }
        let mut answers = self.parts().zip(other.parts()).map(|(a, b)| a.is_equal(b));
        answers.find(|answer| *answer != Some(true)).unwrap_or(Some(true))
    }
}
