//! The messages between a fleet and its agents, each one line of JSON.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Far more than any message of ours.
const LONGEST_LINE: u64 = 16 << 20;
/// Sets our lines apart from a login banner.
const MARK: &str = "@gpurig ";

/// Jobs have numbers.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    Start { job: u64, word: String, variables: BTreeMap<String, String>, hides_info: bool },
    Tell(u64, Value),
    Stop(u64),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    /// The host's shell waits for the program.
    SendProgram,
    /// The agent is there.
    Beat,
    Of(u64, super::News),
}

pub(super) fn line(message: &impl Serialize) -> String {
    format!("{MARK}{}\n", serde_json::to_string(message).unwrap_or_default())
}

pub(super) fn write(to: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    to.write_all(line(message).as_bytes()).and_then(|()| to.flush())
}

/// The lines of `input`, until it ends or fails.
pub(super) fn lines(input: impl Read) -> impl Iterator<Item = String> {
    let mut input = BufReader::new(input);
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        let length = input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).ok()?;
        (length > 0).then(|| String::from_utf8_lossy(&line).trim_end().into())
    })
}

/// The messages in `input`. They end at one that cannot be read.
pub(super) fn read<T: DeserializeOwned>(input: impl Read) -> impl Iterator<Item = T> {
    let ours = lines(input).filter_map(|line| line.strip_prefix(MARK).map(serde_json::from_str));
    ours.map_while(Result::ok)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_banner_is_passed_over_and_a_broken_message_ends_the_rest() {
        let text = format!("Welcome\r\n{}@gpurig [\n{}", line(&"a\nb"), line(&"c"));
        assert_eq!(Vec::from_iter(read::<String>(text.as_bytes())), ["a\nb"]);
    }

    #[test]
    fn fuzz_replies() {
        let sample = line(&Reply::Beat) + &line(&Reply::Of(1, super::super::News::Logged("x".into())));
        gpurig_fuzz::text(&[&sample], |text| read::<Reply>(text.as_bytes()).count() > 0);
    }
}
