//! A manifest as the pipeline sees it.

use std::path::{Path, PathBuf};

use gpurig_host::{ByteSize, Context, Error, Result};
use toolchain_probe::{Dialect, Framework};

use super::FILE_NAME;
use super::choices::Choices;
use super::cmake;
use super::commands::{Commands, CoreFolder};
use super::contents::{Members, joined};
use super::model::{Backend, Extension, Manifest, When};
use super::module::Module;
use super::version::Stamp;
use crate::base::options::Options;
use crate::base::package::{Checks, Package};
use crate::base::unit::is_gpu_source;
use crate::compile::{CompileSession, Link};
use crate::frontend::{Candidate, Detected, Detector, Frontend, Product, Request};
use crate::source::{Tree, files_under, is_shipped};
use crate::toolchain::{Requirements, Survey, Target};
use crate::wheel::Content;

pub(in crate::frontend) const DETECTOR: Detector =
    Detector { files: &[FILE_NAME], by_name: |_| Ok(None), by_files: detect };

struct Build {
    manifest: Manifest,
    choices: Choices,
    selection: Option<String>,
    /// The project's, before anything is generated.
    files: Vec<String>,
    check: Option<String>,
    target: Option<Target>,
    requirements: Requirements,
}

/// A recipe chooses the `setup.py` of a project that has both.
fn detect(&Candidate { request, context, .. }: &Candidate, tree: Option<&Tree>) -> Detected {
    let has = |name: &str| tree.is_some_and(|tree| tree.root().join(name).is_file());
    let manifest = match (&request.manifest, request.is_for_own_build()) {
        (Some(manifest), false) => Some(manifest.clone()),
        (None, false) => tree.filter(|_| has(FILE_NAME)).map(Manifest::of_tree).transpose()?,
        (None, true) if has("setup.py") || !has(FILE_NAME) => None,
        _ if request.recipe.is_none() => {
            let fix = "leave them out, and choose with --with and --without";
            return Err(Error::input(
                "config settings are for a Python backend, and a manifest has none",
                fix,
            ));
        }
        _ => {
            let fix = "put the recipe's keys in the manifest's [package]";
            return Err(Error::input("a recipe and a manifest each say how to build", fix));
        }
    };
    let Some((manifest, tree)) = manifest.zip(tree) else { return Ok(None) };
    Ok(Some(Box::new(prepare(manifest, request, tree, context)?)))
}

/// Whatever is wrong with the manifest's files is told here, before any tool is installed.
fn prepare(manifest: Manifest, request: &Request, tree: &Tree, context: &Context) -> Result<Build> {
    manifest.validate()?;
    let (root, options) = (tree.root(), &request.options);
    let features = manifest.features_on(request, context.env)?;
    let check = manifest.read_named("package.check", manifest.package.check.as_ref(), root)?;
    manifest.python_files(root)?;
    manifest.metadata("", root)?;
    let lists = manifest.cmake.as_ref().map(|cmake| joined(&[cmake.folder(), "CMakeLists.txt"]));
    let lists = manifest.read_named("cmake.source", lists.as_ref(), root)?;

    let files = files_under(root);
    let target = Target::look(options, manifest.needs_torch(&request.frameworks), context)?;
    let uses_gpu = options.arch.is_some() || manifest.uses_gpu(&files, lists.as_deref());
    let platform = request.platform(target.as_ref(), context.env)?.filter(|_| uses_gpu);
    let choices = manifest.choose(features, request, target.as_ref(), platform, context)?;
    manifest.modules(&choices, &Stamp::expected(platform), &files)?;
    let archs = request.archs(manifest.dialect(), platform, context)?;
    let requirements =
        Requirements { platform, archs, torch: choices.frameworks.contains(&Framework::Pytorch) };
    let selection = choices.flags(&manifest, request.cpu_only);
    Ok(Build { manifest, choices, selection, files, check, target, requirements })
}

impl Manifest {
    fn dialect(&self) -> Dialect {
        if self.cmake.is_some() { Dialect::TransformerEngine } else { Dialect::Usual }
    }

