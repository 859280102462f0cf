//! Files that are named by an address, and the wheels that a folder or a page offers, as for pip's `--find-links`.

use std::fmt;
use std::path::{Path, PathBuf};

use gpurig_host::address::Address;
use gpurig_host::{ByteSize, Context, Error, Result, fs, text};
use html5gum::{Token, Tokenizer};
use url::Url;

use crate::download::{fetch, fetch_checked};
use crate::index::IndexSettings;

const LARGEST_PAGE: ByteSize = ByteSize::mib(64);

/// A file on this machine or on a server. It prints as an [`Address`] does.
#[derive(Clone, PartialEq, Eq)]
pub struct Link(Url);

impl Link {
    /// `location` is an http, https or file address, or else a path.
    pub fn new(location: &str, context: &Context) -> Result<Self> {
        let location = location.trim();
        let url = match location.contains("://") {
            true => Url::parse(location).ok().filter(|url| ["http", "https", "file"].contains(&url.scheme())),
            false => Url::from_file_path(context.env.absolute(location)).ok(),
        };
        url.map(Self).ok_or_else(|| {
            Error::input(
                format!("`{}` is no address", Address::new(location)),
                "give a path, or an https address",
            )
        })
    }

    /// The last part of its path.
    pub fn file_name(&self) -> String {
        let encoded = self.0.path().trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        fs::name(percent_encoding::percent_decode_str(encoded).decode_utf8_lossy().as_ref().as_ref())
    }

    /// Where it is.
    pub fn address(&self) -> Address {
        Address::new(&self.0[..url::Position::AfterQuery])
    }

    /// The `#sha256=` that its address may state.
    pub fn sha256(&self) -> Option<&str> {
        self.0.fragment()?.split('&').find_map(|part| part.strip_prefix("sha256="))
    }

    /// Its path, if it is on this machine.
    pub fn local_path(&self) -> Option<PathBuf> {
        self.0.to_file_path().ok().filter(|_| self.0.scheme() == "file")
    }

    /// What is in this folder, what this page of at most 64 MiB links to, or this wheel itself.
    pub fn entries(&self, context: &Context) -> Result<Vec<Self>> {
        Ok(match self.local_path() {
            _ if self.is_wheel() => vec![self.clone()],
            Some(dir) if dir.is_dir() => {
                fs::list(&dir).iter().filter_map(|path| Url::from_file_path(path).ok()).map(Self).collect()
            }
            Some(page) => self.links_in(&text::read(&page, LARGEST_PAGE)?),
            None => {
                let page = fetch(&self.0, &IndexSettings::read(context.env)?, context.cancel)?;
                self.links_in(&String::from_utf8_lossy(&page[..page.len().min(LARGEST_PAGE.0 as usize)]))
            }
        })
    }

    /// Writes the file in the folder `into`, if it has the hash that its address may state.
    pub fn fetch(&self, into: &Path, context: &Context) -> Result<PathBuf> {
        let (path, index) = (into.join(self.file_name()), IndexSettings::read(context.env)?);
        match (self.sha256(), self.local_path()) {
            (Some(hash), _) => fs::write(&path, fetch_checked(&self.0, hash, &index, context.cancel)?)?,
            (None, Some(original)) => fs::copy(&original, &path)?,
            (None, None) => fs::write(&path, fetch(&self.0, &index, context.cancel)?)?,
        }
        Ok(path)
    }

    /// Whether it is named like one.
    pub fn is_wheel(&self) -> bool {
        self.file_name().ends_with(".whl")
    }

    fn links_in(&self, page: &str) -> Vec<Self> {
        // A server sends the address of a folder on to the same with a slash, and the page's links start there.
        let mut base = self.0.clone();
        if base.scheme() != "file" && !base.path().ends_with('/') && !self.file_name().contains(".htm") {
            base.set_path(&format!("{}/", base.path()));
        }
        let urls = Tokenizer::new(page).filter_map(|Ok(token)| match token {
            Token::StartTag(tag) if *tag.name == b"a" => {
                base.join(str::from_utf8(tag.attributes.get(&b"href"[..])?).ok()?).ok()
            }
            _ => None,
        });
        // A page from elsewhere has no business with this machine's files.
        urls.filter(|url| url.scheme().starts_with("http") || url.scheme() == base.scheme())
            .map(Self)
            .collect()
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.local_path() {
            Some(path) => path.display().fmt(f),
            None => fmt::Display::fmt(&self.address(), f),
        }
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use gpurig_host::{CancelToken, Environment};
    use proptest::prelude::*;

    use super::*;
    use crate::download::sha256;
    use crate::download::tests::serve;

    #[test]
    fn a_page_gives_its_wheels_and_their_hashes_are_checked() {
        let page = format!(
            "<A HREF='a-1%2Bcu13.whl#sha256={}'>a</a><a href=notes.txt><a href=\"file:///b-1.whl\">",
            sha256(b"whole")
        );
        let server = serve(vec![(page.len(), page.into()), (5, b"other".into()), (5, b"whole".into())]);
        let (dir, cancel) = (tempfile::tempdir().unwrap(), CancelToken::default());
        let mut env = Environment::empty("/");
        let context = Context::new(env.set("PIP_CONFIG_FILE", "/dev/null"), &cancel, &drop);
        let wheels = Link::new(server.as_str(), &context).unwrap().entries(&context).unwrap();
        assert_eq!(wheels.iter().map(Link::file_name).collect::<Vec<_>>(), ["a-1+cu13.whl", "notes.txt"]);
        assert!(!wheels[0].to_string().contains("secret"));
        assert!(wheels[0].fetch(dir.path(), &context).unwrap_err().to_string().contains("SHA-256"));
        assert_eq!(std::fs::read(wheels[0].fetch(dir.path(), &context).unwrap()).unwrap(), b"whole");
    }

    #[test]
    fn only_anchors_count_and_their_entities_are_decoded() {
        let page =
            "<!-- <a href=old.whl> --><link href=style.whl><a title=' href=no.whl' href='a&#x2B;1.whl'>";
        let links = Link("https://host.test/wheels".parse().unwrap()).links_in(page);
        assert_eq!(links.iter().map(Link::file_name).collect::<Vec<_>>(), ["a+1.whl"]);
    }

    proptest! {
        #![proptest_config(gpurig_fuzz::with_seed(11))]

        #[test]
        fn no_link_names_a_file_outside_its_folder(target in "(\\.\\.|%2[Ff]|%2e|[/a é\"#?]|\\.whl){0,9}") {
            let page = Link("https://host.test/wheels".parse().unwrap());
            for link in page.links_in(&format!("<a href=\"{target}\">")) {
                prop_assert!(!link.file_name().contains('/') && link.file_name() != "..");
            }
        }
    }

    #[test]
    fn fuzz_pages() {
        gpurig_fuzz::text(
            &["<a href=\"../a-1-py3-none-any.whl#sha256=00\">a</a> <A HREF='b%2B1.whl?x=1&amp;y'>"],
            |page| {
                let links = Link("https://host.test/wheels".parse().unwrap()).links_in(page);
                assert!(links.iter().all(|link| !link.file_name().contains('/')));
                !links.is_empty()
            },
        );
    }
}
