//! The identity of a compile command: what the compiler driver says that it would really run.
//!
//! Asking the driver (`nvcc --dryrun`, `g++ -v`) covers at once what flags alone hide: cicc, ptxas and cc1plus,
//! wrapper scripts, `NVCC_APPEND_FLAGS`, `CPATH`, `nvcc.profile` and `-march=native`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpurig_host::{CancelToken, Command, Environment, IoContext, fs};

use super::key::{KeyHasher, Uncacheable};
use super::roots::Roots;
use crate::unit::{Compiler, THREAD_OPTIONS, Unit, without_options};

const DEADLINE: Duration = Duration::from_secs(120);
const FLAG_VARIABLES: [&str; 2] = ["NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS"];

/// Options that read a file which no depfile lists, or write one beside the object.
const UNTRACKED_FILES: [&str; 19] = [
    "@",
    "--coverage",
    "--keep",
    "--options-file",
    "--save-temps",
    "--specs",
    "-fauto-profile",
    "-fmodule",
    "-fplugin",
    "-fprofile-",
    "-fsanitize-blacklist",
    "-fsanitize-ignorelist",
    "-ftest-coverage",
    "-gsplit-dwarf",
    "-include-pch",
    "-keep",
    "-optf",
    "-save-temps",
    "-specs",
];

pub(super) struct Identity {
    pub(super) hash: String,
    /// The flags as they were hashed.
    pub(super) flags: Vec<String>,
    /// Where `#include` looks, in order.
    pub(super) search_dirs: Vec<PathBuf>,
    /// What `-include` and `-imacros` name.
    pub(super) forced_includes: Vec<String>,
}

/// Asks compilers about themselves, hashing each program once.
pub(super) struct Inspector<'a> {
    pub(super) roots: &'a Roots,
    pub(super) cancel: &'a CancelToken,
    /// Under one of the roots, since it appears in what the driver prints.
    pub(super) scratch: PathBuf,
    pub(super) programs: HashMap<PathBuf, blake3::Hash>,
}