    /// Host code that calls a GPU's libraries needs the toolkit too. `lists` is the text of `CMakeLists.txt`.
    fn uses_gpu(&self, files: &[String], lists: Option<&str>) -> bool {
        let is_gpu_library = |name: &String| {
            ["cu", "nv", "hip", "roc", "nccl", "rccl"].iter().any(|start| name.starts_with(start))
        };
        let needs_toolkit = |extension: &Extension| {
            let is_for_gpu =
                |when: &When| when.backend.is_some() || when.libraries.iter().any(is_gpu_library);
            extension.libraries.iter().any(is_gpu_library) || extension.when.iter().any(is_for_gpu)
        };
        files.iter().any(|file| is_gpu_source(file))
            || lists.is_some_and(|text| text.contains("CUDA") || text.contains("HIP"))
            || self.extensions.iter().any(needs_toolkit)
    }
}

impl Frontend for Build {
    fn requirements(&self) -> &Requirements {
        &self.requirements
    }

    fn dialect(&self) -> Dialect {
        self.manifest.dialect()
    }

    fn target(&self, _: &Options, _: &Context) -> Result<Option<Target>> {
        Ok(self.target.clone())
    }

    fn package(&self, survey: &Survey) -> Result<Package> {
        let (manifest, stamp) = (&self.manifest, Stamp::of(survey));
        let modules = manifest.modules(&self.choices, &stamp, &self.files)?;
        let sources = || modules.iter().flat_map(|module| &module.sources);
        let core = manifest.cmake.as_ref().map(|cmake| joined(&[cmake.folder()]));
        let core_has_kernels = core.is_some_and(|dir| {
            self.files
                .iter()
                .any(|file| Path::new(file).starts_with(&dir) && is_gpu_source(file) && is_shipped(file))
        });

        let everything =
            manifest.package.packages.iter().chain(modules.iter().map(|module| &module.name)).cloned();

        let mut build_requires = manifest.package.build_requires.clone();
        let facts = survey.target.as_ref().map(|target| &target.facts);
        if manifest.cmake.is_some() && facts.is_none_or(|facts| facts.cmake.chosen.is_none()) {
            build_requires.push("cmake>=3.18".into());
        }
        if self.choices.frameworks.contains(&Framework::Jax)
            && facts.is_none_or(|facts| facts.pybind11.is_none())
        {
            build_requires.push("pybind11".into());
        }
        Ok(Package {
            name: manifest.package.name.clone(),
            version: stamp.full_version(&manifest.package)?,
            selection: self.selection.clone(),
            has_known_inputs: manifest.cmake.is_none(),
            unit_count: sources().count(),
            build_requires,
            conflicts: manifest.package.conflicts.clone(),
            has_gpu_code: !stamp.is(Backend::Cpu)
                && manifest
                    .package
                    .gpu_code
                    .unwrap_or(core_has_kernels || sources().any(|file| is_gpu_source(file))),
            checks: Checks {
                modules: if manifest.package.imports.is_empty() {
                    everything.collect()
                } else {
                    manifest.package.imports.clone()
                },
                beside_nvidia: true,
                script: self.check.clone().filter(|_| !stamp.is(Backend::Cpu)),
                arguments: serde_json::json!({"features": self.choices.features, "frameworks": self.choices.frameworks}),
                ..Checks::default()
            },
            ..Package::default()
        })
    }

    fn fetch(&self, _: &Tree, _: &mut CompileSession) -> Result<Vec<String>> {
        Ok(self.manifest.package.dependencies.clone())
    }

    fn compile(&self, package: &Package, tree: &Tree, session: &mut CompileSession) -> Result<Product> {
        let (manifest, root, stamp) =
            (&self.manifest, tree.root(), Stamp::of_toolchain(session.toolchain(), &self.choices));
        session.reads().own.extend(manifest.features.values().filter_map(|feature| feature.env.clone()));
        let mut members = manifest.python_files(root)?;
        manifest.copy_headers(root, &mut members)?;
        if let Some(name) = &manifest.package.version_file {
            members.insert(
                joined(&[name]),
                Content::Text(stamp.version_file(&manifest.package, &self.choices.features)?),
            );
        }
        let mut modules = manifest.modules(&self.choices, &stamp, &self.files)?;
        for module in &modules {
            for dir in
                module.include_dirs.iter().chain(&module.library_dirs).filter(|dir| !root.join(dir).is_dir())
            {
                session
                    .build()
                    .context
                    .notice(format!("{} names the folder {dir}, which does not exist", module.name));
            }
            let commands = self.commands(module, root, &[], session);
            module.libraries.iter().try_for_each(|(name, key)| {
                commands.library(name).map(drop).map_err(|error| manifest.at(key, error))
            })?;
        }
        if stamp.is(Backend::Rocm) {
            self.manifest.hipify(&mut modules, &mut members, root, &self.files, session)?;
        }
        let (includes, core) = self.build_core(root, &mut members, session)?;
        let links = self.compile_modules(&modules, root, &includes, &core, &mut members, session)?;
        Ok(Product::Parts { links, members, metadata: manifest.metadata(&package.version, root)? })
    }
}

