//! Gathering the facts of this machine, with the searches side by side.

use std::path::{Path, PathBuf};

use crate::library::{CUDNN, NCCL, RCCL};
use crate::search::{Candidate, finish};
use crate::{
    CancelToken, Context, CudaToolkit, Driver, Environment, Error, Event, Facts, Finding, HostCompiler,
    HostCompilers, Jax, Platform, Python, Result, RocmToolkit, Runtime, Search, Torch, codes, fit, settings,
    tool,
};

impl Facts {
    /// Looks at this machine, and at `python` or else the active interpreter. Whatever is absent or broken is
    /// recorded as such: the only errors are a `python` that does not work, and cancellation.
    pub fn gather(
        python: Option<&Path>,
        env: &Environment,
        cancel: &CancelToken,
        on_event: &(dyn Fn(Event) + Sync),
    ) -> Result<Self> {
        Self::gather_in(python, &Context::new(env, cancel, on_event))
    }

    #[doc(hidden)]
    pub fn gather_in(python: Option<&Path>, context: &Context) -> Result<Self> {
        let kept =
            settings::VARIABLES.iter().filter_map(|&name| Some((name.to_owned(), context.env.get(name)?)));
        let host = gpurig_host::host_name();
        let mut facts = Self { host, variables: kept.collect(), ..Self::default() };
        std::thread::scope(|scope| {
            let (nvidia, amd) =
                (scope.spawn(|| Driver::nvidia(context)), scope.spawn(|| Driver::amd(context)));
            let (compilers, mpi) =
                (scope.spawn(|| HostCompilers::look(context)), scope.spawn(|| tool::mpi(context)));
            let named_cuda = scope.spawn(|| CudaToolkit::named(context));
            facts.use_python(python, context.env, context.cancel)?;
            let compilers = finish(compilers);
            facts.compilers = HostCompilers { misnamed: compilers.is_err(), ..facts.noting(compilers) };
            facts.look_around_python(finish(named_cuda), context);
            facts.nvidia_driver = facts.noting(finish(nvidia));
            facts.problems.extend(facts.nvidia_driver.as_ref().and_then(Driver::doubt));
            facts.amd_driver = facts.noting(finish(amd));
            facts.mpi = finish(mpi);
            context.cancel.check()
        })?;
        Ok(facts)
    }

    /// Takes Python, torch and JAX from `python` on this machine, or else from the active interpreter.
    /// With saved facts, that joins an environment here to a compute node's GPUs and system.
    pub fn use_python(
        &mut self,
        python: Option<&Path>,
        env: &Environment,
        cancel: &CancelToken,
    ) -> Result<()> {
        self.python = Python::search(python, &Context::new(env, cancel, &drop))?;
        self.runtime.torch_findings.clear();
        let torch = self.python.chosen.as_ref().map_or(Ok(None), Torch::find);
        self.torch = self.noting(torch.map_err(|error| error.with_code(codes::TORCH_BROKEN)));
        self.jax = self.python.chosen.as_ref().and_then(Jax::find);
        Ok(())
    }

    /// A variable for the other platform does no harm, and DTK sets CUDA's for its own ends.
    pub(crate) fn heeds_variables_of(&self, platform: Platform) -> bool {
        let has_dtk = self.rocm.working().any(|toolkit| toolkit.dtk);
        let declared = settings::declared_platform(self).ok().flatten();
        declared.map_or(platform == Platform::Rocm || !has_dtk, |declared| declared == platform)
    }

