//! Folders whose place must not matter to a key, and the names that stand for them.

use std::path::{Path, PathBuf};

#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Roots {
    /// A placeholder and its folder, the longest folder first.
    places: Vec<(String, String)>,
}

impl Roots {
    /// Where two names share a folder, the first is used.
    pub(crate) fn with(mut self, name: &str, dir: &Path) -> Self {
        let real = dir.canonicalize().unwrap_or_else(|_| dir.to_owned());
        // GCC reports some headers by their real path.
        for (placeholder, dir) in [(format!("<{name}>"), dir), (format!("<real {name}>"), &real)] {
            self.places.push((placeholder, dir.to_string_lossy().into_owned()));
        }
        self.places.sort_by_key(|(_, dir)| std::cmp::Reverse(dir.len()));
        self
    }

    /// `text` with each folder replaced by its placeholder.
    pub(crate) fn hide(&self, text: &str) -> String {
        let is_name_char = |c: char| c.is_alphanumeric() || "._-+".contains(c);
        self.places.iter().fold(text.to_owned(), |text, (placeholder, dir)| {
            let mut pieces = text.split(dir.as_str());
            let first = pieces.next().unwrap_or_default().to_owned();
            pieces.fold(first, |done, rest| {
                done + if rest.starts_with(is_name_char) { dir } else { placeholder } + rest
            })
        })
    }

    /// Undoes [`hide`](Self::hide).
    pub(crate) fn reveal(&self, text: &str) -> String {
        self.places.iter().fold(text.to_owned(), |text, (placeholder, dir)| text.replace(placeholder, dir))
    }

    /// `path` in a form that [`locate`](Self::locate) finds again under other roots.
    pub(super) fn portable(&self, path: &Path) -> String {
        let text = path.to_string_lossy();
        let under = |(placeholder, dir): &(String, String)| {
            text.strip_prefix(dir.as_str())
                .filter(|rest| rest.starts_with('/'))
                .map(|rest| format!("{placeholder}{rest}"))
        };
        self.places.iter().find_map(under).unwrap_or_else(|| text.to_string())
    }

    pub(super) fn locate(&self, portable: &str) -> PathBuf {
        let under = |(placeholder, dir): &(String, String)| {
            Some(format!("{dir}{}", portable.strip_prefix(placeholder.as_str())?))
        };
        self.places.iter().find_map(under).unwrap_or_else(|| portable.into()).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_whole_folder_is_replaced() {
        let roots = Roots::default().with("work", Path::new("/w")).with("source", Path::new("/w/src"));
        assert_eq!(roots.hide("-I/w/src/a -I/w/src2 /w /work"), "-I<source>/a -I<work>/src2 <work> /work");
        let moved = Roots::default().with("source", Path::new("/elsewhere"));
        assert_eq!(moved.locate(&roots.portable(Path::new("/w/src/a.h"))), Path::new("/elsewhere/a.h"));
        assert_eq!(moved.locate(&roots.portable(Path::new("/work/a.h"))), Path::new("/work/a.h"));
    }
}
