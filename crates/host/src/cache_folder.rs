//! The folders of gpurig's cache. The manual's table is generated from this one.

macro_rules! cache_folders {
    ($($folder:ident, $name:literal, $holds:literal;)+) => {
        /// One folder of the cache. A change to what it holds gets a new version in its name.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum CacheFolder {
            $(#[doc = $holds] $folder,)+
        }

        impl CacheFolder {
            /// The name of each, and what it holds.
            pub const TABLE: &[(&str, &str)] = &[$(($name, $holds)),+];

            /// Its name in the cache.
            pub const fn name(self) -> &'static str {
                Self::TABLE[self as usize].0
            }
        }
    };
}

cache_folders! {
    Objects, "objects-v1", "Compiled objects, with the lists of the headers that they read";
    Costs, "costs-v1", "The time and memory that each compile took";
    Files, "files-v1", "The index that `--explain` uses";
    Wheels, "wheels-v1", "Finished wheels";
    Kernels, "kernels-v1", "The flash-attn kernels that were compiled on first use";
    KernelSources, "kernel-sources-v1", "The source that they are compiled from";
    UsedKernels, "used-kernels-v1", "A record of the kernels that each environment has used";
    Locks, "locks-v1", "The locks of compiles on first use, where the temporary folder is not private";
    Programs, "programs-v1", "A copy of gpurig, for narrowed wheels to run";
    Sdists, "sdists-v1", "Sdists from an index";
    Sources, "sources-v2", "Git clones and other downloads that were fetched for an offline build";
    Conda, "conda-v1", "A record of where conda keeps its environments, and of where each locked package came from";
    CondaPackages, "conda-packages-v1", "conda's downloads";
    Environments, "environments-v2", "Environments with torch, for a machine that has none";
    Pythons, "pythons-v1", "Interpreters for those environments";
    Packages, "packages-v2", "The build requirements that your environment lacks";
    Bytecode, "bytecode-v1", "Bytecode for a torch that was installed without any";
    Toolkits, "toolkits-v2", "nvcc";
    CudaHomes, "cuda-homes-v1", "The `CUDA_HOME` that is assembled around an nvcc";
    Uv, "uv-v1", "uv. The name ends in the machine's architecture.";
    UvDownloads, "uv-downloads-v2", "uv's downloads";
    Misdescribed, "misdescribed-v1", "A record of the downloaded wheels that list wrong hashes for their own files";
    HostHashes, "host-hashes-v1", "The hashes that mpi-launch's checks remember";
    Copies, "copies-v1", "A record of the files that mpi-launch has sent";
    Builds, "builds-v1", "Running builds";
    Logs, "logs-v1", "The logs of failed builds";
}
