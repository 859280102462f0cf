//! What a buffer is to hold. patterns.cu computes it, and has the same numbers.

use serde::{Deserialize, Serialize};

/// The type of a buffer's elements, numbered as in NCCL.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "they are the usual types")]
pub enum Element {
    Int8,
    Uint8,
    Int32,
    Uint32,
    Int64,
    Uint64,
    Half,
    Float,
    Double,
    Bfloat16,
}

impl Element {
    /// The size of one.
    pub fn bytes(self) -> u64 {
        [1, 1, 4, 4, 8, 8, 2, 4, 8, 2][self as usize]
    }
}

/// How the ranks' values are combined, numbered as in NCCL.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "they are the usual operations")]
pub enum Reduction {
    Sum,
    Product,
    Max,
    Min,
}

/// A sequence of pseudo-random elements.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Pattern {
    seed: u64,
    first: u64,
    flip: u64,
    kind: u32,
    element: u32,
    pub(super) width: u32,
    reduction: u32,
    rank: u32,
    ranks: u32,
}

impl Pattern {
    fn new(kind: u32, element: Element, seed: u64) -> Self {
        let (element, width) = (element as u32, element.bytes() as u32);
        Self { seed, first: 0, flip: 0, kind, element, width, reduction: 0, rank: 0, ranks: 1 }
    }

    /// Any bits, which need be no numbers.
    pub fn bits(element: Element, seed: u64) -> Self {
        Self::new(0, element, seed)
    }

    /// 1 and -1 for an eighth of the elements each, and otherwise 0. It is for floats.
    pub fn signs(element: Element, seed: u64) -> Self {
        Self::new(1, element, seed)
    }

    /// Floats from -1 to 1.
    pub fn fractions(element: Element, seed: u64) -> Self {
        Self::new(2, element, seed)
    }

    /// What `rank` of `ranks` gives to a reduction.
    pub fn share(element: Element, seed: u64, reduction: Reduction, rank: u32, ranks: u32) -> Self {
        Self { reduction: reduction as u32, rank, ranks, ..Self::new(3, element, seed) }
    }

    /// The exact result of reducing the shares of all `ranks`.
    pub fn total(element: Element, seed: u64, reduction: Reduction, ranks: u32) -> Self {
        Self { reduction: reduction as u32, ranks, ..Self::new(4, element, seed) }
    }

    /// The part that begins at the element `first`.
    #[must_use]
    pub fn from(self, first: u64) -> Self {
        Self { first, ..self }
    }

    /// With every bit flipped, so that it differs everywhere.
    #[must_use]
    pub fn inverted(self) -> Self {
        Self { flip: !self.flip, ..self }
    }
}
