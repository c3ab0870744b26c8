//! Values as MessagePack, in the form that providers use. Unknowns and their refinements survive.

mod read;
mod write;

pub use read::decode;
pub use write::encode;

/// The extension type of an unknown with refinements. It holds a map with the keys below.
const REFINED: i8 = 12;
const IS_NULL: u8 = 1;
const PREFIX: u8 = 2;
const LOWER: u8 = 3;
const UPPER: u8 = 4;
const MIN_LENGTH: u8 = 5;
const MAX_LENGTH: u8 = 6;
