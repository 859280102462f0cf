//! Why a Python build compiled no kernels, as far as what it looked at tells.

use std::path::Path;

use gpurig_host::Environment;

use super::reads::Record;

const MOST_NAMED: usize = 8;
/// Words in the name of a variable that is about compiled code.
const OF_CODE: [&str; 14] = [
    "CUDA",
    "GPU",
    "ROCM",
    "HIP",
    "NVCC",
    "KERNELS",
    "KERNEL",
    "OPS",
    "EXT",
    "EXTENSION",
    "EXTENSIONS",
    "CPP",
    "NATIVE",
    "COMPILE",
];
/// Words in the name of one that turns something on or off.
const OF_SWITCHES: [&str; 7] = ["BUILD", "WITH", "ENABLE", "DISABLE", "SKIP", "NO", "USE"];
/// They name a toolchain, or gpurig has already set them in favour of the kernels.
const ENDS_OF_OTHERS: [&str; 8] =
    ["_HOME", "_PATH", "_LIST", "_FLAGS", "_VERSION", "_THREADS", "FORCE_CUDA", "FORCE_BUILD"];

#[derive(Debug, Default)]
pub(crate) struct Intent {
    /// Whether it never so much as looked for a way to compile.
    pub(crate) is_pure_python: bool,
    /// The variables and options that may turn its kernels on, the likeliest first.
    pub(crate) switches: Vec<String>,
}

impl Intent {
    /// From the record in `file`. `options` are those that its `setup.py` takes from the command line.
    pub(super) fn read(file: &Path, options: &[String], env: &Environment) -> Self {
        let Some(record) = Record::read(file) else { return Self::default() };
        let has_word = |name: &str, words: &[&str]| name.split('_').any(|word| words.contains(&word));
        let loaded_torchs_builder =
            record.modules.iter().any(|file| file.ends_with("torch/utils/cpp_extension.py"));
        let asked = record.own.iter().any(|name| has_word(name, &OF_CODE));

        let mut names: Vec<_> =
            record.own.iter().filter(|name| !ENDS_OF_OTHERS.iter().any(|end| name.ends_with(end))).collect();
        names.retain(|name| has_word(name, &OF_CODE) || has_word(name, &OF_SWITCHES));
        names.sort_by_key(|name| {
            (env.get(name).is_none(), !has_word(name, &OF_CODE), !has_word(name, &OF_SWITCHES))
        });
        let variables = names
            .into_iter()
            .map(|name| name.clone() + if env.get(name).is_some() { " (which is set)" } else { "" });
        let options = options.iter().map(|option| format!("-C--build-option={option}"));
        let mut switches: Vec<_> = variables.chain(options).collect();
        if switches.len() > MOST_NAMED {
            let more = switches.split_off(MOST_NAMED).len();
            switches.push(format!("and {more} more in its setup.py"));
        }
        Self {
            is_pure_python: !loaded_torchs_builder
                && !asked
                && switches.is_empty()
                && record.ran_only_plain_programs(None),
            switches,
        }
    }
}
