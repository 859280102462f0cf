//! Compiling the kernels for an AMD or Hygon GPU. It happens in a child process, because hiprtc crashes on a
//! target that it does not know. The child is a fork, since a library has no executable of its own to run.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use gpurig_hip_sys::rtc::Hiprtc;
use gpurig_host::{CancelToken, Error, ErrorKind, Result, text};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus};

use super::hip_library::symbol;

const DEADLINE: Duration = Duration::from_secs(120);

/// A code object of `source`, which ends in a NUL, for an `arch` such as `gfx90a:sramecc+:xnack-`. A node's GPUs share
/// one compile.
pub(super) fn compile(
    rtc: &Hiprtc,
    source: &'static str,
    arch: &str,
    cancel: &CancelToken,
) -> Result<&'static [u8]> {
    static COMPILED: Mutex<BTreeMap<(&str, String), &[u8]>> = Mutex::new(BTreeMap::new());
    let (mut compiled, key) =
        (COMPILED.lock().unwrap_or_else(PoisonError::into_inner), (source, arch.to_owned()));
    if !compiled.contains_key(&key) {
        // HIP may read it for as long as a module is loaded.
        compiled.insert(key.clone(), compile_in_child(rtc, source, arch, cancel)?.leak());
    }
    Ok(compiled[&key])
}

fn compile_in_child(rtc: &Hiprtc, source: &str, arch: &str, cancel: &CancelToken) -> Result<Vec<u8>> {
    let failed = |cause: &dyn std::fmt::Display| {
        let error =
            Error::new(ErrorKind::Compile, format!("hiprtc cannot compile for {arch}: {cause}").trim_end());
        error.with_fix(
            "use a ROCm or DTK release that supports this GPU, and put its libraries on LD_LIBRARY_PATH",
        )
    };
    let option = CString::new(format!("--gpu-architecture={arch}")).map_err(|cause| failed(&cause))?;
    let new_file = || memory_file().map_err(|cause| failed(&cause));
    let (code, log) = (&mut new_file()?, &mut new_file()?);

    // SAFETY: the child uses only the allocator, which glibc makes safe after a fork, and hiprtc, which no other
    // thread of ours is in. Should it meet a lock that some other thread held, the deadline ends it.
    let forked = unsafe { libc::fork() };
    if forked < 0 {
        return Err(failed(&io::Error::last_os_error()));
    }
    let Some(child) = Pid::from_raw(forked) else { run_child(rtc, source, &option, code, log) };
    let status = wait(child, cancel)?;
    let said = text::tail(&String::from_utf8_lossy(&contents(log).unwrap_or_default()), 20);
    // Not by the exit status, which is lost if our parent left SIGCHLD ignored.
    let code = contents(code).map_err(|cause| failed(&cause))?;
    match status.and_then(|status| status.terminating_signal()) {
        Some(signal) => {
            Err(failed(&format!("it ended with signal {signal}, as it does on an unknown target\n{said}")))
        }
        None if !code.is_empty() => Ok(code),
        None if said.is_empty() => Err(failed(&"it gave no answer")),
        None => Err(failed(&said)),
    }
}

fn run_child(rtc: &Hiprtc, source: &str, option: &CStr, code: &mut File, log: &mut File) -> ! {
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    // A crash is an expected answer, and no reason to dump core.
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    for output in [libc::STDOUT_FILENO, libc::STDERR_FILENO] {
        // SAFETY: both descriptors are open, and only this child's change.
        unsafe { libc::dup2(log.as_raw_fd(), output) };
    }
    let _ = match compile_here(rtc, source, option) {
        Ok(bytes) => code.write_all(&bytes).or_else(|_| code.set_len(0)),
        Err(error) => write!(log, "{error}"),
    };
    // SAFETY: it runs none of the parent's exit handlers.
    unsafe { libc::_exit(0) }
}