    fn look_around_python(&mut self, named_cuda: Option<Candidate<CudaToolkit>>, context: &Context) {
        let (python, torch) = (self.python.chosen.clone(), self.torch.clone());
        let (python, torch) = (python.as_ref(), torch.as_ref());
        std::thread::scope(|scope| {
            let ninja = scope.spawn(|| tool::ninja(python, context));
            let cmake = scope.spawn(|| {
                let cmake = tool::cmake(python, context);
                (tool::pybind11(python, cmake.chosen.as_ref(), context), cmake)
            });
            let rocm =
                RocmToolkit::search(torch.and_then(|torch| torch.hip), python, Path::new("/"), context);
            let others = CudaToolkit::candidates(
                python,
                named_cuda.as_ref().map(|named| named.path.as_path()),
                context,
            );
            let cuda = rank_toolkits(named_cuda, others, torch);
            (self.cuda, self.rocm) = (cuda.0, rocm.0);
            self.note(cuda.1.filter(|_| self.heeds_variables_of(Platform::Cuda)));
            self.note(rocm.1.filter(|_| self.heeds_variables_of(Platform::Rocm)));
            self.rank_compilers();
            self.runtime = Runtime::look(python, torch, self.compilers.cxx.chosen.as_ref(), context);

            let roots = self.library_roots(context.env);
            let [nccl, rccl, cudnn] = [NCCL, RCCL, CUDNN].map(|kind| kind.search(&roots, context.env));
            (self.nccl, self.rccl, self.cudnn) = (nccl.0, rccl.0, cudnn.0);
            [nccl.1, rccl.1, cudnn.1].into_iter().for_each(|error| self.note(error));
            (self.ninja, (self.pybind11, self.cmake)) = (finish(ninja), finish(cmake));
        });
    }

    /// Now that the toolkit is known, a compiler that it or torch refuses gives way to one that both accept.
    fn rank_compilers(&mut self) {
        let toolkit = self
            .cuda
            .chosen
            .as_ref()
            .filter(|_| settings::platform(self).ok().flatten() != Some(Platform::Rocm));
        let Ok(best) = self.compilers_for_torch().and_then(|able| able.choose(toolkit)) else { return };
        let mut cxx = std::mem::take(&mut self.compilers.cxx);
        let objection = |compiler: &_| {
            let refusal = self.refusal_of(compiler, toolkit).filter(|_| *compiler != best.cxx);
            refusal.map(|error| error.to_string())
        };
        self.compilers.cxx =
            Search::first_fit(cxx.working().map(HostCompiler::as_candidate).collect(), objection);
        cxx.losers.retain(|loser| loser.found.is_none());
        self.compilers.cxx.losers.append(&mut cxx.losers);
    }

    /// The wheels come first, since theirs are the copies that torch loads.
    pub(crate) fn library_roots(&self, env: &Environment) -> Vec<(PathBuf, &'static str)> {
        let python = self.python.chosen.as_ref();
        let wheels =
            python.iter().flat_map(|python| python.nvidia_dirs()).map(|dir| (Some(dir), "NVIDIA's wheels"));
        let others = [
            (python.map(|python| python.prefix.clone()), "the Python environment"),
            (env.path("CONDA_PREFIX"), "CONDA_PREFIX"),
            (self.cuda.chosen.as_ref().map(|toolkit| toolkit.root.clone()), "the CUDA toolkit"),
            (self.rocm.chosen.as_ref().map(|toolkit| toolkit.root.clone()), "ROCm"),
            (self.rocm.chosen.as_ref().map(|toolkit| toolkit.root.join("rccl")), "ROCm"),
            (Some("/usr/local".into()), "a system folder"),
            (Some("/usr".into()), "a system folder"),
        ];
        wheels.chain(others).filter_map(|(root, origin)| Some((root?, origin))).collect()
    }

    fn noting<T: Default>(&mut self, outcome: Result<T>) -> T {
        self.note(outcome.as_ref().err().cloned());
        outcome.unwrap_or_default()
    }

    fn note(&mut self, error: Option<Error>) {
        self.problems.extend(error.map(|error| Finding::from_error(&error, codes::PROBE_FAILED)));
    }
}

fn rank_toolkits(
    named: Option<Candidate<CudaToolkit>>,
    mut others: Vec<Candidate<CudaToolkit>>,
    torch: Option<&Torch>,
) -> (Search<CudaToolkit>, Option<Error>) {
    let wanted = torch.and_then(|torch| torch.cuda);
    let minor = |candidate: &Candidate<CudaToolkit>| {
        candidate.found.as_ref().map_or(0, |toolkit| toolkit.version.minor)
    };
    others.sort_by_key(|candidate| wanted.map(|wanted| minor(candidate).abs_diff(wanted.minor)));
    Search::obeying(named, "bin/nvcc", others, |toolkit| {
        let misfit = fit::toolkit(toolkit, wanted.unwrap_or(toolkit.version), &[]).err()?;
        Some(misfit.to_string().replace(&toolkit.to_string(), "it"))
    })
}
