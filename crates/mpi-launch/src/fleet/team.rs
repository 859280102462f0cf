//! Jobs on any hosts of a fleet that one caller listens to together.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::wire::Order;
use super::{Fleet, Node};
use crate::Result;

const TICK: Duration = Duration::from_millis(50);
/// For a job to give its GPU's memory back, which the next one needs.
const TIME_TO_STOP: Duration = Duration::from_secs(15);

/// What a job has done.
#[derive(Debug, Serialize, Deserialize)]
pub enum News {
    /// It wrote this to its [`Line`](super::Line).
    Said(Value),
    /// It printed this line.
    Logged(String),
    /// It has ended, as these words say.
    Ended(String),
    /// Its host no longer answers, for this reason.
    Lost(String),
}

/// A run of the worker.
#[derive(Debug, Default)]
pub struct Job {
    /// Its first argument.
    pub word: &'static str,
    /// Variables for it alone.
    pub variables: BTreeMap<String, String>,
    /// Whether to drop the lines of `NCCL_DEBUG=INFO` that bear on no verdict.
    pub hides_info: bool,
}

struct Member<'a> {
    node: &'a Node,
    job: u64,
    is_gone: bool,
}

/// Its members are numbered in the order of their starts. They are stopped when it is dropped.
pub struct Team<'a> {
    fleet: &'a Fleet<'a>,
    members: Vec<Member<'a>>,
    sender: Sender<(usize, News)>,
    news: Receiver<(usize, News)>,
    counted: Instant,
}

impl<'a> Team<'a> {
    /// One with no members yet.
    pub fn of(fleet: &'a Fleet<'a>) -> Self {
        let (sender, news) = mpsc::channel();
        Self { fleet, members: Vec::new(), sender, news, counted: Instant::now() }
    }

    /// Starts `job` on the node at that place in the fleet, and returns the member's number.
    pub fn start(&mut self, node: usize, Job { word, variables: own, hides_info }: Job) -> usize {
        let (node, place) = (&self.fleet.nodes[node], self.members.len());
        let job = node.link.as_ref().map_or(0, |link| {
            let job = link.enrol((self.sender.clone(), place));
            let variables = node.variables.clone().into_iter().chain(own).collect();
            link.send(&Order::Start { job, word: word.into(), variables, hides_info });
            job
        });
        self.members.push(Member { node, job, is_gone: false });
        place
    }

    /// Writes `message` to a member's line.
    pub fn tell(&self, member: usize, message: &impl Serialize) {
        self.order(member, |job| Order::Tell(job, serde_json::to_value(message).unwrap_or_default()));
    }

    /// Kills a member.
    pub fn stop(&self, member: usize) {
        self.order(member, Order::Stop);
    }

    /// The next news and whose they are, or none after a moment without any.
    pub fn hear(&mut self) -> Result<Option<(usize, News)>> {
        self.fleet.context().cancel.check()?;
        Ok(self.hear_regardless())
    }

    /// Waits for all members to end, for at most `deadline`. Returns what they printed meanwhile.
    pub fn await_end(&mut self, deadline: Duration) -> Vec<String> {
        let (began, mut lines) = (Instant::now(), Vec::new());
        while self.members.iter().any(|member| !member.is_gone) && began.elapsed() < deadline {
            if let Some((_, News::Logged(line))) = self.hear_regardless() {
                lines.push(line);
            }
        }
        lines
    }

    fn order(&self, member: usize, order: impl FnOnce(u64) -> Order) {
        if let Member { node: Node { link: Ok(link), .. }, job, is_gone: false } = &self.members[member] {
            link.send(&order(*job));
        }
    }

    /// As [`hear`](Self::hear), also after a cancellation.
    pub fn hear_regardless(&mut self) -> Option<(usize, News)> {
        if self.counted.elapsed() > TICK {
            self.counted = Instant::now();
            // Through the channel, so that their last words come first.
            for (place, member) in self.members.iter().enumerate().filter(|(_, member)| !member.is_gone) {
                let _ = member.node.loss().map(|cause| self.sender.send((place, News::Lost(cause))));
            }
        }
        let (place, news) = self.news.recv_timeout(TICK).ok()?;
        let is_last = matches!(news, News::Ended(_) | News::Lost(_));
        let member = &mut self.members[place];
        let was_gone = member.is_gone;
        member.is_gone |= is_last;
        (!was_gone).then_some((place, news))
    }
}

impl Drop for Team<'_> {
    fn drop(&mut self) {
        (0..self.members.len()).for_each(|member| self.stop(member));
        if self.fleet.context().cancel.check().is_ok() {
            self.await_end(TIME_TO_STOP);
        }
    }
}
