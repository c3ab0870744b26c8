//! The objects of one type that a provider finds, whether or not anyone manages them.

use super::Remark;
use crate::value::Value;

#[derive(Default)]
pub struct Listing {
    pub objects: Vec<Listed>,
    /// If one is an error, objects may be missing.
    pub remarks: Vec<Remark>,
    /// There are more objects than were asked for.
    pub is_cut: bool,
}

pub struct Listed {
    /// For people. It need not be unique, and may be empty.
    pub name: String,
    pub identity: Value,
}
