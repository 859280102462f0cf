//! Compiles src/squares.cu with a toolkit, a host compiler and targets that fit together.

use toolchain_probe::{Arch, CancelToken, Environment, Facts, Overrides, Platform, Settings, fit};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=src/squares.cu");
    println!("cargo::rustc-check-cfg=cfg(cuda)");
    for name in ["CUDA_HOME", "CUDA_PATH", "CXX", "NVTE_CUDA_ARCHS", "TORCH_CUDA_ARCH_LIST"] {
        println!("cargo::rerun-if-env-changed={name}");
    }
    let (env, cancel) = (Environment::current()?, CancelToken::default());
    let facts = Facts::gather(None, &env, &cancel, &drop)?;
    let Some(toolkit) = &facts.cuda.chosen else {
        println!("cargo::warning=built without the kernel: `toolchain-probe` shows why no nvcc was chosen");
        return Ok(());
    };
    let mut overrides = Overrides::default();
    overrides.platform = Some(Platform::Cuda);
    let archs = Settings::resolve(&facts, &overrides)?.archs;
    fit::toolkit(toolkit, toolkit.version, &archs)?;
    let host = facts.compilers.choose(Some(toolkit))?.nvcc_host;

    // cc's own CUDA mode takes nvcc only from a variable, so it is given nvcc as a plain compiler.
    cc::Build::new()
        .compiler(toolkit.nvcc())
        .no_default_flags(true)
        .warnings(false)
        .flags(["-O3", "-Xcompiler=-fPIC", &format!("-ccbin={}", host.path.display())])
        .flags(archs.iter().flat_map(Arch::nvcc_args))
        .file("src/squares.cu")
        .try_compile("squares")?;
    println!("cargo::rustc-link-search=native={}", toolkit.lib.display());
    println!("cargo::rustc-link-lib=static=cudart_static");
    println!("cargo::rustc-link-lib=stdc++");

    let targets: Vec<_> = archs.iter().map(Arch::to_string).collect();
    println!("cargo::rustc-env=BUILT_WITH=CUDA {} for {}", toolkit.version, targets.join(", "));
    println!("cargo::rustc-cfg=cuda");
    Ok(())
}
