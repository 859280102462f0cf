//! A job's end of its messages. They have a socket to themselves, since GPU libraries print on both outputs.

use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::link::locked;
use super::wire;

/// The socket that a job has as its standard input.
#[derive(Debug)]
pub struct Line {
    socket: UnixStream,
    turn: Mutex<()>,
}

impl Line {
    /// The line on `socket`.
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, turn: Mutex::new(()) }
    }

    /// What the job is told. Call it once.
    pub fn orders<T: DeserializeOwned>(&self) -> impl Iterator<Item = T> {
        wire::read(&self.socket)
    }

    /// Any thread may speak. If nobody listens, the job is about to be killed.
    pub fn say(&self, message: &impl Serialize) {
        let _turn = locked(&self.turn);
        let _ = wire::write(&mut &self.socket, message);
    }
}
