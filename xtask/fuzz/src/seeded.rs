//! Random edits, the same in each run.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner};

const AWKWARD: [&str; 20] = [
    "",
    "\n",
    "\r\n",
    " ",
    "\0",
    "é",
    "\u{feff}",
    "\"",
    "'",
    "\\",
    "[",
    "]",
    "{",
    "$",
    "-",
    "0",
    "1e999",
    "4294967295",
    "18446744073709551615",
    "99999999999999999999",
];

pub(crate) fn run(samples: &[&[u8]], parse: impl Fn(&[u8])) {
    let awkward = select(&AWKWARD[..]).prop_map(|text| text.as_bytes().to_vec());
    let edit = (any::<Index>(), 0..8usize, prop_oneof![awkward, prop::collection::vec(any::<u8>(), 1..5)]);
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let outcome = TestRunner::new(config).run(
        &(any::<Index>(), prop::collection::vec(edit, 1..4)),
        |(sample, edits)| {
            let mut input = sample.get(samples).to_vec();
            for (place, length, new) in edits {
                let start = place.index(input.len() + 1);
                input.splice(start..input.len().min(start + length), new);
            }
            parse(&input);
            Ok(())
        },
    );
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}
