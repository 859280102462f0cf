//! One run on some GPUs of a fleet: starting its ranks, gathering their rows, and naming who failed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use gpurig_slurm::fold_hosts;
use mpi_launch::fleet::{Fleet, Job, News, Team, blames_the_setup};

pub use crate::protocol::Work;
use crate::protocol::{Answer, FROM_NCCL, NO_LIBRARY, Order, Place, Timing};
use crate::watch::Watch;
use crate::{Collective, Error, ErrorKind, Measure, RANK, Rank, Result, Row, Table, table};

/// After an error of NCCL's, the rank that caused it gets so long to be heard of.
const GRACE: Duration = Duration::from_millis(500);
const TIME_TO_LEAVE: Duration = Duration::from_secs(10);
const MOST_NAMED: usize = 8;

/// Where a rank runs.
#[derive(Debug, Clone, Default)]
pub struct Seat {
    /// The place of its node in the fleet.
    pub node: usize,
    /// Its GPU there.
    pub device: u32,
    /// Variables for it alone.
    pub variables: BTreeMap<String, String>,
}

impl Seat {
    /// The first `gpus` GPUs of each of `nodes`.
    pub fn on_each(nodes: &[usize], gpus: u32) -> Vec<Self> {
        let of = |&node| (0..gpus).map(move |device| Self { node, device, ..Self::default() });
        nodes.iter().flat_map(of).collect()
    }
}

/// What to run, and where.
pub struct Session<'a> {
    /// One for each rank.
    pub seats: &'a [Seat],
    /// What they do.
    pub work: &'a Work,
    /// Whether a host's ranks may outnumber its GPUs.
    pub shares_gpus: bool,
    /// How long the ranks may go without progress.
    pub patience: &'a dyn Fn() -> Duration,
}

/// In what way a run has failed. One further down tells more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    /// NCCL returned an error, or the ranks hung. The network or another rank may be to blame.
    Between,
    /// A rank has no NCCL or RCCL that works with its driver, or its GPU is taken.
    Unready,
    /// A rank crashed, or its GPU failed.
    Own,
    /// Its host no longer answers.
    Lost,
}

/// Why a run did not come to its end.
#[derive(Debug, Clone)]
pub struct Failure {
    /// Of what kind it is.
    pub trouble: Trouble,
    /// Those that it names.
    pub ranks: Vec<usize>,
    /// It names them with their hosts.
    pub error: Error,
}

/// All that a run gave.
#[derive(Debug, Default)]
pub struct Record {
    /// The first rank's NCCL or RCCL.
    pub library: String,
    /// They are known once all are ready.
    pub ranks: Vec<Rank>,
    /// What all ranks have finished.
    pub tables: Vec<Table>,
    /// Those that found wrong values.
    pub wrong_ranks: BTreeSet<usize>,
    /// The first whose NCCL warned of the set-up of its host.
    pub unready: Option<usize>,
    /// Why it stopped early.
    pub failure: Option<Failure>,
    /// What nccl-tests would have printed, with NCCL's log.
    pub text: String,
}

