//! A `CUDA_HOME` in the layout that build scripts expect, for toolkits that are laid out otherwise.
//!
//! NVIDIA's wheels have no `lib64` and no `libcudart.so`, conda keeps both under `targets`, and in either the
//! headers of cuBLAS and its kin may exist only in the wheels that came with torch. So may those of NCCL and cuDNN.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gpurig_host::cache_folder::CacheFolder;
use gpurig_host::{ByteSize, Context, IoContext, Result, fs, shell, text};
use toolchain_probe::{CudaToolkit, Python};

use crate::{digest, inventory};

/// nvcc's profile adds its own folders to these two variables, and CMake learns the toolkit's folders from them.
const SEARCH_HERE: &str =
    r#"export INCLUDES="\"-I${0%/bin/nvcc}/include\"" LIBRARIES="\"-L${0%/bin/nvcc}/lib64\"""#;

/// The toolkit's own root if it will do. Otherwise a folder of links in the cache, which joins the toolkit
/// and NVIDIA's libraries in the environment of `python`.
pub fn assemble(toolkit: &CudaToolkit, python: &Python, context: &Context) -> Result<PathBuf> {
    let usual_layout =
        toolkit.include == toolkit.root.join("include") && toolkit.lib.join("libcudart.so").exists();
    let only_in_wheels = |header: &&str| {
        let is_in = |dir: &Path| dir.join(header).exists();
        !is_in(&toolkit.include) && python.nvidia_dirs().iter().any(|dir| is_in(&dir.join("include")))
    };
    let is_whole = !["cusparse.h", "nccl.h", "cudnn.h"].iter().any(only_in_wheels);
    // Linking all of /usr/include into another folder would break `#include_next`.
    if usual_layout && (is_whole || toolkit.root == Path::new("/usr")) {
        return Ok(toolkit.root.clone());
    }
    let links = links(toolkit, &python.nvidia_dirs());
    let name = digest::of_words(
        links.iter().flat_map(|(link, target)| [link, target]).chain([&toolkit.root, &SEARCH_HERE.into()]),
    );
    let home = context.cache_folder(CacheFolder::CudaHomes)?.join(name);
    inventory::provide(&home, |partial| {
        // Through a link, nvcc would look for its own parts here.
        fs::write_script(
            &partial.join("bin/nvcc"),
            &format!("{SEARCH_HERE}\nexec {} \"$@\"", shell::join([toolkit.nvcc()])),
        )?;
        fs::create_dir(&partial.join("include"))?;
        fs::create_dir(&partial.join("lib64"))?;
        links.iter().try_for_each(|(link, target)| {
            std::os::unix::fs::symlink(target, partial.join(link)).cannot("link to", target)
        })
    })?;
    Ok(home)
}

/// The toolkit that `home` was assembled around, if it was.
pub fn origin(home: &Path) -> Option<PathBuf> {
    let script = text::read(&home.join("bin/nvcc"), ByteSize::mib(1)).ok()?;
    let words = shlex::split(script.split_once(SEARCH_HERE)?.1)?;
    Some(Path::new(words.get(1)?).parent()?.parent()?.into())
}

/// Each link with its target. The toolkit's own files win over the environment's.
fn links(toolkit: &CudaToolkit, wheels: &[PathBuf]) -> BTreeMap<PathBuf, PathBuf> {
    let from_wheels = wheels.iter().map(|dir| (dir.join("include"), dir.join("lib")));
    let mut links = BTreeMap::new();
    for (include, lib) in [(toolkit.include.clone(), toolkit.lib.clone())].into_iter().chain(from_wheels) {
        for header in fs::list(&include)
            .into_iter()
            .filter(|path| !fs::name(path).starts_with("__init__.") && fs::name(path) != "__pycache__")
        {
            links.entry(Path::new("include").join(fs::name(&header))).or_insert(header);
        }
        for library in fs::list(&lib).into_iter().filter(|path| fs::name(path).starts_with("lib")) {
            let name = fs::name(&library);
            let unversioned = name.split_once(".so.").map(|(stem, _)| format!("{stem}.so"));
            for name in [name].into_iter().chain(unversioned) {
                links.entry(Path::new("lib64").join(name)).or_insert_with(|| library.clone());
            }
        }
    }
    links
}
