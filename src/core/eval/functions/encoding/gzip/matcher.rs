//! Finds repeats, by the hash chains and lazy matching of RFC 1951, section 4.

use super::block::Token;

const WINDOW: usize = 1 << 15;
const HASH_BITS: u32 = 17;
const HASH_FACTOR: u32 = 0x1e35_a7bd;
const SHORTEST: usize = 4;
const LONGEST: usize = 258;
/// The farthest that a match of the shortest length may reach.
const NEAR: usize = 4096;
/// A match this long is taken without looking one byte further on.
const EAGER: usize = 16;
/// A match this long ends the search.
const AMPLE: usize = 128;
const CANDIDATES: usize = 128;

pub struct Matcher<'a> {
    data: &'a [u8],
    /// The next position to search from.
    position: usize,
    /// The best token for the position before, kept back in case this one starts a longer match.
    held: Option<Token>,
    /// Go reads through a buffer of two windows, and cannot see what has left it. This is its start.
    buffer: usize,
    /// The last position with each hash.
    latest: Vec<Option<usize>>,
    /// For each position in the window, the one before it with the same hash.
    earlier: Vec<Option<usize>>,
}

impl<'a> Matcher<'a> {
    pub fn new(data: &'a [u8]) -> Self {
        let (latest, earlier) = (vec![None; 1 << HASH_BITS], vec![None; WINDOW]);
        Self { data, position: 0, held: None, buffer: 0, latest, earlier }
    }

    pub fn remembers(&self, position: usize) -> bool {
        position >= self.buffer
    }

    fn slide(&mut self) {
        let end = self.buffer + 2 * WINDOW;
        if end < self.data.len() && self.position + SHORTEST + LONGEST > end {
            self.buffer += WINDOW;
        }
    }

    /// Enters a position in its chain, and returns the one before it there.
    fn index(&mut self, position: usize) -> Option<usize> {
        let word = u32::from_be_bytes(*self.data.get(position..)?.first_chunk()?);
        let hash = word.wrapping_mul(HASH_FACTOR) >> (32 - HASH_BITS);
        let before = self.latest[hash as usize].replace(position);
        self.earlier[position % WINDOW] = before;
        before
    }

    /// The nearest of the longest matches in the chain that starts at `first`.
    fn search(&self, first: Option<usize>) -> Option<Token> {
        let here = self.position;
        let ahead = &self.data[here..self.data.len().min(here + LONGEST)];
        let oldest = here.saturating_sub(WINDOW).max(self.buffer);
        let before = |&at: &usize| self.earlier[at % WINDOW].filter(|_| at > oldest);
        let chain = std::iter::successors(first, before).take_while(|&at| at >= oldest);
        let (mut best, mut best_length) = (None, SHORTEST - 1);
        for at in chain.take(CANDIDATES) {
            let length = ahead.iter().zip(&self.data[at..]).take_while(|(a, b)| a == b).count();
            let distance = here - at;
            if length > best_length && (length > SHORTEST || distance <= NEAR) {
                (best, best_length) = (Some(Token::Match { length, distance }), length);
                if length >= AMPLE.min(ahead.len()) {
                    break;
                }
            }
        }
        best
    }
}

impl Iterator for Matcher<'_> {
    type Item = Token;

    fn next(&mut self) -> Option<Token> {
        loop {
            self.slide();
            let Some(&byte) = self.data.get(self.position) else { return self.held.take() };
            let chain = self.index(self.position);
            let held_length = self.held.as_ref().map_or(0, Token::length);
            let found = if held_length < EAGER { self.search(chain) } else { None };
            let token = found.unwrap_or(Token::Literal(byte));
            if held_length >= SHORTEST && token.length() <= held_length {
                let end = self.position - 1 + held_length;
                for inside in self.position + 1..end {
                    self.index(inside);
                }
                self.position = end;
                return self.held.take();
            }
            self.position += 1;
            if self.held.replace(token).is_some() {
                return Some(Token::Literal(self.data[self.position - 2]));
            }
        }
    }
}
