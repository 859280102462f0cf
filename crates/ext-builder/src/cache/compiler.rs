//! The identity of a compile command: what the compiler driver says that it would really run.
//!
//! Asking the driver (`nvcc --dryrun`, `g++ -v`) covers at once what flags alone hide: cicc, ptxas and cc1plus,
//! wrapper scripts, `NVCC_APPEND_FLAGS`, `CPATH`, `nvcc.profile` and `-march=native`.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpurig_host::{CancelToken, Command, Environment, IoContext, fs, vars};

use super::key::{KeyHasher, Uncacheable, short};
use super::roots::Roots;
use super::untracked::refuse_untracked;
use crate::base::unit::{Compiler, THREAD_OPTIONS, Unit, text, without_options};

const DEADLINE: Duration = Duration::from_secs(120);
const FLAG_VARIABLES: [&str; 2] = [vars::NVCC_APPEND_FLAGS, vars::NVCC_PREPEND_FLAGS];

pub(super) struct Identity {
    pub(super) hash: String,
    /// The flags as they were hashed.
    pub(super) flags: Vec<String>,
    /// Where `#include` looks, in order.
    pub(super) search_dirs: Vec<PathBuf>,
    /// How many of the first of those serve only names in quotes.
    pub(super) quote_dirs: usize,
    /// What `-include` and `-imacros` name.
    pub(super) forced_includes: Vec<String>,
    pub(super) tools: Tools,
}

/// Enough of a compiler to tell a user how it differs from another. No hit depends on it.
#[derive(Debug, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(super) struct Tools {
    /// The host compiler's own words, such as `gcc version 12.2.0`.
    pub(super) version: String,
    /// Each program's name, with the start of its hash.
    pub(super) programs: BTreeMap<String, String>,
    pub(super) search_dirs: Vec<String>,
}

/// Asks compilers about themselves, hashing each program once.
pub(super) struct Inspector<'a> {
    pub(super) roots: &'a Roots,
    pub(super) cancel: &'a CancelToken,
    /// Under one of the roots, since it appears in what the driver prints.
    pub(super) scratch: PathBuf,
    pub(super) programs: HashMap<PathBuf, blake3::Hash>,
    /// The include folders that were named and do not exist.
    pub(super) absent_dirs: Vec<PathBuf>,
    /// What has been learnt of the command at hand.
    key: KeyHasher,
    tools: Tools,
    quote_dirs: usize,
}

/// A command to ask about, with an empty file in place of its source.
#[derive(Clone, Copy)]
struct Probe<'a> {
    driver: &'a Path,
    flags: &'a [String],
    empty: &'a Path,
    env: &'a Environment,
}

/// A key for the compilers of `units` and for `linker`. The folder of each unit's source is under one of `roots`.
pub(crate) fn tools_key(
    units: &[Unit],
    linker: &Path,
    roots: &Roots,
    env: &Environment,
    cancel: &CancelToken,
) -> Result<String, Uncacheable> {
    let inspector = |unit: &Unit| Inspector::new(roots, cancel, &unit.dir);
    std::thread::scope(|scope| {
        let asked: Vec<_> = units
            .iter()
            .map(|unit| {
                scope.spawn(move || inspector(unit).identify(unit, env).map(|identity| identity.hash))
            })
            .collect();
        let of_linker = units.first().map(|unit| inspector(unit).linker_key(linker, &unit.env(env)));
        let mut key = of_linker.transpose()?.unwrap_or_default();
        for answer in asked {
            key.field(answer.join().map_err(|_| Uncacheable("a compiler could not be asked".into()))??);
        }
        Ok(key.finish())
    })
}

impl<'a> Inspector<'a> {
    pub(super) fn new(roots: &'a Roots, cancel: &'a CancelToken, scratch: &Path) -> Self {
        let (programs, absent_dirs, key, tools, quote_dirs) = Default::default();
        Self { roots, cancel, scratch: scratch.into(), programs, absent_dirs, key, tools, quote_dirs }
    }

    pub(super) fn identify(&mut self, unit: &Unit, env: &Environment) -> Result<Identity, Uncacheable> {
        let mut env = unit.env(env);
        env.set("LC_ALL", "C");
        (self.key, self.tools) = Default::default();
        let mut portable_flags = Vec::new();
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
        portable_flags.iter().for_each(|flag| _ = self.key.field(flag));
        let empty = self.scratch.join("empty").with_extension(unit.source.extension().unwrap_or_default());
        // Other nodes may be reading it.
        if !empty.exists() {
            fs::write(&empty, "")?;
        }
        let probe = Probe { driver: &unit.program, flags: &flags, empty: &empty, env: &env };
        let (search_dirs, preprocessor_flags) = match unit.compiler {
            Compiler::Host => (self.add_host(probe)?, flags),
            Compiler::Hipcc => (self.add_hipcc(probe)?, flags),
            Compiler::Nvcc => self.add_nvcc(probe)?,
        };
        let forced =
            preprocessor_flags.windows(2).filter(|pair| ["-include", "-imacros"].contains(&pair[0].as_str()));
        self.tools.search_dirs = search_dirs.iter().map(|dir| self.roots.hide(&text(dir))).collect();
        Ok(Identity {
            quote_dirs: self.quote_dirs,
            tools: self.tools.clone(),
            hash: self.key.finish(),
            flags: portable_flags,
            search_dirs,
            forced_includes: forced.map(|pair| pair[1].clone()).collect(),
        })
    }

