//! Finding `[tool.gpurig]`, and reading each key or the variable that takes its place.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gpurig_host::toml_file::{FORMAT_VERSION, LARGEST_FILE, TomlFile};
use gpurig_host::{Environment, Error, Result, text};
use toml::Value;

const VERSION: &str = "schema-version";
const KEYS: [&str; 16] = [
    "arch",
    "dtypes",
    "for-model",
    "head-dims",
    "inference",
    "jobs",
    "kernels",
    "memory",
    "offline",
    "on-demand",
    "packages",
    "push",
    VERSION,
    "shared-cache",
    "with",
    "without",
];

pub(super) struct Table {
    file: TomlFile,
    folder: PathBuf,
    /// `None` if the file has no such table.
    values: Option<toml::Table>,
}

impl Table {
    pub(super) fn find(folder: &Path) -> Result<Self> {
        for path in
            folder.ancestors().map(|dir| dir.join("pyproject.toml")).filter(|path| is_of_a_project(path))
        {
            let text = text::read(&path, LARGEST_FILE)?;
            // A file that does not speak of us is none of our business, even if it is broken.
            if text.contains("gpurig") {
                let table = Self::parse(&path, &text)?;
                if table.values.is_some() {
                    return Ok(table);
                }
            }
        }
        Self::parse(&folder.join("pyproject.toml"), "")
    }

    pub(super) fn parse(path: &Path, text: &str) -> Result<Self> {
        let file = TomlFile::new(path, text);
        let values = match file.parse::<toml::Table>()?.get("tool").and_then(|tool| tool.get("gpurig")) {
            None => None,
            Some(Value::Table(values)) => Some(values.clone()),
            Some(_) => {
                return Err(file.locate("tool.gpurig", Error::input("not a table", "write [tool.gpurig]")));
            }
        };
        Ok(Self { file, folder: path.with_file_name(""), values })
    }

    /// Fails for a later version, or an unknown key.
    pub(super) fn check(&self) -> Result<()> {
        if let Some(version) =
            self.get(VERSION).filter(|value| value.as_integer() != Some(FORMAT_VERSION.into()))
        {
            let message = format!("this gpurig reads {VERSION} {FORMAT_VERSION}, and not {version}");
            return Err(self.locate(VERSION, Error::input(message, "upgrade gpurig, or correct the number")));
        }
        match self.values.iter().flat_map(toml::Table::keys).find(|key| !KEYS.contains(&key.as_str())) {
            Some(key) => {
                let fix = format!("the keys are {}", KEYS.join(", "));
                Err(self.locate(key, Error::input(format!("unknown key `{key}`"), fix)))
            }
            None => Ok(()),
        }
    }

    /// A list, whose words may also stand in one text.
    pub(super) fn words<T>(
        &self,
        key: &str,
        variable: &str,
        env: &Environment,
        parse: impl Fn(&str) -> Result<T>,
    ) -> Result<Vec<T>> {
        let all = |texts: &[String]| {
            let words = texts.iter().flat_map(|text| text.split([',', ';', ' ']));
            words.filter(|word| !word.is_empty()).map(&parse).collect()
        };
        Ok(self.read(key, variable, env, |texts, _| all(texts))?.unwrap_or_default())
    }

    /// Paths are relative to the file, or else to the working folder. Only in a variable do commas part them.
    pub(super) fn paths(
        &self,
        key: &str,
        variable: &str,
        env: &Environment,
        resolve: impl Fn(&str, &Path) -> PathBuf,
    ) -> Result<Vec<PathBuf>> {
        let is_variable = env.get(variable).is_some();
        let all = |texts: &[String], folder: &Path| {
            let names = texts.iter().flat_map(|text| text.split(|c| c == ',' && is_variable)).map(str::trim);
            Ok(names.filter(|name| !name.is_empty()).map(|name| resolve(name, folder)).collect())
        };
        Ok(self.read(key, variable, env, all)?.unwrap_or_default())
    }

    pub(super) fn one<T>(
        &self,
        key: &str,
        variable: &str,
        env: &Environment,
        parse: impl Fn(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        self.place(key, variable, env, |text, _| parse(text))
    }

    /// Likewise for a value that may be a path, with the folder that it is relative to.
    pub(super) fn place<T>(
        &self,
        key: &str,
        variable: &str,
        env: &Environment,
        parse: impl Fn(&str, &Path) -> Result<T>,
    ) -> Result<Option<T>> {
        self.read(key, variable, env, |texts, folder| match texts {
            [text] => parse(text.trim(), folder),
            _ => Err(Error::input("it takes one value", "remove the brackets")),
        })
    }

    fn read<T>(
        &self,
        key: &str,
        variable: &str,
        env: &Environment,
        parse: impl Fn(&[String], &Path) -> Result<T>,
    ) -> Result<Option<T>> {
        if let Some(parsed) = env.parse(variable, |text| parse(&[text.into()], env.dir()))? {
            return Ok(Some(parsed));
        }
        let Some(value) = self.get(key) else { return Ok(None) };
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let texts = items.iter().map(|item| match item {
            Value::String(text) => Ok(text.clone()),
            Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Ok(item.to_string()),
            _ => {
                Err(Error::input("a list or a table cannot stand here", "write a value, or a list of values"))
            }
        });
        let parsed = texts.collect::<Result<Vec<_>>>().and_then(|texts| parse(&texts, &self.folder));
        parsed.map(Some).map_err(|error| self.locate(key, error))
    }

    fn get(&self, key: &str) -> Option<&Value> {
        self.values.as_ref()?.get(key)
    }

    fn locate(&self, key: &str, error: Error) -> Error {
        self.file.locate(&format!("tool.gpurig.{key}"), error)
    }
}

/// In a folder such as `/tmp`, anyone could have left it, and its shared cache would supply code.
fn is_of_a_project(path: &Path) -> bool {
    const OPEN_TO_ALL: u32 = 0o1002;
    let is_open = path.with_file_name("").metadata().is_ok_and(|dir| dir.mode() & OPEN_TO_ALL == OPEN_TO_ALL);
    let is_ours = |link: Metadata| [0, rustix::process::geteuid().as_raw()].contains(&link.uid());
    path.is_file() && (!is_open || path.symlink_metadata().is_ok_and(is_ours))
}
