//! A gzip encoder (RFC 1951 and 1952) that gives the very bytes that OpenTofu's does.
//!
//! Any library would give a valid stream, but a different one, and `base64gzip` commonly feeds a
//! server's user data, where a difference replaces the server. Every choice that the format leaves
//! open is therefore made here as Go 1.26 makes it at its default level.

mod block;
mod huffman;
mod matcher;

use block::{Bits, Token};
use matcher::Matcher;

const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const BLOCK_TOKENS: usize = 1 << 14;

pub fn compress(data: &[u8]) -> Vec<u8> {
    let mut out = Bits::after(&HEADER);
    let mut matcher = Matcher::new(data);
    let mut start = 0;
    while start < data.len() {
        let tokens: Vec<Token> = matcher.by_ref().take(BLOCK_TOKENS).collect();
        let end = start + tokens.iter().map(Token::length).sum::<usize>();
        out.block(&tokens, matcher.remembers(start).then(|| &data[start..end]));
        start = end;
    }
    // OpenTofu flushes the stream and then closes it, and each leaves an empty block.
    out.stored(&[], false);
    out.stored(&[], true);
    let mut checksum = flate2::Crc::new();
    checksum.update(data);
    [out.into_bytes().as_slice(), &checksum.sum().to_le_bytes(), &checksum.amount().to_le_bytes()]
        .concat()
}