impl Inspector<'_> {
    pub(super) fn identify(&mut self, unit: &Unit, env: &Environment) -> Result<Identity, Uncacheable> {
        let mut env = unit.env(env);
        env.set("LC_ALL", "C");
        let (mut key, mut portable_flags) = (KeyHasher::default(), Vec::new());
        let flags = match unit.compiler {
            Compiler::Nvcc => without_options(&unit.flags, &THREAD_OPTIONS),
            Compiler::Host | Compiler::Hipcc => unit.flags.clone(),
        };
        refuse_untracked(&flags)?;
        for (index, flag) in flags.iter().enumerate() {
            // A folder inside a macro becomes part of the program.
            let is_macro = flag.contains("-D") && !flag.starts_with("-I") && !flag.starts_with('/');
            let is_macro = is_macro
                || flag.starts_with("--define-macro")
                || index > 0 && ["-D", "--define-macro"].contains(&flags[index - 1].as_str());
            portable_flags.push(if is_macro { flag.clone() } else { self.roots.hide(flag) });
        }
        portable_flags.iter().for_each(|flag| _ = key.field(flag));
        let empty = self.scratch.join("empty").with_extension(unit.source.extension().unwrap_or_default());
        // Other nodes may be reading it.
        if !empty.exists() {
            fs::write(&empty, "")?;
        }
        let (search_dirs, preprocessor_flags) = match unit.compiler {
            Compiler::Host => (self.add_host(&mut key, &unit.program, &flags, &empty, &env)?, flags),
            Compiler::Hipcc => (self.add_hipcc(&mut key, &unit.program, &flags, &empty, &env)?, flags),
            Compiler::Nvcc => self.add_nvcc(&mut key, &unit.program, &flags, &empty, &env)?,
        };
        let forced =
            preprocessor_flags.windows(2).filter(|pair| ["-include", "-imacros"].contains(&pair[0].as_str()));
        Ok(Identity {
            hash: key.finish(),
            flags: portable_flags,
            search_dirs,
            forced_includes: forced.map(|pair| pair[1].clone()).collect(),
        })
    }

    /// Returns the search folders, and the flags that nvcc gives the host's preprocessor.
    fn add_nvcc(
        &mut self,
        key: &mut KeyHasher,
        nvcc: &Path,
        flags: &[String],
        empty: &Path,
        env: &Environment,
    ) -> Result<(Vec<PathBuf>, Vec<String>), Uncacheable> {
        for name in FLAG_VARIABLES {
            let value = env.get(name).unwrap_or_default();
            refuse_untracked(&value.split_whitespace().map(String::from).collect::<Vec<_>>())?;
            key.field(value);
        }
        self.add_program(key, nvcc, env)?;
        let dry_run =
            Command::new(nvcc, env).args(flags).args(["--dryrun", "--objdir-as-tempdir", "-c"]).arg(empty);
        let listing = dry_run.arg("-o").arg(empty.with_extension("o")).output(DEADLINE, self.cancel)?.stderr;

        let (mut env, mut preprocess) = (env.clone(), None);
        for line in listing.lines().filter_map(|line| line.strip_prefix("#$ ")) {
            if let Some((name, value)) = line.split_once('=').filter(|(name, _)| !name.contains([' ', '"'])) {
                env.set(name, value);
            } else if !line.starts_with("rm ") && !line.starts_with("-- ") {
                let words = shlex::split(line).filter(|words| !words.is_empty());
                let words = words.ok_or_else(|| Uncacheable(format!("cannot read nvcc's step `{line}`")))?;
                let program =
                    PathBuf::from(words[0].replace("$CICC_PATH", &env.get("CICC_PATH").unwrap_or_default()));
                refuse_untracked(&words)?;
                self.add_program(key, &program, &env)?;
                key.field(self.roots.hide(&words[1..].join("\n")));
                if words.iter().any(|word| word == "-E") {
                    preprocess.get_or_insert((program, words[1..].to_vec()));
                }
            }
        }
        let (host, args) =
            preprocess.ok_or_else(|| Uncacheable("nvcc --dryrun shows no preprocessor".into()))?;
        let here =
            env.path("_HERE_").ok_or_else(|| Uncacheable("nvcc --dryrun does not say where it is".into()))?;
        self.add_program(key, &here.join("nvcc"), &env)?;

        let mut host_flags = without_options(&args, &["-o"]);
        host_flags.retain(|flag| Path::new(flag) != empty);
        let search_dirs =
            self.add_host(key, &host, &without_options(&host_flags, &["-include"]), empty, &env)?;

        // The later steps read these, and the depfile covers only the preprocessor.
        let mut late_inputs = env.path("NVVMIR_LIBRARY_DIR").map(|dir| fs::list(&dir)).unwrap_or_default();
        if let Some(include) = search_dirs.iter().find(|dir| dir.join("crt/host_runtime.h").exists()) {
            late_inputs.extend(
                fs::list(&include.join("crt")).into_iter().chain([include.join("fatbinary_section.h")]),
            );
        }
        for file in late_inputs {
            key.field(std::fs::read(file).unwrap_or_default());
        }
        Ok((search_dirs, host_flags))
    }

    /// Returns the search folders. Clang's listing names the device passes, their bitcode, the linker and the bundler.
    fn add_hipcc(
        &mut self,
        key: &mut KeyHasher,
        hipcc: &Path,
        flags: &[String],
        empty: &Path,
        env: &Environment,
    ) -> Result<Vec<PathBuf>, Uncacheable> {
        let mut env = env.clone();
        env.set("TMPDIR", self.scratch.join("temporary"));
        fs::create_dir(&self.scratch.join("temporary"))?;
        let ask = Command::new(hipcc, &env).args(flags).args(["-###", "-c"]).arg(empty);
        let listing = ask.arg("-o").arg(empty.with_extension("o")).output(DEADLINE, self.cancel)?.stderr;
        let steps: Vec<_> =
            listing.lines().filter(|line| line.starts_with(" \"")).filter_map(shlex::split).collect();
        if steps.is_empty() {
            return Err(Uncacheable(format!("{} -### lists no steps", hipcc.display())));
        }
        for (program, args) in steps.iter().filter_map(|words| words.split_first()) {
            refuse_untracked(args)?;
            self.add_program(key, program.as_ref(), &env)?;
            for arg in args.iter().filter(|arg| !self.is_incidental(arg)) {
                key.field(self.roots.hide(arg));
                if arg.ends_with(".bc") {
                    key.field(std::fs::read(arg).cannot("read", arg.as_ref())?);
                }
            }
        }
        self.add_host(key, hipcc, flags, empty, &env)
    }

    /// Whether an argument of Clang's differs from run to run: a temporary file, or a hash of the source's path.
    fn is_incidental(&self, arg: &str) -> bool {
        arg.starts_with("-cuid=") || arg.contains(&*self.scratch.join("temporary").to_string_lossy())
    }

    /// Returns the search folders.
    fn add_host(
        &mut self,
        key: &mut KeyHasher,
        driver: &Path,
        flags: &[String],
        empty: &Path,
        env: &Environment,
    ) -> Result<Vec<PathBuf>, Uncacheable> {
        self.add_program(key, driver, env)?;
        let ask = Command::new(driver, env).args(flags);
        let report = ask
            .clone()
            .args(["-E", "-v", "-o", "/dev/null"])
            .arg(empty)
            .output(DEADLINE, self.cancel)?
            .stderr;
        let unreadable = || Uncacheable(format!("{} -v does not list its include folders", driver.display()));
        let (preamble, rest) =
            report.split_once("#include \"...\" search starts here:").ok_or_else(unreadable)?;
        let (search_list, _) = rest.split_once("End of search list.").ok_or_else(unreadable)?;
        key.field(self.roots.hide(search_list));
        for line in preamble.lines() {
            if let Some(words) =
                line.strip_prefix(' ').filter(|step| !step.starts_with(['(', ' '])).and_then(shlex::split)
            {
                refuse_untracked(&words)?;
                // GCC does not quote the program, whose path may hold spaces.
                let program = line.split(" -").next().unwrap_or(line).trim_matches([' ', '"']);
                self.add_program(key, program.as_ref(), env)?;
                let kept: Vec<_> = words.into_iter().filter(|word| !self.is_incidental(word)).collect();
                key.field(self.roots.hide(&kept.join(" ")));
            } else if line.contains(" version ") || line.starts_with("Target:") {
                key.field(line);
            } else if line.starts_with("Reading specs from") {
                key.field(std::fs::read(line.trim_start_matches("Reading specs from ")).unwrap_or_default());
            }
        }
        // Clang has its assembler built in.
        let assembler = ask.arg("-print-prog-name=as").output(DEADLINE, self.cancel)?.stdout;
        if let Some(assembler) = env.which(assembler.trim()) {
            self.add_program(key, &assembler, env)?;
        }
        Ok(search_list
            .lines()
            .filter_map(|line| line.strip_prefix(' '))
            .map(|dir| env.dir().join(dir))
            .collect())
    }

    fn add_program(
        &mut self,
        key: &mut KeyHasher,
        program: &Path,
        env: &Environment,
    ) -> Result<(), Uncacheable> {
        let path =
            env.which(program).ok_or_else(|| Uncacheable(format!("cannot find {}", program.display())))?;
        if !self.programs.contains_key(&path) {
            let bytes = std::fs::read(&path).cannot("read", &path)?;
            // A wrapper names a folder, in quotes or not as its name requires.
            let script = bytes
                .starts_with(b"#!")
                .then(|| self.roots.hide(&String::from_utf8_lossy(&bytes).replace(['\'', '"'], "")));
            self.programs
                .insert(path.clone(), blake3::hash(script.as_ref().map_or(&bytes[..], String::as_bytes)));
        }
        key.field(self.programs[&path].as_bytes());
        Ok(())
    }
}

fn refuse_untracked(words: &[String]) -> Result<(), Uncacheable> {
    let untracked = |word: &&String| {
        word.split(',').any(|part| UNTRACKED_FILES.iter().any(|start| part.starts_with(start)))
    };
    words
        .iter()
        .find(untracked)
        .map_or(Ok(()), |word| Err(Uncacheable(format!("{word} uses files that the cache cannot track"))))
}
