//! Finding a library that is only to be loaded, and so needs no headers.

use std::path::{Path, PathBuf};

use gpurig_host::vars;

use crate::library::folders;
use crate::{Context, Error, Facts, Result, search};

/// A library of a GPU's vendor.
#[derive(Debug, Clone, Copy)]
pub struct Loadable {
    /// As people call it.
    pub name: &'static str,
    variables: &'static [&'static str],
    files: &'static [&'static str],
}

#[allow(missing_docs, reason = "each has its name")]
impl Loadable {
    pub const NCCL: Self =
        Self { name: "NCCL", variables: &[vars::NCCL_ROOT, vars::NCCL_HOME], files: &["libnccl.so.2"] };
    pub const RCCL: Self = Self {
        name: "RCCL",
        variables: &[vars::RCCL_ROOT, vars::RCCL_HOME],
        files: &["librccl.so.1", "librccl.so"],
    };
    pub const CUBLAS: Self = Self {
        name: "cuBLAS",
        variables: &[],
        files: &["libcublas.so.13", "libcublas.so.12", "libcublas.so.11"],
    };
    pub const CUBLAS_BEFORE_13: Self = Self { files: Self::CUBLAS.files.split_at(1).1, ..Self::CUBLAS };
    pub const HIPBLAS: Self = Self {
        name: "hipBLAS",
        variables: &[],
        files: &["libhipblas.so.3", "libhipblas.so.2", "libhipblas.so.1", "libhipblas.so.0", "libhipblas.so"],
    };

    /// The file under a variable of its own, or in `beside`, on `LD_LIBRARY_PATH`, or where the probe looks.
    pub fn find(&self, beside: Option<&Path>, context: &Context) -> Result<Option<PathBuf>> {
        let (env, under) = (context.env, |root: &Path| folders(root, &["lib64", "lib"]));
        let among = |dirs: Vec<PathBuf>| {
            dirs.iter()
                .flat_map(|dir| self.files.iter().map(|file| dir.join(file)))
                .find(|file| file.is_file())
        };
        if let Some((root, variable)) = search::named(self.variables, env) {
            let message = format!("{variable}={} has no lib/{}", root.display(), self.files[0]);
            return among(under(&root))
                .map(Some)
                .ok_or_else(|| Error::toolchain(message, "correct or unset it"));
        }
        let listed = env.get("LD_LIBRARY_PATH").unwrap_or_default();
        let listed = listed.split(':').filter(|dir| !dir.is_empty()).map(|dir| env.absolute(dir));
        if let Some(file) = among(beside.map(Into::into).into_iter().chain(listed).collect()) {
            return Ok(Some(file));
        }
        let facts = Facts::gather_in(None, context)?;
        let roots = facts.library_roots(env).into_iter().map(|(root, _)| root);
        // A toolkit's runtime may be installed without its nvcc. torch for ROCm brings its own libraries.
        let others = ["/usr/local/cuda", "/opt/rocm"]
            .map(PathBuf::from)
            .into_iter()
            .chain(facts.torch.map(|torch| torch.dir));
        Ok(among(roots.chain(others).flat_map(|root| under(&root)).collect()))
    }
}

#[cfg(test)]
mod tests {
    use gpurig_host::fs;

    use super::*;
    use crate::{CancelToken, Environment};

    #[test]
    fn a_variable_beats_the_search_path_and_no_header_is_needed() {
        let dir = tempfile::tempdir().unwrap();
        let [listed, named, conda] =
            ["listed", "named/lib", "conda/lib"].map(|name| dir.path().join(name).join("libnccl.so.2"));
        [&listed, &named, &conda].iter().for_each(|file| fs::write(file, "").unwrap());
        let (mut env, cancel) = (Environment::empty(dir.path()), CancelToken::default());
        let mut with =
            |name, value| Loadable::NCCL.find(None, &Context::new(env.set(name, value), &cancel, &drop));
        assert_eq!(with("CONDA_PREFIX", "conda").unwrap(), Some(conda));
        assert_eq!(with("LD_LIBRARY_PATH", "absent::listed").unwrap(), Some(listed));
        assert_eq!(with("NCCL_HOME", "named").unwrap(), Some(named));
        assert!(
            with("NCCL_HOME", "absent").unwrap_err().to_string().ends_with("absent has no lib/libnccl.so.2")
        );
    }
}
