//! Turning the signals that would end a tool into a cancellation, so that it can clean up.

use std::sync::{Arc, OnceLock};

use gpurig_host::CancelToken;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

const DELIBERATE: [i32; 3] = [SIGINT, SIGQUIT, SIGTERM];

/// Returns the place where the first signal will be noted.
pub(super) fn cancel_on_any(cancel: CancelToken) -> Arc<OnceLock<i32>> {
    let received = Arc::new(OnceLock::new());
    if let Ok(mut signals) = signal_hook::iterator::Signals::new(ending()) {
        let received = received.clone();
        std::thread::spawn(move || {
            for signal in &mut signals {
                // The second time, the user does not want to wait for the clean-up. A closed terminal sends HUP twice unasked.
                if received.set(signal).is_err() && DELIBERATE.contains(&signal) {
                    let _ = signal_hook::low_level::emulate_default_handler(signal);
                }
                cancel.cancel();
            }
        });
    }
    received
}

/// Without those that the caller chose to ignore, as `nohup` does. A shell ignores INT and QUIT unasked, in `&` jobs.
fn ending() -> impl Iterator<Item = i32> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let is_heeded = move |signal: &i32| ignored.unwrap_or(0) & 1 << (signal - 1) == 0;
    [SIGHUP, SIGUSR1, SIGUSR2].into_iter().filter(is_heeded).chain(DELIBERATE)
}
