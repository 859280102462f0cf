//! libFuzzer, run inside a test so that it reaches private parsers.

#![allow(unsafe_code)]

use std::cell::OnceCell;
use std::ffi::{CString, c_char, c_int};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

const HANG: Duration = Duration::from_secs(5);

type Parser = Box<dyn Fn(&[u8])>;
type Callback = unsafe extern "C" fn(*const u8, usize) -> c_int;

unsafe extern "C" {
    fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> c_int;
    fn LLVMFuzzerRunDriver(count: *mut c_int, words: *mut *mut *mut c_char, callback: Callback) -> c_int;
}

thread_local!(static PARSER: OnceCell<Parser> = const { OnceCell::new() });
/// Odd while the parser runs.
static TICKS: AtomicU64 = AtomicU64::new(0);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    TICKS.fetch_add(1, Ordering::Relaxed);
    PARSER.with(|parse| parse.get().into_iter().for_each(|parse| parse(input)));
    TICKS.fetch_add(1, Ordering::Relaxed);
});

/// Ends the process.
pub(crate) fn run(samples: &[&[u8]], parse: impl Fn(&[u8]) + 'static) {
    let (dir, seconds) = ["GPURIG_FUZZ_DIR", "GPURIG_FUZZ_SECONDS"]
        .map(|name| std::env::var(name).expect("`cargo xtask fuzz` runs this"))
        .into();
    let corpus = format!("{dir}/corpus");
    std::fs::create_dir_all(&corpus).expect("the folder can be made");
    for (number, sample) in samples.iter().enumerate() {
        std::fs::write(Path::new(&corpus).join(format!("sample-{number}")), sample)
            .expect("it can be written to");
    }
    PARSER.with(|parser| _ = parser.set(Box::new(parse)));
    std::thread::spawn(abort_on_hang);

    let words =
        ["fuzz".into(), format!("-max_total_time={seconds}"), format!("-artifact_prefix={dir}/"), corpus];
    let mut words = words.map(|word: String| CString::new(word).expect("it has no NUL").into_raw());
    // SAFETY: the words are valid strings that are never freed, and the array outlives the call.
    unsafe {
        LLVMFuzzerRunDriver(&mut (words.len() as c_int), &mut words.as_mut_ptr(), LLVMFuzzerTestOneInput)
    };
}

/// libFuzzer's own alarm goes to the main thread, which ignores it. On an abort it saves the input.
fn abort_on_hang() {
    loop {
        let before = TICKS.load(Ordering::Relaxed);
        std::thread::sleep(HANG);
        if before % 2 == 1 && TICKS.load(Ordering::Relaxed) == before {
            std::process::abort();
        }
    }
}
