//! The testers on one node: giving them tasks, and ending one that hangs.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gpurig_host::text::clock;
use mpi_launch::fleet::{Fleet, Job, News, Team};

use crate::Load;
use crate::evidence::Ending;
use crate::worker::{Answer, TESTER, Task};

/// How long a cancellation may be kept waiting for the counters.
const LAST_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Crew<'a> {
    team: Team<'a>,
    fleet: &'a Fleet<'a>,
    timeout: Duration,
    /// Why each member can do no more, and the last line that it printed.
    members: Vec<(Option<Ending>, String)>,
}

impl<'a> Crew<'a> {
    pub(super) fn start(fleet: &'a Fleet<'a>, node: usize, count: usize, timeout: Duration) -> Self {
        let mut team = Team::of(fleet);
        (0..count).for_each(|_| _ = team.start(node, Job { word: TESTER, ..Job::default() }));
        Self { team, fleet, timeout, members: vec![Default::default(); count] }
    }

    /// The answer of one tester that does nothing else.
    pub(super) fn ask_one(fleet: &'a Fleet<'a>, node: usize, task: Task, timeout: Duration) -> Answer {
        Self::start(fleet, node, 1, timeout).ask(vec![(0, task)]).remove(0)
    }

    /// Gives these members their tasks at once. One that gives no answer gets an ending that says why.
    pub(super) fn ask(&mut self, tasks: Vec<(usize, Task)>) -> Vec<Answer> {
        let (mut answers, mut heard) = (BTreeMap::new(), BTreeMap::new());
        for (member, task) in tasks.iter().filter(|(member, _)| self.members[*member].0.is_none()) {
            self.team.tell(*member, task);
            heard.insert(*member, Instant::now());
        }
        // What a load did to the counters shows only afterwards, so they are read even if it was interrupted.
        let is_recount = tasks.iter().all(|(_, task)| matches!(task, Task::Recount { .. }));
        let began = Instant::now();
        while !heard.is_empty() {
            let news = self.team.hear_regardless();
            let may_go_on = is_recount && began.elapsed() < LAST_PATIENCE;
            match if may_go_on { Ok(news) } else { self.fleet.context().cancel.check().map(|()| news) } {
                Err(_) => heard.keys().for_each(|&member| self.retire(member, Ending::interrupted())),
                Ok(Some((member, News::Said(said)))) => match serde_json::from_value(said) {
                    Ok(Answer::Alive) => _ = heard.entry(member).and_modify(|when| *when = Instant::now()),
                    Ok(answer) => answers.extend(heard.remove(&member).map(|_| (member, answer))),
                    Err(cause) => {
                        self.retire(member, Ending::Missed(format!("its tester made no sense: {cause}")))
                    }
                },
                Ok(Some((member, News::Logged(line)))) => self.members[member].1 = format!(": {line}"),
                Ok(Some((member, News::Ended(how)))) => self.retire(
                    member,
                    Ending::Failed(format!("its tester ended early ({how}){}", self.members[member].1)),
                ),
                Ok(Some((member, News::Lost(_)))) => {
                    self.retire(member, Ending::Missed("the node was lost".into()))
                }
                Ok(None) => {}
            }
            for (&member, _) in
                heard.iter().filter(|(_, when)| when.elapsed() > self.timeout).collect::<Vec<_>>()
            {
                self.retire(
                    member,
                    Ending::Failed(format!("it hung for {}", clock(self.timeout.as_secs_f64()))),
                );
            }
            heard.retain(|member, _| self.members[*member].0.is_none());
        }
        let answer = |(member, _): &(usize, Task)| {
            answers.remove(member).unwrap_or_else(|| {
                let why = self.members[*member].0.get_or_insert_with(Ending::interrupted);
                // It has failed once, and what follows is not tested.
                let next = if let Ending::Failed(_) = why {
                    Ending::Missed("an earlier test failed".into())
                } else {
                    why.clone()
                };
                Answer::Ended(std::mem::replace(why, next), Load::default())
            })
        };
        tasks.iter().map(answer).collect()
    }

    pub(super) fn retire(&mut self, member: usize, why: Ending) {
        self.team.stop(member);
        self.members[member].0.get_or_insert(why);
    }
}

impl Answer {
    /// What it is, if it is not the one that was asked for.
    pub(super) fn into_ending(self) -> (Ending, Load) {
        match self {
            Self::Ended(ending, load) => (ending, load),
            _ => (Ending::Missed("its tester gave another answer".into()), Load::default()),
        }
    }
}
