//! Reading text files as people really save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::{ByteSize, Error, IoContext, Result};

/// Such as `1 unit` or `2 units`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Reads a file of at most `limit` bytes as UTF-8, or as UTF-16 where it looks so, without its byte-order mark.
/// Bytes of another encoding become U+FFFD, which leaves ASCII keys and numbers intact.
pub fn read(path: &Path, limit: ByteSize) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(limit.0 + 1).read_to_end(&mut bytes)).cannot("read", path)?;
    if bytes.len() as u64 > limit.0 {
        return Err(Error::input(
            format!("{} is larger than the limit of {limit}", path.display()),
            "check that this is the right file",
        ));
    }
    Ok(decode(&bytes))
}

fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    text.trim_start_matches('\u{feff}').to_owned()
}

static SECRET_PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?i)([?&][\w-]*(?:token|key|sig|signature|password|secret|credential)=)[^&#\s"'`]+"#;
    Regex::new(pattern).expect("the pattern is valid")
});

/// Hides the user name and password of every address in `text`, and parameters such as `?token=`.
pub fn redact(text: &str) -> String {
    if !text.contains("://") {
        return text.into();
    }
    let text = SECRET_PARAMETER.replace_all(text, "$1****");
    let mut parts = text.split("://");
    let mut clean = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let authority = part.split(|c: char| c == '/' || c.is_whitespace()).next().unwrap_or_default();
        match authority.rfind('@') {
            Some(at) => clean.extend(["://****", &part[at..]]),
            None => clean.extend(["://", part]),
        }
    }
    clean
}

/// The last `count` lines of `text` that are not blank.
pub fn tail(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_reads_the_same() {
        let marked = "\u{feff}{\"é\": 1}";
        let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [marked.as_bytes(), &little, &big, &little[2..], &big[2..]] {
            assert_eq!(decode(bytes), "{\"é\": 1}");
        }
    }

    #[test]
    fn an_endless_file_is_refused() {
        let error = read(Path::new("/dev/zero"), ByteSize::mib(1)).unwrap_err();
        assert_eq!(error.to_string(), "/dev/zero is larger than the limit of 1 MiB");
    }

    #[test]
    fn credentials_are_hidden() {
        assert_eq!(redact("https://a/b?v=1&private_token=x#y"), "https://a/b?v=1&private_token=****#y");
        assert_eq!(
            redact("at https://me:p@ss@host/a@b and http://plain/x me@host"),
            "at https://****@host/a@b and http://plain/x me@host"
        );
    }

    #[test]
    fn fuzz_encodings_and_addresses() {
        gpurig_fuzz::bytes(&[&b"\xff\xfea\0"[..], b"https://me:pw@a.test/x?token=1 y"], |bytes| {
            let text = decode(bytes);
            assert!(!text.starts_with('\u{feff}'));
            !redact(&text).is_empty()
        });
    }
}