/// Nothing is freed, since the process is about to end.
fn compile_here(rtc: &Hiprtc, source: &str, option: &CStr) -> Result<Vec<u8>> {
    let (mut program, mut size, none) = (std::ptr::null_mut(), 0, std::ptr::null_mut());
    let mut options = [option.as_ptr(), c"-O3".as_ptr()];
    // SAFETY: each pointer is to a live local or a NUL-terminated string, and each buffer has the size asked for.
    unsafe {
        let mut status = symbol!(rtc, hiprtcCreateProgram)?(
            &mut program,
            source.as_ptr().cast(),
            c"kernels.cu".as_ptr(),
            0,
            none,
            none,
        );
        if status == 0 {
            status = symbol!(rtc, hiprtcCompileProgram)?(program, options.len() as i32, options.as_mut_ptr());
        }
        if status == 0 && symbol!(rtc, hiprtcGetCodeSize)?(program, &mut size) == 0 {
            let mut code = vec![0u8; size];
            if symbol!(rtc, hiprtcGetCode)?(program, code.as_mut_ptr().cast()) == 0 {
                return Ok(code);
            }
        }
        let mut log = Vec::new();
        if !program.is_null() && symbol!(rtc, hiprtcGetProgramLogSize)?(program, &mut size) == 0 {
            log.resize(size + 1, 0u8);
            symbol!(rtc, hiprtcGetProgramLog)?(program, log.as_mut_ptr().cast());
        }
        let log = String::from_utf8_lossy(&log).replace('\0', "");
        Err(Error::new(ErrorKind::Compile, format!("error {status}\n{log}")))
    }
}

/// `None` if it had to be killed, or its status is lost.
fn wait(child: Pid, cancel: &CancelToken) -> Result<Option<WaitStatus>> {
    let started = Instant::now();
    while started.elapsed() < DEADLINE && cancel.check().is_ok() {
        match rustix::process::waitpid(Some(child), WaitOptions::NOHANG) {
            Ok(None) => std::thread::sleep(Duration::from_millis(5)),
            ended => return cancel.check().map(|()| ended.ok().flatten().map(|(_, status)| status)),
        }
    }
    let _ = rustix::process::kill_process(child, Signal::KILL);
    let _ = rustix::process::waitpid(Some(child), WaitOptions::empty());
    cancel.check().map(|()| None)
}

fn memory_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("hiprtc", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

fn contents(file: &mut File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes).map(|_| bytes)
}

#[cfg(test)]
mod tests {
    use gpurig_host::Environment;

    use super::*;
    use crate::gpu::KERNELS;
    use crate::gpu::hip_library::Library;
    use crate::gpu::raw::PATTERNS;

    /// In a process of its own, since one cannot hold two releases of HIP.
    fn compiles_alone(test: &str, folder: &str, targets: &[&str]) {
        if std::env::var_os("ALONE").is_none() {
            let mut again = std::process::Command::new(std::env::current_exe().unwrap());
            let output = again.args([test, "--ignored"]).env("ALONE", "1").output().unwrap();
            let said = String::from_utf8_lossy(&output.stdout);
            return assert!(said.contains("1 passed; 0 failed"), "{said}");
        }
        let library = Library::load(Environment::empty("/").set("LD_LIBRARY_PATH", folder)).unwrap();
        assert!(library.path.starts_with(folder), "{folder} has no HIP");
        let compile =
            |source, arch| compile(library.compiler().unwrap(), source, arch, &CancelToken::default());
        for (arch, module) in targets.iter().flat_map(|arch| [(arch, KERNELS), (arch, PATTERNS)]) {
            let code = compile(module.source, arch).unwrap();
            let text = String::from_utf8_lossy(code);
            assert!(code.starts_with(b"\x7fELF") && text.contains(&format!("amdhsa--{arch}")), "{arch}");
            assert!((module.functions)().iter().all(|name| text.contains(&format!("{name}.kd"))), "{arch}");
        }
        let refusal = compile(KERNELS.source, "gfx9999").unwrap_err();
        assert!(refusal.to_string().starts_with("hiprtc cannot compile for gfx9999"));
    }

    #[test]
    #[ignore = "needs Debian's HIP: run `cargo xtask ci`"]
    fn hip_5_compiles_the_kernels_and_an_unknown_target_is_an_error() {
        let folder = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
        compiles_alone("hip_5_compiles", &folder, &["gfx90a:sramecc+:xnack-", "gfx906"]);
    }

    #[test]
    #[ignore = "needs HIP 6.3: run `cargo xtask ci`"]
    fn hip_6_compiles_the_kernels_and_an_unknown_target_is_an_error() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/tmp/hip-6.3/lib");
        compiles_alone("hip_6_compiles", folder, &["gfx90a", "gfx942:sramecc+:xnack-", "gfx1100"]);
    }
}
