//! Bytes to text, in the encodings that editors save.

use std::io;
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};

use crate::diagnostic::{Diagnostic, SourceFile};

/// Turns a file's bytes into text, or says why they are none.
pub fn decode_text(name: &str, bytes: Vec<u8>) -> Result<Arc<SourceFile>, Diagnostic> {
    match decode(bytes) {
        Ok(text) => Ok(SourceFile::new(name, text)),
        Err(problem) => Err(Diagnostic::error(format!("{name} {problem}"))),
    }
}

/// The same for a file of settings or secrets, whose lines then end in `\n` whatever they ended in.
pub fn decode_lines(bytes: Vec<u8>) -> io::Result<String> {
    match decode(bytes) {
        Ok(text) => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
        Err(problem) => Err(io::Error::other(format!("it {problem}"))),
    }
}

/// The error ends a sentence about the file.
fn decode(bytes: Vec<u8>) -> Result<String, String> {
    if is_wide_without_usable_mark(&bytes) {
        return Err(why_not_utf8(&bytes));
    }
    let (encoding, mark) = Encoding::for_bom(&bytes).unwrap_or((UTF_8, 0));
    let rest = bytes.get(mark..).unwrap_or_default();
    match encoding.decode_without_bom_handling_and_without_replacement(rest) {
        Some(text) => Ok(text.into_owned()),
        None if encoding == UTF_8 => Err(why_not_utf8(&bytes)),
        None => Err(format!("is marked as {0}, but is not valid {0}", encoding.name())),
    }
}

/// These could be decoded without an error, but as the wrong text.
fn is_wide_without_usable_mark(bytes: &[u8]) -> bool {
    matches!(bytes, [0xff, 0xfe, 0, 0, ..] | [0, 1..=255, ..] | [1..=255, 0, ..])
}

/// Ends a sentence about a file that is not UTF-8, with what to do about it.
pub fn why_not_utf8(bytes: &[u8]) -> String {
    let encoding = match bytes {
        _ if bytes.starts_with(b"\0GITCRYPT\0") => {
            return "is not text: git-crypt has encrypted it; decrypt it, or give its content \
                    in another way"
                .into();
        }
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => "is encoded as UTF-32".into(),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "is encoded as UTF-16".into(),
        [0, 1..=255, 0, 1..=255, ..] | [1..=255, 0, 1..=255, 0, ..] => {
            "seems to be UTF-16 without a byte order mark".into()
        }
        _ if bytes.contains(&0) => return "is not text: it is binary, or encrypted".into(),
        _ => {
            let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            let line = valid.matches('\n').count() + 1;
            format!("is not UTF-8: line {line} seems to be Latin-1 or another 8-bit encoding")
        }
    };
    format!("{encoding}; save it as UTF-8")
}
