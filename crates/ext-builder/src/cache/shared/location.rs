//! Where a shared cache is.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gpurig_host::address::Address;
use gpurig_host::{Environment, Error, Result, vars};
use url::Url;

use super::folder::GroupFolder;
use super::traffic::Meter;
use crate::cache::store::Store;

const KINDS: &str = "name a folder, s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or an http(s) address";

#[derive(Clone, PartialEq)]
pub(crate) enum Location {
    Folder(PathBuf),
    Remote(Url),
}

impl Location {
    /// Turns the shared cache off, in the place of a location.
    pub(crate) const NONE: &str = "none";

    /// The one that is `named`, or else that of `GPURIG_SHARED_CACHE`. With `is_needed`, one of them has to be there.
    pub(crate) fn choose(named: Option<&str>, is_needed: bool, env: &Environment) -> Result<Option<Self>> {
        let parse = |text: &str| Self::parse(text, env.dir(), env);
        let chosen = match named {
            Some(text) => Some(parse(text).map_err(|error| error.about("--shared-cache"))?),
            None => env.parse(vars::GPURIG_SHARED_CACHE, parse)?,
        };
        match chosen {
            None if is_needed => Err(Self::missing().with_fix(
                "name one with --shared-cache, or build without --push, GPURIG_PUSH and `push = true`",
            )),
            chosen => Ok(chosen.flatten()),
        }
    }

    pub(super) fn missing() -> Error {
        Error::input(
            "there is no shared cache to push to",
            "name one with --shared-cache or GPURIG_SHARED_CACHE",
        )
    }

    /// A relative path starts in `dir`.
    pub(crate) fn parse(text: &str, dir: &Path, env: &Environment) -> Result<Option<Self>> {
        let text = text.trim();
        if text == Self::NONE {
            return Ok(None);
        } else if text.is_empty() {
            return Err(Error::input("the location is empty", KINDS));
        } else if !text.contains("://") {
            let (first, rest) = text.split_once('/').unwrap_or((text, ""));
            if first.contains(':') || !["", ".", "..", "~"].contains(&first) && rest.starts_with('/') {
                // It is not shown, since only a whole address can be rid of its secrets.
                let fix = "begin an address with https://, s3:// or gs://, and such a folder with ./";
                return Err(Error::input("the location looks like an address, and lacks its `://`", fix));
            }
            let at_home = text.strip_prefix("~/").and_then(|rest| Some(env.path("HOME")?.join(rest)));
            return Ok(Some(Self::Folder(env.absolute(at_home.unwrap_or_else(|| dir.join(text))))));
        }
        let url = Url::parse(text)
            .map_err(|cause| Error::input(format!("the location is no address: {cause}"), KINDS))?;
        let refuse = |why: &str| Error::input(format!("`{}` {why}", Address::new(url.as_str())), KINDS);
        let has_login = !url.username().is_empty() || url.password().is_some();
        match url.scheme() {
            "file" => url
                .to_file_path()
                .map(|dir| Some(Self::Folder(dir)))
                .map_err(|()| refuse("is no folder here")),
            "s3" | "gs" if url.host_str().is_none() => Err(refuse("names no bucket")),
            "s3" | "gs" if has_login || url.port().is_some() || url.query().is_some() => Err(refuse(
                "has more than a bucket and a prefix",
            )
            .with_fix(
                "give the server and the keys in variables, such as AWS_ENDPOINT_URL and AWS_ACCESS_KEY_ID",
            )),
            "s3" | "gs" | "http" | "https" => Ok(Some(Self::Remote(url))),
            _ => Err(refuse("is of no known kind")),
        }
    }

    /// A text that [`parse`](Self::parse) reads as `location` in any folder. It may hold a password.
    pub(crate) fn spell(location: Option<Self>) -> String {
        match location {
            Some(Self::Folder(dir)) => dir.to_string_lossy().into(),
            Some(Self::Remote(url)) => url.into(),
            None => Self::NONE.into(),
        }
    }

    /// It may read credentials, and contacts nothing.
    #[cfg_attr(not(feature = "remote-cache"), expect(unused_variables))]
    pub(super) fn open(&self, env: &Environment, meter: Arc<Meter>) -> Result<Arc<dyn Store>> {
        match self {
            Self::Folder(root) => Ok(Arc::new(GroupFolder { root: root.clone(), meter })),
            #[cfg(feature = "remote-cache")]
            Self::Remote(url) => Ok(Arc::new(super::remote::RemoteStore::new(url, env, meter)?)),
            #[cfg(not(feature = "remote-cache"))]
            Self::Remote(_) => Err(Error::input(
                "this program reaches only folders",
                "build it with ext-builder's feature `remote-cache`",
            )),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(dir) => dir.display().fmt(f),
            Self::Remote(url) => Address::new(url.as_str()).fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String> {
        Location::parse(text, "/project".as_ref(), Environment::empty("/").set("HOME", "/me"))
            .map(Location::spell)
    }

    #[test]
    fn each_kind_is_read_and_a_slip_is_not_taken_for_a_folder() {
        for (text, whole) in [
            (" team/cache\r", "/project/team/cache"),
            ("~/cache", "/me/cache"),
            ("file:///nfs/a%20b", "/nfs/a b"),
            ("S3://bucket/a/", "s3://bucket/a/"),
            ("https://me:pw@a.test/c", "https://me:pw@a.test/c"),
            ("none", "none"),
            ("./none", "/project/none"),
        ] {
            assert_eq!(read(text).unwrap(), whole);
        }
        for (text, cause) in [
            (" ", "is empty"),
            ("https:/me:SECRET@a.test", "lacks its `://`"),
            ("https//me:SECRET@a.test", "lacks its `://`"),
            ("me:SECRET@a.test/cache", "lacks its `://`"),
            ("s3:bucket", "lacks its `://`"),
            ("http://me:A SECRET@a.test:port/", "is no address"),
            ("s3:///prefix", "names no bucket"),
            ("s3://key:SECRET@bucket", "more than a bucket"),
            ("s3://minio:9000/bucket", "more than a bucket"),
            ("redis://a.test", "no known kind"),
            ("http://me:SECRET@a.test:port/", "is no address"),
        ] {
            let message = read(text).unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("SECRET"), "{message}");
        }
    }

    #[test]
    fn fuzz_locations() {
        gpurig_fuzz::text(&["s3://bucket/a", "https://me:pw@a.test/c?t=1", "~/a"], |text| read(text).is_ok());
    }
}
