//! Answering a narrowed flash-attn wheel, which a running job has asked for a kernel.

mod libraries;
mod turns;

use std::path::PathBuf;
use std::sync::Once;

use gpurig_host::text::clock;
use gpurig_host::{ByteSize, CancelToken, Context, Environment, Error, Result, vars};
use libraries::Libraries;
use toolchain_probe::{Arch, CudaToolkit, Dialect, Platform, fit};
use turns::{Lock, Space, Turns};

use super::logs;
use super::mode::Mode;
use super::sharing::Sharing;
use crate::base::context::{BuildContext, Parallelism};
use crate::base::event::{Event, OnEvent};
use crate::base::options::Options;
use crate::base::package::Package;
use crate::base::workdir::{ScratchDirs, WorkDir};
use crate::cache::{PrivateCaches, SharedCache, allows_loading};
use crate::compile::{CompileSession, Room, Work};
use crate::frontend::flash_attn::first_use::{self, Call, Recipe, UNIT_MEMORY, sources, used};
use crate::frontend::flash_attn::{KernelName, PACKAGES};
use crate::settings::Settings;
use crate::toolchain::{Requirements, Survey, Target, Toolchain, settings};
use crate::wheel::verify::Verifier;

/// Into how many compiles a kernel may be split, for each target.
const MOST_PARTS: usize = 3;

/// Records the kernel that `call`, a wheel's JSON, asks for. Unless the wheel has it, returns a library that does.
#[doc(hidden)]
pub fn provide_kernel(
    call: &str,
    env: &Environment,
    cancel: &CancelToken,
    on_event: &(dyn Fn(Event) + Sync),
) -> Result<Option<PathBuf>> {
    Context::run(env, cancel, on_event, |context| {
        let (call, caches) = (Call::parse(call)?, PrivateCaches::find(context));
        // The job matters more than its record.
        let _ = used::record(&call.kernel, &call.prefix, &caches);
        if call.has(&call.kernel) {
            return Ok(None);
        }
        let recipe = call.recipe.as_ref().ok_or_else(|| {
            Error::input(
                "only this source's own build can compile its kernels",
                "build the wheel again with it",
            )
        })?;
        let archs = recipe.targets(&call.gpus);
        let libraries = Libraries { caches: &caches, key: &recipe.key(&archs, &call.libc)[..32] };
        if let Some(library) = libraries.find(&call.kernel) {
            return Ok(Some(library));
        } else if env.switch(vars::GPURIG_NO_COMPILE)? == Some(true) {
            return Err(Error::input(format!("{} is set", vars::GPURIG_NO_COMPILE), "unset it"));
        }
        let turns = Turns::new(&caches.spare().or_else(|_| caches.writable())?)?;
        FirstUse { call: &call, recipe, archs, libraries, turns, context: *context, on_event }.run().map(Some)
    })
}

struct FirstUse<'a> {
    call: &'a Call,
    recipe: &'a Recipe,
    archs: Vec<Arch>,
    libraries: Libraries<'a>,
    turns: Turns,
    context: Context<'a>,
    on_event: &'a OnEvent<'a>,
}

/// The kernels that this process compiles, and the locks that keep others from doing so.
#[derive(Default)]
struct Batch {
    kernels: Vec<KernelName>,
    locks: Vec<Lock>,
}

