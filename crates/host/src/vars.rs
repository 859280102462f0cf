//! The environment variables that configure gpurig. The manual's page of them is generated from here.

use crate::tables::Row;

macro_rules! variables {
    ($($heading:literal { $($($name:ident),+ => $meaning:literal;)+ })+) => {
        $($($(#[doc = $meaning] pub const $name: &str = stringify!($name);)+)+)+
        /// The rows under each heading.
        pub const TABLES: &[(&str, &[Row])] = &[$(($heading, &[$((&[$(stringify!($name)),+], &[$meaning])),+])),+];
    };
}

variables! {
    "All programs" {
        GPURIG_CACHE_DIR => "The cache's folder. The default is `gpurig` in the XDG cache folder.";
        RUST_LOG => "Which lines of `-v` to show, as a list of `name=level`. An unusable value is ignored.";
        NO_COLOR => "Turns off colour";
        CUDA_VISIBLE_DEVICES, ROCR_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES => "They hide GPUs. Each applies where its driver heeds it, and an empty one hides every GPU.";
    }
    "Finding tools" {
        CUDA_HOME, DEFAULT_CUDA_HOME, CUDA_PATH => "The CUDA toolkit";
        ROCM_PATH, ROCM_HOME => "ROCm or DTK";
        HIP_PATH => "One more place where membw looks for HIP";
        CC, CXX => "The host compilers";
        CUDAHOSTCXX => "The host compiler that nvcc uses. The default is `CXX`.";
        NCCL_ROOT, NCCL_HOME, RCCL_ROOT, RCCL_HOME, CUDNN_PATH, CUDNN_HOME, CUDNN_ROOT => "The folder of NCCL, RCCL or cuDNN";
        MPI_HOME => "The folder of MPI";
    }
    "Any build" {
        TORCH_CUDA_ARCH_LIST, PYTORCH_ROCM_ARCH => "The GPU targets, for CUDA and for ROCm";
        SLURM_MAX_JOBS, MAX_JOBS => "The most units to compile at once. With 0, only the cores and the memory limit them.";
        NVCC_THREADS => "How many targets one nvcc compiles at once. The default is 1.";
        NVCC_APPEND_FLAGS => "More flags for nvcc. Targets are refused here, because every unit would get them on top of the chosen ones.";
        NVCC_PREPEND_FLAGS => "Ignored, because conda names another compiler there";
        NVTE_USE_ROCM => "1 builds for ROCm, whatever else is installed";
        UV_DOWNLOAD_URL => "A mirror of uv's own releases";
    }
    "The shared cache" {
        GPURIG_SHARED_CACHE => "Its location, as `--shared-cache`. It beats `[tool.gpurig]` and the spec.";
        GPURIG_PUSH => "1 sends objects to it, as `--push` does. It beats those too.";
        AWS_ENDPOINT_URL, AWS_REGION => "The server and the region of an `s3://` location";
        AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN => "The keys for it";
        AWS_PROFILE, AWS_SHARED_CREDENTIALS_FILE, AWS_CONFIG_FILE => "The profile that gives those otherwise, and its files";
        AWS_SKIP_SIGNATURE, AWS_EC2_METADATA_DISABLED, GOOGLE_SKIP_SIGNATURE => "`true` reads a public bucket without asking a cloud's metadata address for keys";
        GOOGLE_APPLICATION_CREDENTIALS => "The file with the key for a `gs://` location";
    }
    "Building flash-attn" {
        FLASH_ATTN_VERSION => "The release to build";
        FLASH_ATTN_CUDA_ARCHS => "The GPU targets, before `TORCH_CUDA_ARCH_LIST`";
        FLASH_ATTN_LOCAL_VERSION => "A local version for the wheel, which otherwise has none";
        FLASH_ATTN_WHEEL_DIR => "The folder for the wheel, as `--out`";
        FLASH_ATTN_BUILD_ROOT => "The folder for build files";
        FLASH_ATTN_TMPDIR => "The folder for temporary files";
        FLASH_ATTN_TMP_ROOT => "The default parent of those two folders";
        FLASH_ATTN_SRC_PARENT => "The folder for the copy of the source";
        HF_HUB_CACHE, HUGGINGFACE_HUB_CACHE, HF_HOME => "Hugging Face's cache, where `--for-model` first looks for a model's id";
        HF_ENDPOINT => "The hub that it asks next";
        HF_TOKEN, HF_TOKEN_PATH => "The token for a gated or private model, and the file that holds one";
        HF_HUB_DISABLE_IMPLICIT_TOKEN => "1 keeps that token from being sent";
        HF_HUB_OFFLINE, TRANSFORMERS_OFFLINE => "1 keeps it from asking the hub";
        KEEP_FLASH_BUILD_ARTIFACTS => "1 keeps all those files, as `--keep-files` does";
    }
    "While a narrowed flash-attn runs" {
        GPURIG_NO_COMPILE => "1 raises an error for a kernel that is neither in the wheel nor in the cache";
        GPURIG_PROGRAM => "The `gpurig` or `ext-builder` that compiles a missing kernel";
        GPURIG_FLASH_ATTN_SOURCE => "The sdist or checkout that the wheel was built from, where neither the cache nor the index has it";
    }
    "Under pip and uv, and in a project with no spec" {
        GPURIG_PACKAGES, GPURIG_FOR_MODEL, GPURIG_HEAD_DIMS, GPURIG_DTYPES, GPURIG_INFERENCE, GPURIG_WITHOUT, GPURIG_WITH, GPURIG_ON_DEMAND, GPURIG_KERNELS, GPURIG_ARCH, GPURIG_JOBS, GPURIG_MEMORY, GPURIG_OFFLINE => "Each beats the key of its name in `[tool.gpurig]`. Commas part the items of a list.";
        GPURIG_HOOK => "0 turns the hook off under pip";
        GPURIG_BUILT_FOR => "Tells uv's cache what a wheel from git or a folder was built for";
    }
    "Building a manifest with CMake" {
        NVTE_CUDA_ARCHS, NVTE_ROCM_ARCH => "The GPU targets, before the variables of any build";
        NVTE_BUILD_MAX_JOBS => "The most units to compile at once, before the variables of any build";
        NVTE_FRAMEWORK => "The bindings to build: `pytorch`, `jax`, `all` or `none`";
        NVTE_BUILD_DEBUG => "1 builds for debugging, as `--debug` does";
    }
    "Provisioning" {
        RELEASE_DIR => "The project's folder, where `environment.toml` is looked for";
        CONDA_ENV_NAME, PYTHON_VERSION => "The environment's name and its Python, if there is no spec";
        CONDA_ROOT, CONDA_CREATE_CHANNEL => "Where conda is, and the channel that it takes Python from";
        CONDA_MODULE, GCC_MODULE, CUDA_MODULE => "Modules to load";
        TORCH_SPEC, PYTORCH_INDEX_URL => "The version of torch, and its index";
        RUN_FLASH_ATTN_BUILD => "1 builds flash-attn, and 0 leaves it out";
        FORCE_RECREATE_ENV => "1 makes the environment anew, as `--recreate` does";
    }
    "Launching" {
        GPURIG_MPI_PROFILE => "The profile of the cluster, as `--profile`";
    }
}
