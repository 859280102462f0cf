//! The agent on a host. It touches no GPU itself, so that it can still end a job that hangs in a driver.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use gpurig_host::{Command, IoContext};

use super::News;
use super::wire::{self, Order, Reply};
use crate::{CancelToken, Environment, Result};

const BEAT: Duration = Duration::from_secs(1);
/// Parts of the lines of `NCCL_DEBUG=INFO` that tell which network it took, and why.
const TELLING: [&str; 5] =
    ["Using network", "NET/IB : Using", "NET/OFI Selected", "NCCL_IB_DISABLE set", "NCCL_NET set"];

enum Happening {
    Order(Order),
    Of(u64, News),
    Closed,
}

/// Obeys the orders in `input` until it closes. `worker` is the program that the jobs run, and they end with this one.
pub fn serve_as_agent(
    input: impl Read + Send + 'static,
    mut output: impl Write,
    worker: &Path,
    env: &Environment,
    cancel: &CancelToken,
) -> Result<()> {
    let (tell, happenings) = mpsc::channel();
    let relay = tell.clone();
    std::thread::spawn(move || {
        wire::read(input)
            .map(Happening::Order)
            .chain([Happening::Closed])
            .try_for_each(|order| relay.send(order))
    });
    let mut reply = |reply| wire::write(&mut output, &reply).cannot("write to", Path::new("the fleet"));
    let (mut jobs, mut next_beat) = (HashMap::<u64, (UnixStream, CancelToken)>::new(), Instant::now());
    loop {
        cancel.check()?;
        if Instant::now() >= next_beat {
            next_beat = Instant::now() + BEAT;
            reply(Reply::Beat)?;
        }
        match happenings.recv_timeout(BEAT / 10) {
            Ok(Happening::Order(Order::Start { job, word, variables, hides_info })) => {
                let command = Command::new(worker, env).arg(word);
                let command =
                    variables.iter().fold(command, |command, (name, value)| command.env(name, value));
                match start(command, hides_info, job, &tell) {
                    Ok(started) => drop(jobs.insert(job, started)),
                    Err(error) => reply(Reply::Of(job, News::Ended(error.to_string())))?,
                }
            }
            Ok(Happening::Order(Order::Tell(job, message))) => {
                let _ = jobs.get_mut(&job).map(|(line, _)| wire::write(line, &message));
            }
            Ok(Happening::Order(Order::Stop(job))) => {
                jobs.get(&job).iter().for_each(|(_, stop)| stop.cancel())
            }
            Ok(Happening::Of(job, news)) => {
                jobs.retain(|own, _| *own != job || !matches!(news, News::Ended(_)));
                reply(Reply::Of(job, news))?;
            }
            Ok(Happening::Closed) => return Ok(()),
            Err(_) => {}
        }
    }
}

/// Returns our end of the job's line, and what stops it.
fn start(
    command: Command,
    hides_info: bool,
    job: u64,
    tell: &Sender<Happening>,
) -> Result<(UnixStream, CancelToken)> {
    let name = Path::new("a job");
    let ((line, its_line), (log, its_log)) =
        (UnixStream::pair().cannot("talk to", name)?, std::io::pipe().cannot("talk to", name)?);
    let mut child =
        command.input(its_line).spawn_with(its_log.try_clone().cannot("talk to", name)?, its_log)?;
    let (said, stop) = (line.try_clone().cannot("talk to", name)?, CancelToken::default());
    let is_shown = move |line: &String| {
        !line.is_empty()
            && (!hides_info || !line.contains("NCCL INFO") || TELLING.iter().any(|part| line.contains(part)))
    };
    let streams: [Box<dyn Iterator<Item = News> + Send>; 2] = [
        Box::new(wire::read(said).map(News::Said)),
        Box::new(wire::lines(log).filter(is_shown).map(News::Logged)),
    ];
    let (reading, all_read) = mpsc::channel::<()>();
    for mut stream in streams {
        let (tell, reading) = (tell.clone(), reading.clone());
        std::thread::spawn(move || {
            let _ = stream.try_for_each(|news| tell.send(Happening::Of(job, news)));
            drop(reading);
        });
    }
    let (tell, stopped) = (tell.clone(), stop.clone());
    std::thread::spawn(move || {
        let ending = child
            .wait(Duration::MAX, &stopped)
            .map_or("it was stopped".into(), |exit| exit.status.to_string());
        drop(child);
        // A process that is stuck in a driver keeps its pipes.
        let _ = all_read.recv_timeout(BEAT);
        tell.send(Happening::Of(job, News::Ended(ending)))
    });
    Ok((line, stop))
}