impl Session<'_> {
    /// Runs it. The only error is an interruption. `show` gets the table, and the log that the user has asked for.
    pub fn run(&self, fleet: &Fleet, show: &dyn Fn(&str)) -> Result<Record> {
        let (mut team, count) = (Team::of(fleet), self.seats.len());
        let is_verbose = fleet.context().env.get("NCCL_DEBUG").is_some_and(|level| is_info(&level));
        for (rank, seat) in (0..).zip(self.seats) {
            let variables = self.variables(rank, seat, is_verbose, fleet);
            let member = team.start(seat.node, Job { word: RANK, variables, hides_info: !is_verbose });
            let place = Place { rank, ranks: count as u32, device: seat.device, wraps: self.shares_gpus };
            team.tell(member, &Order::Prepare(place, self.work.clone()));
        }
        let mut run = Run {
            session: self,
            fleet,
            show,
            record: Record::default(),
            ready: BTreeMap::new(),
            id: Vec::new(),
            timings: vec![VecDeque::new(); count],
            awaited: self.work.cases().collect(),
            logged: BTreeSet::new(),
        };
        let (mut watch, began, mut failed) = (Watch::new(count), Instant::now(), None);
        while !run.awaited.is_empty() && failed.is_none_or(|at| began.elapsed() < at + GRACE) {
            match team.hear()? {
                Some((rank, News::Said(said))) => match serde_json::from_value(said) {
                    Ok(Answer::At(stage)) => watch.hear(rank, stage, began.elapsed()),
                    Ok(answer) => run.take(rank, answer, &team),
                    Err(cause) => run.fail(Trouble::Own, vec![rank], format!("made no sense: {cause}"), None),
                },
                Some((rank, News::Logged(line))) => {
                    run.record.unready = run.record.unready.or(blames_the_setup(&line).then_some(rank));
                    run.log(line, is_verbose);
                }
                Some((rank, News::Ended(how))) => {
                    run.fail(Trouble::Own, vec![rank], format!("ended early ({how})"), None)
                }
                Some((rank, News::Lost(why))) => {
                    run.fail(Trouble::Lost, vec![rank], format!("was lost: {why}"), None)
                }
                None => {}
            }
            if let Some((ranks, what)) = watch.hung(began.elapsed(), (self.patience)()) {
                run.fail(Trouble::Between, ranks, what, None);
            }
            failed = failed.or(run.record.failure.as_ref().map(|_| began.elapsed()));
        }
        match &run.record.failure {
            Some(Failure { ranks, error, .. }) => {
                let host = &fleet.nodes[self.seats[ranks[0]].node].name;
                run.print(&format!("{host}: Test failure: {}\n", error.to_string().replace('\n', " ")));
            }
            None => {
                (0..count).for_each(|rank| team.tell(rank, &Order::Leave));
                // NCCL's log has a pipe of its own, and may come after the last row.
                team.await_end(TIME_TO_LEAVE).into_iter().for_each(|line| run.log(line, is_verbose));
            }
        }
        Ok(run.record)
    }

    fn variables(&self, rank: u32, seat: &Seat, is_verbose: bool, fleet: &Fleet) -> BTreeMap<String, String> {
        let (node, mut all) = (&fleet.nodes[seat.node], BTreeMap::new());
        let mut set = |name: &str, value: &str| all.insert(name.to_owned(), value.to_owned());
        // Only its log tells which network NCCL took. In a named file, it is not buffered.
        set("NCCL_DEBUG_FILE", "/dev/stderr");
        if !is_verbose {
            set("NCCL_DEBUG", "INFO");
            set("NCCL_DEBUG_SUBSYS", "INIT,ENV");
        }
        // Between two hosts, the tree and NVLS give a bus bandwidth above what the network carries.
        if self.seats.chunk_by(|one, next| one.node == next.node).count() == 2
            && node.setting("NCCL_ALGO").is_none()
        {
            set("NCCL_ALGO", "RING");
        }
        if self.shares_gpus {
            // NCCL refuses two ranks on one GPU, unless it takes them for those of different hosts.
            set("NCCL_HOSTID", &format!("gpurig-rank-{rank}"));
            set("NCCL_IB_DISABLE", "1");
            if fleet.nodes.len() == 1 {
                set("NCCL_SOCKET_IFNAME", "lo");
            }
        }
        all.into_iter().chain(seat.variables.clone()).collect()
    }

    /// Such as `rank 9 (GPU 1 of node02)`.
    pub fn name(&self, ranks: &[usize], fleet: &Fleet) -> String {
        let host = |rank: &usize| &fleet.nodes[self.seats[*rank].node].name;
        let mut hosts: Vec<_> = ranks.iter().map(host).collect();
        hosts.dedup();
        match ranks {
            [rank] => format!("rank {rank} (GPU {} of {})", self.seats[*rank].device, host(rank)),
            _ if ranks.len() == self.seats.len() => format!("every rank on {}", fold_hosts(hosts)),
            _ if ranks.len() > MOST_NAMED => format!("{} ranks on {}", ranks.len(), fold_hosts(hosts)),
            _ => Vec::from_iter(ranks.iter().map(|rank| self.name(&[*rank], fleet))).join(", "),
        }
    }
}

fn is_info(level: &str) -> bool {
    ["INFO", "TRACE"].iter().any(|name| level.eq_ignore_ascii_case(name))
}

struct Run<'a> {
    session: &'a Session<'a>,
    fleet: &'a Fleet<'a>,
    show: &'a dyn Fn(&str),
    record: Record,
    ready: BTreeMap<usize, Rank>,
    id: Vec<u8>,
    /// Each rank's rows that some other has yet to give.
    timings: Vec<VecDeque<[Timing; 2]>>,
    awaited: VecDeque<(Collective, u64)>,
    logged: BTreeSet<String>,
}

