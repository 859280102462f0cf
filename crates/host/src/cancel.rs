//! Asking running work to stop.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use crate::{Error, ErrorKind, Result};

/// Stops the work that was given this token, or a clone of it.
#[derive(Debug, Clone, Default)]
pub struct CancelToken(Arc<AtomicBool>);

impl CancelToken {
    /// Asks the work to stop. Its children are killed, and what it has finished is kept.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Fails with [`ErrorKind::Cancelled`] once the token is cancelled.
    pub fn check(&self) -> Result<()> {
        if self.0.load(Ordering::Relaxed) {
            return Err(Error::new(ErrorKind::Cancelled, "interrupted"));
        }
        Ok(())
    }

    /// What `call` returns, or `None` after `deadline`. It is for calls into a driver, which may hang and cannot be
    /// interrupted, so their thread is left behind.
    #[doc(hidden)]
    pub fn wait_for<T: Send + 'static>(
        &self,
        deadline: Duration,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> Result<Option<T>> {
        let (sender, answer) = mpsc::channel();
        std::thread::spawn(move || drop(sender.send(call())));
        let started = Instant::now();
        while started.elapsed() < deadline {
            self.check()?;
            match answer.recv_timeout(Duration::from_millis(50)) {
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                answered => return Ok(answered.ok()),
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_hangs_is_left_behind() {
        let (cancel, long) = (CancelToken::default(), Duration::from_secs(600));
        assert_eq!(cancel.wait_for(long, || 7).unwrap(), Some(7));
        assert_eq!(
            cancel.wait_for(Duration::from_millis(1), move || std::thread::sleep(long)).unwrap(),
            None
        );
        cancel.cancel();
        assert!(cancel.wait_for(long, move || std::thread::sleep(long)).is_err());
    }
}