impl FirstUse<'_> {
    fn run(&self) -> Result<PathBuf> {
        let Self { call: Call { kernel, is_training, .. }, libraries, turns, context, .. } = self;
        let lock = turns.take(&self.lock_name(kernel), context, |left| {
            let left = clock(left.as_secs_f64());
            context.notice(format!(
                "waiting about {left} for another process to compile flash-attn's kernel {kernel}"
            ));
        })?;
        if let Some(library) = libraries.find(kernel) {
            return Ok(library);
        }
        let mut options = Settings::read(context.env.dir(), context.env)?.flash_attn().options;
        (options.python, options.ptx_once) = (Some(self.call.python.clone()), self.recipe.ptx_once);
        let parallelism = settings::parallelism(options.jobs, Dialect::Usual, 1, context.env)?;
        let room = Room::local(context.env, options.memory, ByteSize(0), ByteSize(0)).bytes;
        let space = Space::here(parallelism.jobs, (room.0 / UNIT_MEMORY.0) as usize);

        let mut batch = Batch { kernels: vec![kernel.clone()], locks: vec![lock] };
        kernel
            .backward()
            .filter(|_| *is_training)
            .into_iter()
            .try_for_each(|next| self.join(next, &mut batch))?;
        let (neighbours, targets) = (kernel.neighbours(*is_training), self.archs.len());
        let wanted = (batch.kernels.len() + neighbours.len()) * MOST_PARTS * targets;
        let slots = turns.take_slots(wanted, &space, context)?;
        // One that may not be needed must not lengthen the wait by much, so it needs room for all its parts.
        let spare = slots.len().saturating_sub(batch.kernels.len() * targets) / (MOST_PARTS * targets);
        neighbours.into_iter().take(spare).try_for_each(|next| self.join(next, &mut batch))?;
        self.compile(&batch, &options, Parallelism { jobs: slots.len(), ..parallelism })
    }

    fn lock_name(&self, kernel: &KernelName) -> String {
        format!("{}-{kernel}", self.libraries.key)
    }

    /// Adds `kernel` to `batch`, unless it is at hand or another process is compiling it.
    fn join(&self, kernel: KernelName, batch: &mut Batch) -> Result<()> {
        if let Some(lock) = self.turns.try_take(&self.lock_name(&kernel))?
            && !self.call.has(&kernel)
            && self.libraries.find(&kernel).is_none()
        {
            batch.kernels.push(kernel);
            batch.locks.push(lock);
        }
        Ok(())
    }

    /// Returns the library of the first kernel.
    fn compile(&self, batch: &Batch, options: &Options, parallelism: Parallelism) -> Result<PathBuf> {
        let caches = self.libraries.caches;
        let cache = caches.usual_if_writable().and_then(allows_loading).or_else(|why| {
            let spare = allows_loading(caches.spare()?)?;
            self.context.notice(format!("{why}, so kernels are kept in {}", spare.display()));
            Ok::<_, Error>(spare)
        })?;
        let (mut env, mut context) = (self.context.env.clone(), self.context);
        self.recipe.restore_variables(env.set(vars::GPURIG_CACHE_DIR, &cache));
        context.env = &env;
        let work = &WorkDir::create(&ScratchDirs::default(), &context)?;
        let announced = Once::new();
        let on_event = &|event| match event {
            Event::Progress(progress) => announced.call_once(|| {
                batch.locks.iter().for_each(|lock| lock.expect_to_hold(progress.time_left));
                let names: Vec<_> = batch.kernels.iter().map(KernelName::to_string).collect();
                let (names, left) = (names.join(", "), clock(progress.time_left.as_secs_f64()));
                context
                    .notice(format!("compiling flash-attn's {names} on first use, which takes about {left}"));
            }),
            other => (self.on_event)(other),
        };
        let downloads = Mode::Build.downloads(options);
        let build = BuildContext { options, downloads, parallelism, work, context, on_event };
        let shared =
            Sharing::read(options, &env)?.and_then(|asked| asked.open(options, parallelism.jobs, context));
        let made = self.make(&batch.kernels, build, shared.as_ref());
        shared.map(SharedCache::close);
        let made = made.map_err(|error| logs::with_lasting_log(error, &context))?;
        let kept =
            batch.kernels.iter().zip(made).map(|(kernel, made)| self.libraries.add(kernel, &made, &cache));
        Ok(kept.collect::<Result<Vec<_>>>()?.swap_remove(0))
    }

    fn make(
        &self,
        kernels: &[KernelName],
        build: BuildContext,
        shared: Option<&SharedCache>,
    ) -> Result<Vec<PathBuf>> {
        let BuildContext { options, downloads, work, context, .. } = build;
        // Any cache will do for the source, which is checked by its hash.
        let places: Vec<_> = self.context.cache_dir().into_iter().chain(context.cache_dir()).collect();
        let tree = sources::obtain(self.recipe, &places, downloads, work, &context)?;
        let requirements =
            Requirements { platform: Some(Platform::Cuda), archs: self.archs.clone(), torch: true };
        let survey = self.survey(&requirements, options, &context)?;
        let toolchain = Toolchain::assemble(survey, work, &context)?;
        let (target, package) = (toolchain.target.clone(), Package::default());
        let verifier = Verifier::new(build, &target, &requirements, &package);
        let mut session =
            CompileSession::new(build, Work::Compile, toolchain, PACKAGES[0], &tree, &verifier, shared)?;
        first_use::compile(kernels, self.recipe, &tree, &mut session)
    }

    /// With the release of nvcc that built the wheel, if that is here. A cache that cannot be written to may have it.
    fn survey(&self, requirements: &Requirements, options: &Options, context: &Context) -> Result<Survey> {
        let target = Target::look(options, true, context)?;
        let (mut env, mut reading) = (context.env.clone(), *context);
        self.libraries
            .caches
            .all()
            .first()
            .into_iter()
            .for_each(|cache| _ = env.set(vars::GPURIG_CACHE_DIR, cache));
        reading.env = &env;
        let mut toolkits = CudaToolkit::discover(target.as_ref().map(|target| &target.python), &reading);
        toolkits.extend(gpurig_python::cached_toolkits(&reading)?);
        let is_same = |toolkit: &CudaToolkit| {
            Some(toolkit.version) == self.recipe.cuda
                && fit::toolkit(toolkit, toolkit.version, &self.archs).is_ok()
        };
        let mut chosen = env.clone();
        if let Some(toolkit) =
            CudaToolkit::from_env(&reading).ok().flatten().into_iter().chain(toolkits).find(is_same)
        {
            reading.env = chosen.set(vars::CUDA_HOME, toolkit.root);
        }
        let survey =
            Survey::take(target, requirements.clone(), options, &reading)?.with_toolkit(options, context)?;
        if let Some((toolkit, own)) =
            survey.cuda.as_ref().zip(self.recipe.cuda).filter(|(toolkit, own)| toolkit.version != *own)
        {
            context.notice(format!(
                "the wheel was built with nvcc {own}, and this kernel is compiled with {}",
                toolkit.version
            ));
        }
        Ok(survey)
    }
}
