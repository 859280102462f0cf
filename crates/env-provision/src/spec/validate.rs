//! What each value of a spec must look like.

use ext_builder::flash_attn::{Dtype, Feature, KernelName};
use ext_builder::manifest::Frameworks;
use ext_builder::{ArchList, ByteSize};
use gpurig_host::address::Address;
use gpurig_host::toml_file::{Checked, check_each, check_one, matching, mistake};
use gpurig_host::{Error, Result};

use super::model::{Manager, Model};
use super::template::{Template, is_variable_name, variables_in_order};

pub(crate) fn name(text: &str) -> Result<()> {
    if ["base", "root"].contains(&text) {
        return Err(Error::input(format!("`{text}` is conda's own environment"), "choose another name"));
    }
    matching(text, r"[\p{L}0-9_][\p{L}0-9_.+-]{0,59}", "an environment's name", "my-project")
}

pub(crate) fn python(text: &str) -> Result<()> {
    matching(text, r"3\.[0-9]{1,2}(\.[0-9]{1,3})?", "a version of Python", "\"3.12\"")
}

/// It becomes an argument, or a line of a requirements file, and must not pass for an option.
fn plain(text: &str, kind: &str, example: &str) -> Result<()> {
    matching(text, r"[^\s\p{Cc}-](\P{Cc}*[^\\\p{Cc}])?", kind, example)
}

pub(crate) fn requirement(text: &str) -> Result<()> {
    plain(text.strip_prefix("-e ").unwrap_or(text), "a requirement", "numpy>=1.24")
}

pub(crate) fn conda_package(text: &str) -> Result<()> {
    // `channel::name` would reach past the spec's one channel.
    matching(
        text,
        r"[A-Za-z0-9_][A-Za-z0-9_.+*=<>!~,| -]*",
        "a conda package",
        "cmake>=3.26, without a channel",
    )
}

pub(crate) fn channel(text: &str) -> Result<()> {
    matching(text, r"[^\s\p{Cc}-][^\s\p{Cc}]*", "one conda channel", "conda-forge")
}

pub(super) fn index(text: &str) -> Result<()> {
    matching(text, r"(https?|file)://[^\s\p{Cc}]+", "an index's address", "https://example.com/whl/cu126")
}

pub(super) fn module(text: &str) -> Result<()> {
    matching(text, r"[\w/][\w./+@:=~-]*", "a module's name", "cuda/12.4")
}

pub(super) fn release(text: &str) -> Result<()> {
    matching(text, r"v?[0-9][0-9a-z.]*", "a release", "2.8.3")
}

fn import(text: &str) -> Result<()> {
    let pattern = r"W(\.W)*(:W(\.W)*)?".replace('W', r"[\p{L}_]\w*");
    matching(text, &pattern, "a module, or a name from a module", "torch or torch.nn:Linear")
}

fn path(text: &str) -> Result<()> {
    matching(text, r"\P{Cc}+", "a path", ".cache/models")?;
    Template::parse(text).map(drop)
}

/// An empty entry, or one with a colon, would put the working folder on the list.
fn list_entry(text: &str) -> Result<()> {
    matching(text, "[^:]+", "one folder", "src").and_then(|()| path(text))
}

fn line(text: &str) -> Result<()> {
    matching(text, r"\P{Cc}*", "a single line", "\"short\"")
}

fn parses<T: std::str::FromStr<Err = Error>>(text: &str) -> Result<()> {
    text.parse::<T>().map(drop)
}

fn check_address(key: &str, address: Option<&Address>, check: impl Fn(&str) -> Result<()>) -> Checked {
    check_one(key, address.map(|address| address.expose().into()).as_ref(), check)
}