impl Build {
    fn commands<'a>(
        &self,
        module: &'a Module,
        root: &'a Path,
        more_includes: &'a [PathBuf],
        session: &'a CompileSession,
    ) -> Commands<'a> {
        Commands { module, toolchain: session.toolchain(), root, debug: self.choices.debug, more_includes }
    }

    /// Returns its installed folders of headers and of libraries.
    fn build_core(
        &self,
        root: &Path,
        members: &mut Members,
        session: &mut CompileSession,
    ) -> Result<(Vec<PathBuf>, Vec<CoreFolder>)> {
        let Some(core) = &self.manifest.cmake else { return Ok(Default::default()) };
        // CMake reads what it likes.
        session.reads().is_open_ended = true;
        let to = core.install_to.clone().unwrap_or_else(|| self.manifest.wheel_name());
        let (prefix, is_real) = cmake::build(core, &root.join(core.folder()), &to, &self.choices, session)?;
        let installed = files_under(&prefix);
        if installed.is_empty() && is_real {
            return Err(self.manifest.at(
                "cmake",
                Error::input("CMake installed no file", "add install(TARGETS …) to CMakeLists.txt"),
            ));
        }
        let mut folders: Vec<CoreFolder> = Vec::new();
        for name in installed {
            let (file, member) = (prefix.join(&name), joined(&[&to, &name]));
            let on_disk = file.with_file_name("");
            if [".so", ".a"].iter().any(|ending| name.ends_with(ending))
                && folders.iter().all(|known| known.on_disk != on_disk)
            {
                folders.push(CoreFolder {
                    on_disk,
                    in_wheel: member.rsplit_once('/').unwrap_or_default().0.into(),
                });
            }
            // CMake links its HIP language without any of our shims.
            session.note_linked(&file);
            members.insert(member, Content::File(file));
        }
        Ok((vec![prefix.join("include")], folders))
    }

    fn compile_modules(
        &self,
        modules: &[Module],
        root: &Path,
        includes: &[PathBuf],
        core: &[CoreFolder],
        members: &mut Members,
        session: &mut CompileSession,
    ) -> Result<Vec<Link>> {
        let work = &session.build().work.build;
        let mut units = Vec::new();
        for module in modules {
            let commands = self.commands(module, root, includes, session);
            units.extend(module.sources.iter().map(|source| commands.unit(source, &work.join("objects"))));
        }
        units.iter_mut().try_for_each(|unit| session.adopt(unit, true))?;
        session.raise_standard(&mut units);
        if units.is_empty() {
            return Ok(Vec::new());
        }
        session.test_toolchain()?;
        session.compile(&units, ByteSize(0))?;
        let mut objects = units.iter().map(|unit| unit.output.as_path());
        let link = |module: &Module| {
            let commands = self.commands(module, root, includes, session);
            let (output, joined_kernels) =
                (work.join("modules").join(commands.member()), work.join("device-link.o"));
            let mut own: Vec<_> = objects.by_ref().take(module.sources.len()).collect();
            let device_link = commands.device_link(&own, &joined_kernels);
            own.extend(device_link.is_some().then_some(&*joined_kernels));
            members.insert(commands.member(), Content::File(output.clone()));
            let args = commands.link_args(&own, core, &output)?;
            Ok(Link { name: module.name.clone(), device_link, args, dir: root.into(), output })
        };
        modules.iter().map(link).collect()
    }
}
