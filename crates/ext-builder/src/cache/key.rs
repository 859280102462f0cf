//! Hashing a sequence of fields, and the reason when there can be no key.

/// Each field is prefixed with its length, so that no two sequences hash alike.
#[derive(Clone, Default)]
pub(crate) struct KeyHasher(blake3::Hasher);

impl KeyHasher {
    pub(crate) fn field(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.update(&(bytes.as_ref().len() as u64).to_le_bytes()).update(bytes.as_ref());
        self
    }

    pub(crate) fn finish(&self) -> String {
        self.0.finalize().to_hex().to_string()
    }
}

/// Enough of `hash` to tell that something changed. No hit may depend on it.
pub(super) fn short(hash: &blake3::Hash) -> String {
    hash.to_hex()[..16].into()
}

/// Why a unit cannot be cached safely. It is still compiled.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Uncacheable(pub(crate) String);

impl From<gpurig_host::Error> for Uncacheable {
    fn from(error: gpurig_host::Error) -> Self {
        Self(error.to_string())
    }
}