pub(super) fn check(model: &Model) -> Checked {
    check_one("name", Some(&model.name), name)?;
    check_one("python", Some(&model.python), python)?;
    check_one("root", model.root.as_ref(), path)?;
    check_one("prefix", model.prefix.as_ref(), path)?;
    check_each("packages", &model.packages, requirement)?;
    check_each("overrides", &model.overrides, requirement)?;
    check_each("requirements", &model.requirements, path)?;
    check_address("conda.channel", Some(&model.conda.channel), channel)?;
    check_one("conda.root", model.conda.root.as_ref(), path)?;
    check_each("conda.packages", &model.conda.packages, conda_package)?;
    if model.manager == Some(Manager::Venv) && !model.conda.packages.is_empty() {
        return mistake(
            "conda.packages",
            Error::input("a venv cannot hold conda packages", "remove them, or `manager`"),
        );
    }
    if let Some(torch) = &model.torch {
        check_one("torch.version", torch.version.as_ref(), requirement)?;
        check_address("torch.index", torch.index.as_ref(), index)?;
    }
    check_each("modules.load", &model.modules.load, module)?;
    check_one("modules.init", model.modules.init.as_ref(), path)?;
    check_each("checks.imports", &model.checks.imports, import)?;
    builds(model).and_then(|()| variables(model)).and_then(|()| slurm(model))
}

fn builds(model: &Model) -> Checked {
    check_one("build.arch", model.build.arch.as_ref(), parses::<ArchList>)?;
    check_one("build.memory", model.build.memory.as_ref(), parses::<ByteSize>)?;
    if let Some(flash) = &model.flash_attn {
        check_one("flash-attn.version", flash.version.as_ref(), release)?;
        check_one("flash-attn.source", flash.source.as_ref(), path)?;
        check_each("flash-attn.for-model", flash.models(), path)?;
        check_each("flash-attn.dtypes", &flash.dtypes, parses::<Dtype>)?;
        check_each("flash-attn.kernels", &flash.kernels, parses::<KernelName>)?;
        check_each("flash-attn.with", &flash.with, parses::<Feature>)?;
        check_each("flash-attn.without", &flash.without, parses::<Feature>)?;
    }
    for (index, extension) in model.extensions.iter().enumerate() {
        let key = |name| format!("extensions.{index}.{name}");
        check_address(&key("source"), Some(&extension.source), |text| {
            plain(text, "a source", "causal-conv1d or ./kernels").and_then(|()| path(text))
        })?;
        check_one(&key("recipe"), extension.recipe.as_ref(), path)?;
        check_one(&key("framework"), extension.framework.as_ref(), parses::<Frameworks>)?;
        if model.extensions[..index].iter().any(|earlier| earlier.source == extension.source) {
            return mistake(
                &key("source"),
                Error::input("this extension is listed twice", "remove one of them"),
            );
        }
    }
    Ok(())
}

fn variables(model: &Model) -> Checked {
    let mut seen = std::collections::BTreeSet::new();
    let mut key_of = |table: &str, name: &str| -> Checked<String> {
        let key = format!("{table}.{name}");
        if !is_variable_name(name) {
            let message = format!("`{}` is not a variable's name", name.escape_debug());
            mistake(&key, Error::input(message, "write one such as HF_HOME"))?;
        } else if !seen.insert(name.to_owned()) {
            mistake(&key, Error::input(format!("{name} is set twice"), "keep it in one table"))?;
        }
        Ok(key)
    };
    for (name, text) in &model.caches {
        check_one(&key_of("caches", name)?, Some(text), path)?;
    }
    for (name, text) in &model.variables {
        check_one(&key_of("variables", name)?, Some(text), |text| Template::parse(text).map(drop))?;
    }
    for (name, entries) in &model.paths {
        check_each(&key_of("paths", name)?, entries, list_entry)?;
    }
    variables_in_order(model, "/".as_ref()).map(drop)
}

fn slurm(model: &Model) -> Checked {
    let slurm = &model.slurm;
    check_one("slurm.time", Some(&slurm.time).filter(|time| !time.is_empty()), |text| {
        gpurig_slurm::time_limit(text).map(drop)
    })?;
    check_one("slurm.mem", Some(&slurm.mem), |text| {
        matching(text, "([0-9]+([KMGTkmgt][Bb]?)?)?", "an amount of memory", "160G")
    })?;
    check_one("slurm.job-name", slurm.job_name.as_ref(), line)?;
    let texts = [
        ("output", &slurm.output),
        ("error", &slurm.error),
        ("mail-type", &slurm.mail_type),
        ("account", &slurm.account),
        ("partition", &slurm.partition),
    ];
    texts.into_iter().try_for_each(|(key, text)| check_one(&format!("slurm.{key}"), Some(text), line))?;
    check_each("slurm.flags", &slurm.flags, |text| {
        matching(text, r"--[a-z-]+(=\P{Cc}*)?", "a long flag of sbatch", "--qos=high")
    })
}