    /// Returns the search folders, and the flags that nvcc gives the host's preprocessor.
    fn add_nvcc(&mut self, probe: Probe) -> Result<(Vec<PathBuf>, Vec<String>), Uncacheable> {
        let Probe { driver: nvcc, flags, empty, env } = probe;
        for name in FLAG_VARIABLES {
            let value = env.get(name).unwrap_or_default();
            refuse_untracked(&value.split_whitespace().map(String::from).collect::<Vec<_>>())?;
            self.key.field(value);
        }
        self.add_program(nvcc, env)?;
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
                self.add_program(&program, &env)?;
                self.key.field(self.roots.hide(&words[1..].join("\n")));
                if words.iter().any(|word| word == "-E") {
                    preprocess.get_or_insert((program, words[1..].to_vec()));
                }
            }
        }
        let (host, args) =
            preprocess.ok_or_else(|| Uncacheable("nvcc --dryrun shows no preprocessor".into()))?;
        let here =
            env.path("_HERE_").ok_or_else(|| Uncacheable("nvcc --dryrun does not say where it is".into()))?;
        self.add_program(&here.join("nvcc"), &env)?;

        let mut host_flags = without_options(&args, &["-o"]);
        host_flags.retain(|flag| Path::new(flag) != empty);
        let flags = &without_options(&host_flags, &["-include"]);
        let search_dirs = self.add_host(Probe { driver: &host, flags, empty, env: &env })?;

        // The later steps read these, and the depfile covers only the preprocessor.
        let mut late_inputs = env.path("NVVMIR_LIBRARY_DIR").map(|dir| fs::list(&dir)).unwrap_or_default();
        if let Some(include) = search_dirs.iter().find(|dir| dir.join("crt/host_runtime.h").exists()) {
            late_inputs.extend(
                fs::list(&include.join("crt")).into_iter().chain([include.join("fatbinary_section.h")]),
            );
        }
        for file in late_inputs {
            self.key.field(std::fs::read(file).unwrap_or_default());
        }
        Ok((search_dirs, host_flags))
    }

    /// Returns the search folders. Clang's listing names the device passes, their bitcode, the linker and the bundler.
    fn add_hipcc(&mut self, probe: Probe) -> Result<Vec<PathBuf>, Uncacheable> {
        let steps = self.steps(probe, "-c")?;
        for (program, args) in steps.iter().filter_map(|words| words.split_first()) {
            refuse_untracked(args)?;
            self.add_program(program.as_ref(), probe.env)?;
            for arg in self.lasting(args) {
                self.key.field(self.roots.hide(arg));
                if arg.ends_with(".bc") {
                    self.key.field(std::fs::read(arg).cannot("read", arg.as_ref())?);
                }
            }
        }
        let env = &self.with_temporary_folder(probe.env)?;
        self.add_preprocessor(Probe { env, ..probe }).map(|(dirs, _)| dirs)
    }

    fn linker_key(mut self, driver: &Path, env: &Environment) -> Result<KeyHasher, Uncacheable> {
        let object = self.scratch.join("linked.o");
        fs::write(&object, "")?;
        let steps = self.steps(Probe { driver, flags: &[], empty: &object, env }, "-shared")?;
        self.add_steps(&steps);
        self.add_helper(Command::new(driver, env), "ld", env)?;
        Ok(self.key)
    }

    /// The commands that the driver would run for the option `job`.
    fn steps(&self, probe: Probe, job: &str) -> Result<Vec<Vec<String>>, Uncacheable> {
        let Probe { driver, flags, empty, env } = probe;
        let ask = Command::new(driver, &self.with_temporary_folder(env)?).args(flags);
        let ask = ask.args(["-###", job]).arg(empty);
        let listing = ask.arg("-o").arg(self.scratch.join("empty.o")).output(DEADLINE, self.cancel)?.stderr;
        let steps: Vec<_> = listing.lines().filter_map(words_of_step).collect();
        match steps.is_empty() {
            true => Err(Uncacheable(format!("{} -### lists no steps", driver.display()))),
            false => Ok(steps),
        }
    }

    fn add_steps(&mut self, steps: &[Vec<String>]) {
        for word in self.lasting(&steps.concat()) {
            self.key.field(self.roots.hide(word));
        }
    }

    fn with_temporary_folder(&self, env: &Environment) -> Result<Environment, Uncacheable> {
        let (mut env, folder) = (env.clone(), self.scratch.join("temporary"));
        fs::create_dir(&folder)?;
        env.set("TMPDIR", folder);
        Ok(env)
    }

    /// `args` without those of Clang's that differ from run to run: a temporary file, or a hash of the source's path.
    fn lasting<'w>(&self, args: &'w [String]) -> Vec<&'w str> {
        let temporary = text(&self.scratch.join("temporary"));
        let is_incidental = |arg: &str| arg.starts_with("-cuid=") || arg.contains(&temporary);
        args.iter().map(String::as_str).filter(|arg| !is_incidental(arg)).collect()
    }

    /// Returns the search folders.
    fn add_host(&mut self, probe: Probe) -> Result<Vec<PathBuf>, Uncacheable> {
        let (search_dirs, is_wrapper) = self.add_preprocessor(probe)?;
        // It may add flags that the preprocessor never gets, such as the assembler's.
        if is_wrapper {
            let steps = self.steps(probe, "-c")?;
            steps.iter().try_for_each(|words| refuse_untracked(words))?;
            self.add_steps(&steps);
        }
        Ok(search_dirs)
    }

    /// Returns the search folders, and whether the driver hands its work to another.
    fn add_preprocessor(&mut self, probe: Probe) -> Result<(Vec<PathBuf>, bool), Uncacheable> {
        let Probe { driver, flags, empty, env } = probe;
        self.add_program(driver, env)?;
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
        self.key.field(self.roots.hide(search_list));
        for line in preamble.lines() {
            if let Some(words) = words_of_step(line) {
                refuse_untracked(&words)?;
                // GCC does not quote the program, whose path may hold spaces.
                let program = line.split(" -").next().unwrap_or(line).trim_matches([' ', '"']);
                self.add_program(program.as_ref(), env)?;
                let kept = self.lasting(&words).join(" ");
                self.key.field(self.roots.hide(&kept));
            } else if line.contains(" version ") || line.starts_with("Target:") {
                self.key.field(line);
                if line.contains(" version ") && self.tools.version.is_empty() {
                    self.tools.version = line.trim().into();
                }
            } else if let Some(dir) = line.strip_prefix("ignoring nonexistent directory ") {
                self.absent_dirs.push(env.absolute(dir.trim_matches('"')));
            } else if line.starts_with("Reading specs from") {
                self.key
                    .field(std::fs::read(line.trim_start_matches("Reading specs from ")).unwrap_or_default());
            }
        }
        self.add_helper(ask, "as", env)?;
        let real = |program: &Path| env.which(program)?.canonicalize().ok();
        let is_wrapper = match preamble.lines().find_map(|line| line.strip_prefix("COLLECT_GCC=")) {
            Some(gcc) => real(gcc.as_ref()) != real(driver),
            None => real(driver).is_none_or(|real| !fs::name(&real).contains("clang") || is_script(&real)),
        };
        let for_quotes = search_list.lines().take_while(|line| !line.starts_with("#include <"));
        self.quote_dirs = for_quotes.filter(|line| line.starts_with(' ')).count();
        let dirs = search_list.lines().filter_map(|line| line.strip_prefix(' '));
        Ok((dirs.map(|dir| env.dir().join(dir)).collect(), is_wrapper))
    }

    /// The program that `driver` runs as `name`, if there is one: Clang has its assembler built in.
    fn add_helper(&mut self, driver: Command, name: &str, env: &Environment) -> Result<(), Uncacheable> {
        let said = driver.arg(format!("-print-prog-name={name}")).output(DEADLINE, self.cancel)?.stdout;
        env.which(said.trim()).map_or(Ok(()), |program| self.add_program(&program, env))
    }

    fn add_program(&mut self, program: &Path, env: &Environment) -> Result<(), Uncacheable> {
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
        self.key.field(self.programs[&path].as_bytes());
        self.tools.programs.insert(fs::name(&path), short(&self.programs[&path]));
        Ok(())
    }
}

/// Clang quotes each word, and GCC only some. Both indent a step by one space.
fn words_of_step(line: &str) -> Option<Vec<String>> {
    line.strip_prefix(' ').filter(|step| !step.starts_with(['(', ' '])).and_then(shlex::split)
}

fn is_script(program: &Path) -> bool {
    let mut start = [0; 2];
    std::fs::File::open(program).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"#!"
}
