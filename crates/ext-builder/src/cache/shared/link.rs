//! Reading and writing whole entries of a store that has answered.

use std::sync::Arc;

use gpurig_host::{CancelToken, Environment, Error, ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::layout::{self, MARKER};
use super::location::Location;
use super::traffic::{Crew, Meter, Patience, too_slow};
use crate::cache::store::Store;

/// The code of a refusal to read. S3 also gives one for an absent key, to those who may not list the bucket.
pub(super) const FORBIDDEN: &str = "forbidden";

#[derive(Clone)]
pub(super) struct Link {
    store: Arc<dyn Store>,
    meter: Arc<Meter>,
}

impl Link {
    /// Also returns why it cannot be written to, if that `is_wanted`.
    pub(super) fn open_within(
        patience: &mut Patience,
        location: Location,
        is_wanted: bool,
        env: Environment,
        cancel: &CancelToken,
    ) -> Result<(Self, Option<Error>)> {
        let (meter, mut opened) = (patience.meter.clone(), None);
        let mut crew = Crew::new(1, move |()| Self::open(&location, is_wanted, &env, meter.clone()));
        crew.add(());
        patience.wait(&mut crew, f64::INFINITY, cancel, |link| opened = Some(link))?;
        opened.ok_or_else(too_slow)
    }

    fn open(
        location: &Location,
        is_wanted: bool,
        env: &Environment,
        meter: Arc<Meter>,
    ) -> Result<(Self, Option<Error>)> {
        let link = Self { store: location.open(env, meter.clone())?, meter };
        // Written each time, so that a rule which expires entries by age takes it last.
        let refusal = match is_wanted.then(|| link.put(MARKER, b"")) {
            Some(Ok(())) => return Ok((link, None)),
            written => written.and_then(Result::err),
        };
        match (link.store.get(MARKER), refusal) {
            (Ok(Some(_)), refusal) => Ok((link, refusal)),
            (_, Some(error)) | (Err(error), _) => Err(error),
            (Ok(None), None) => Err(Error::new(ErrorKind::Download, "nothing has been pushed there")
                .with_fix("check the location, or fill it with --push")),
        }
    }

    /// `None` if it is absent or damaged.
    pub(super) fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let entry = match self.store.get(name) {
            Err(error) if error.code() == Some(FORBIDDEN) => None,
            entry => entry?,
        };
        let contents = entry.as_ref().and_then(|entry| self.meter.excusing(|| layout::unpack(name, entry)));
        if entry.is_some() && contents.is_none() {
            tracing::debug!("{name} is damaged in the shared cache");
        }
        Ok(contents)
    }

    pub(super) fn put(&self, name: &str, contents: &[u8]) -> Result<()> {
        self.store.put(name, &self.meter.excusing(|| layout::pack(name, contents)))
    }

    /// Of two that do this at once, one's change may be lost. That is a miss, until the next push.
    pub(super) fn amend<T>(&self, name: &str, change: impl FnOnce(&mut T)) -> Result<()>
    where
        T: Serialize + DeserializeOwned + Default,
    {
        let mut value: T = layout::parse(self.get(name)?);
        change(&mut value);
        self.put(name, serde_json::json!(value).to_string().as_bytes())
    }
}
