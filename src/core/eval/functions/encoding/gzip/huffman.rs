//! Prefix codes of limited length.

/// For each symbol, the length of its code in bits; zero if it has none.
pub struct Code {
    pub lengths: Vec<u8>,
}

impl Code {
    /// The best code for symbols that occur so often, by the package-merge algorithm.
    pub fn fitted(counts: &[usize], longest: usize) -> Self {
        let mut leaves: Vec<(usize, usize)> =
            counts.iter().copied().zip(0..).filter(|&(count, _)| count > 0).collect();
        leaves.sort_unstable();

        // Each row holds the leaves and the pairs of the row before, by weight. Pairs win ties.
        let mut rows: Vec<Vec<(usize, Option<usize>)>> = Vec::new();
        for _ in 0..longest.min(leaves.len().saturating_sub(1)).max(1) {
            let pairs = rows.last().into_iter().flat_map(|row| row.as_chunks().0);
            let mut row: Vec<_> = pairs.map(|[a, b]| (a.0 + b.0, None)).collect();
            row.extend(leaves.iter().map(|&(count, symbol)| (count, Some(symbol))));
            row.sort_unstable();
            rows.push(row);
        }

        let mut lengths = vec![0; counts.len()];
        let mut wanted = (2 * leaves.len()).saturating_sub(2).max(1);
        for row in rows.iter().rev() {
            for (_, leaf) in row.iter().take(std::mem::take(&mut wanted)) {
                match leaf {
                    Some(symbol) => lengths[*symbol] += 1,
                    None => wanted += 2,
                }
            }
        }
        Self { lengths }
    }

    /// Bits needed for symbols that occur so often.
    pub fn cost(&self, counts: &[usize]) -> usize {
        self.lengths.iter().zip(counts).map(|(&length, count)| usize::from(length) * count).sum()
    }

    /// The lengths up to the last symbol in use.
    pub fn used(&self) -> &[u8] {
        let end = self.lengths.iter().rposition(|&length| length > 0).map_or(0, |last| last + 1);
        &self.lengths[..end]
    }

    /// Each symbol's canonical code, first bit lowest, and its length.
    pub fn words(&self) -> Vec<(usize, u32)> {
        let mut words = vec![(0, 0); self.lengths.len()];
        let mut next: usize = 0;
        for length in 1..16 {
            for (word, _) in words.iter_mut().zip(&self.lengths).filter(|(_, own)| **own == length)
            {
                *word = (next.reverse_bits() >> (usize::BITS - u32::from(length)), length.into());
                next += 1;
            }
            next *= 2;
        }
        words
    }
}
