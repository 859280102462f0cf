//! The environment variables that are particular to flash-attn.

use std::path::Path;

use gpurig_host::{Context, Environment, Error, Result, fs, vars};

use crate::base::folders::Folders;
use crate::base::options::Options;
use crate::base::workdir::{ScratchDirs, check_compilable};
use crate::toolchain::settings;

const FLAG_VARIABLES: [&str; 7] = [
    vars::NVCC_APPEND_FLAGS,
    vars::NVCC_PREPEND_FLAGS,
    "CFLAGS",
    "CXXFLAGS",
    "CPPFLAGS",
    vars::CC,
    vars::CXX,
];

/// Refuses flags that would give a wheel of wrong numbers. The generated header catches those that come another way.
pub(super) fn refuse_hazardous_flags(context: &Context) -> Result<()> {
    for name in FLAG_VARIABLES {
        context.env.parse(name, |flags| {
            if flags.contains("FLASHATTENTION_DISABLE_") {
                let why = "a FLASHATTENTION_DISABLE_ macro that reaches only one compiler gives silently wrong results";
                return Err(Error::input(why, "remove it, and use --without or --inference"));
            }
            Ok(())
        })?;
    }
    settings::refuse_targets_in_flags(context)
}

/// The user's own local version, in the form that a wheel's name has it. Empty if there is none.
pub(super) fn local_version(env: &Environment) -> Result<String> {
    let own = env.parse(vars::FLASH_ATTN_LOCAL_VERSION, |text| {
        let parts: Vec<_> = text.split(['.', '-', '_']).collect();
        if !parts.iter().all(|part| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric())) {
            return Err(Error::input("not a local version", "use letters and digits, with dots between"));
        }
        Ok(parts.join(".").to_lowercase())
    });
    Ok(own?.unwrap_or_default())
}

/// Whether the user's own flags ask for debugging information.
pub(super) fn asks_for_debugging(env: &Environment) -> bool {
    let mut values = FLAG_VARIABLES.iter().filter_map(|name| env.get(name));
    values.any(|flags| flags.split_whitespace().any(|flag| flag.starts_with("-g")))
}

/// Sets what either version's `setup.py` reads. `generated` is the folder for our own files.
pub(super) fn set_for_setup(env: &mut Environment, local_version: &str, generated: &Path) -> Result<()> {
    // Anything but exactly TRUE downloads a prebuilt wheel.
    env.set("FLASH_ATTENTION_FORCE_BUILD", "TRUE");
    env.unset("FLASH_ATTENTION_SKIP_CUDA_BUILD").unset("FLASH_ATTENTION_FORCE_CXX11_ABI");
    env.set(vars::FLASH_ATTN_LOCAL_VERSION, local_version);
    // Placeholders that it accepts. It silently drops most targets, so the real ones are written into each unit.
    env.set(vars::FLASH_ATTN_CUDA_ARCHS, "80")
        .set(vars::TORCH_CUDA_ARCH_LIST, "8.0")
        .set(vars::MAX_JOBS, "1")
        .set(vars::NVCC_THREADS, "1");
    if env.which("git").is_none() {
        // It may call git even in an sdist, and ignores only its failure.
        fs::write_script(&generated.join("bin/git"), "exit 1")?;
        env.prepend("PATH", generated.join("bin"));
    }
    Ok(())
}

/// Folders whose variables are not set derive from those that are.
pub(super) fn folders(options: &Options, env: &Environment) -> Result<Folders> {
    let mut named = Vec::new();
    let mut variable =
        |name| env.path(name).inspect(|dir| named.push((format!("{name}={}", dir.display()), dir.clone())));
    let mut scratch =
        |name| env.parse(name, |value| check_compilable(&env.absolute(value))).map(|_| variable(name));
    let root = scratch(vars::FLASH_ATTN_TMP_ROOT)?;
    let build = scratch(vars::FLASH_ATTN_BUILD_ROOT)?.or(root.as_ref().map(|root| root.join("build")));
    let temporary = scratch(vars::FLASH_ATTN_TMPDIR)?.or(root.map(|root| root.join("tmp")));
    let source = scratch(vars::FLASH_ATTN_SRC_PARENT)?;
    let keep = env.switch(vars::KEEP_FLASH_BUILD_ARTIFACTS)?.unwrap_or(false) || options.keep_files;

    let beside_build = build.as_ref().map(|build| build.join("wheelhouse"));
    let is_open = options.out.is_none() && options.wheelhouse.is_none();
    let own_out = is_open.then(|| variable(vars::FLASH_ATTN_WHEEL_DIR).or(beside_build)).flatten();
    let out = own_out.unwrap_or_else(|| {
        let usual = Folders::usual(options, env);
        named.extend(usual.named);
        usual.out
    });
    Ok(Folders { scratch: ScratchDirs { build, source, temporary, keep }, out, named })
}

#[cfg(test)]
mod tests {
    use gpurig_host::CancelToken;

    use super::*;

    #[test]
    fn folders_derive_from_one_another() {
        let dir = tempfile::tempdir().unwrap();
        let (mut options, mut env) = (Options::default(), Environment::empty(dir.path()));
        assert_eq!(folders(&options, &env).unwrap().out, dir.path().join("dist"));

        for (name, value, out) in [
            ("FLASH_ATTN_TMP_ROOT", "root", "root/build/wheelhouse"),
            ("FLASH_ATTN_BUILD_ROOT", "b", "b/wheelhouse"),
            ("FLASH_ATTN_WHEEL_DIR", "w", "w"),
        ] {
            let derived = folders(&options, env.set(name, value)).unwrap();
            assert_eq!(derived.scratch.temporary, Some(dir.path().join("root/tmp")));
            assert_eq!(derived.out, dir.path().join(out));
        }
        options.out = Some("o".into());
        assert_eq!(folders(&options, &env).unwrap().out, dir.path().join("o"));
    }

    #[test]
    fn macros_and_targets_in_the_users_flags_are_refused() {
        let refused = |name, flags| {
            let (mut env, cancel) = (Environment::empty("/"), CancelToken::default());
            refuse_hazardous_flags(&Context::new(env.set(name, flags), &cancel, &drop)).is_err()
        };
        assert!(refused("NVCC_APPEND_FLAGS", "-O3 -D FLASHATTENTION_DISABLE_BACKWARD"));
        assert!(refused("CXXFLAGS", "-UFLASHATTENTION_DISABLE_ALIBI"));
        assert!(refused("NVCC_APPEND_FLAGS", "-arch=sm_75"));
        assert!(!refused("NVCC_APPEND_FLAGS", "-lineinfo -Xcompiler -march=native"));
    }
}