impl Run<'_> {
    fn print(&mut self, text: &str) {
        (self.show)(text);
        self.record.text += text;
    }

    fn log(&mut self, line: String, is_verbose: bool) {
        const MOST_LINES: usize = 100_000;
        let line = line + "\n";
        if is_verbose || !line.contains("NCCL INFO") && !self.logged.contains(&line) {
            (self.show)(&line);
        }
        if self.logged.len() < MOST_LINES && self.logged.insert(line.clone()) {
            self.record.text += &line;
        }
    }

    fn fail(&mut self, trouble: Trouble, ranks: Vec<usize>, what: String, fix: Option<&str>) {
        if self.record.failure.as_ref().is_none_or(|known| trouble > known.trouble) {
            let error =
                Error::new(ErrorKind::Program, format!("{} {what}", self.session.name(&ranks, self.fleet)));
            let error = error.with_fix(fix.unwrap_or("run `gpurig accept` on those hosts"));
            self.record.failure = Some(Failure { trouble, ranks, error });
        }
    }

    fn take(&mut self, rank: usize, answer: Answer, team: &Team) {
        let count = self.timings.len();
        match answer {
            Answer::Ready { rank: about, library, id } => {
                if rank == 0 {
                    (self.record.library, self.id) = (library, id);
                }
                self.ready.insert(rank, about);
                if self.ready.len() == count {
                    self.record.ranks = self.ready.values().cloned().collect();
                    self.print(&format!("# gpurig collectives, with {}\n", self.record.library));
                    self.begin_table();
                    (0..count).for_each(|rank| team.tell(rank, &Order::Join(self.id.clone())));
                }
            }
            Answer::Row(timings) => {
                self.record
                    .wrong_ranks
                    .extend(timings.iter().any(|timing| timing.wrong > Some(0)).then_some(rank));
                self.timings[rank].push_back(timings);
                if self.timings.iter().all(|rows| !rows.is_empty()) {
                    self.add_row();
                }
            }
            Answer::Failed(error) => {
                let trouble = match error.code() {
                    Some(FROM_NCCL) => Trouble::Between,
                    Some(NO_LIBRARY) => Trouble::Unready,
                    _ if error.kind() == ErrorKind::Memory => Trouble::Unready,
                    _ => Trouble::Own,
                };
                self.fail(trouble, vec![rank], format!("failed: {error}"), error.fix());
            }
            Answer::Count(_) | Answer::At(_) => {}
        }
    }

    fn begin_table(&mut self) {
        let (work, tables) = (self.session.work, &mut self.record.tables);
        if let Some((collective, sizes)) = work.tables.get(tables.len()) {
            let ranks = if tables.is_empty() { &self.record.ranks[..] } else { &[] };
            let heading = table::heading(*collective, sizes, work, ranks);
            tables.push(Table { collective: *collective, rows: Vec::new() });
            self.print(&heading);
        }
    }

    fn add_row(&mut self) {
        let all: Vec<_> = self.timings.iter_mut().filter_map(VecDeque::pop_front).collect();
        let (work, ranks, tables) = (self.session.work, all.len() as u32, self.record.tables.len());
        let (Some((collective, bytes)), Some(table)) =
            (self.awaited.pop_front(), self.record.tables.last_mut())
        else {
            return;
        };
        let (count, size) = collective.fit(bytes, work.data_type.0, ranks);
        let [out_of_place, in_place] = [0, 1].map(|way| {
            let seconds = all.iter().map(|own| own[way].seconds).sum::<f64>() / f64::from(ranks);
            let algbw = if seconds > 0.0 { size as f64 / seconds / 1e9 } else { 0.0 };
            let wrong = all.iter().map(|own| own[way].wrong).sum();
            Measure { time_us: seconds * 1e6, algbw, busbw: algbw * collective.bus_factor(ranks), wrong }
        });
        let row = Row { size, count, out_of_place, in_place };
        table.rows.push(row);
        let is_last = table.rows.len() == work.tables[tables - 1].1.len();
        let ending = is_last.then(|| table::ending(collective, &table.rows));
        self.print(&table::row(collective, work, &row));
        if let Some(ending) = ending {
            self.print(&ending);
            self.begin_table();
        }
    }
}

/// How many GPUs `node` sees.
pub(crate) fn count_gpus(fleet: &Fleet, node: usize, deadline: Duration) -> Result<u32> {
    let (mut team, began) = (Team::of(fleet), Instant::now());
    let member = team.start(node, Job { word: RANK, ..Job::default() });
    team.tell(member, &Order::Count);
    let failed = |cause: String| Error::toolchain(cause, "run `gpurig accept` there");
    let counted = loop {
        match team.hear()? {
            Some((_, News::Said(said))) => match serde_json::from_value(said) {
                Ok(Answer::Count(count)) => break Ok(count),
                Ok(Answer::Failed(error)) => break Err(error),
                _ => {}
            },
            Some((_, News::Ended(cause) | News::Lost(cause))) => {
                break Err(failed(format!("cannot count its GPUs: {cause}")));
            }
            _ => {}
        }
        if began.elapsed() > deadline {
            break Err(failed("its GPU driver gives no answer".into()));
        }
    };
    counted.map_err(|error| error.about(&fleet.nodes[node].name))
}
