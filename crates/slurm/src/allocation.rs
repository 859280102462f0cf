//! Nodes that a job holds, and steps on them.

use std::io::{BufRead, BufReader, PipeWriter};
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use gpurig_host::{
    CancelToken, Child, Command, Context, Environment, Error, ErrorKind, IoContext, Result, text,
};

use crate::{command, expand_hosts};

const GRANTED: &str = "granted";
/// salloc holds the nodes while this runs, and this ends when its pipe to us closes, also after `kill -9`.
const HOLD: &str = r#"echo "$0 $SLURM_JOB_ID $SLURM_JOB_NODELIST"; read _ || :"#;

/// The nodes of a running job. One that was [requested](Self::request) is given back when this is dropped.
#[derive(Debug)]
pub struct Allocation {
    id: String,
    nodes: Vec<String>,
    holder: Option<(PipeWriter, Child)>,
}

impl Allocation {
    /// The job that `env` belongs to, if any.
    pub fn current(env: &Environment) -> Result<Option<Self>> {
        let nodes = env.parse("SLURM_JOB_NODELIST", expand_hosts)?;
        Ok(env.get("SLURM_JOB_ID").zip(nodes).map(|(id, nodes)| Self { id, nodes, holder: None }))
    }

    /// Asks `salloc` for a job with `flags`, and waits in the queue until it is granted or cancelled.
    pub fn request(flags: &[String], context: &Context) -> Result<Self> {
        let salloc = Path::new("salloc");
        let pipe = || std::io::pipe().cannot("talk to", salloc);
        let ((held, hold), (answers, answer)) = (pipe()?, pipe()?);
        let mut child = command("salloc", context.env)?
            .args(flags)
            .args(["/bin/sh", "-c", HOLD, GRANTED])
            .input(held)
            .ending_gently()
            .spawn_with(answer.try_clone().cannot("talk to", salloc)?, answer)?;
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            BufReader::new(answers).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let mut said = String::new();
        loop {
            context.cancel.check()?;
            match lines.recv_timeout(Duration::from_millis(50)) {
                Ok(line) => {
                    if let [GRANTED, id, nodes] = line.split(' ').collect::<Vec<_>>()[..] {
                        return Ok(Self {
                            id: id.into(),
                            nodes: expand_hosts(nodes)?,
                            holder: Some((hold, child)),
                        });
                    }
                    // By default Slurm queues even a request that it can never grant, and only says so here.
                    context.step(format!("  {line}"));
                    said += &(line + "\n");
                }
                Err(mpsc::RecvTimeoutError::Timeout) if child.poll()?.is_none() => {}
                Err(_) => break,
            }
        }
        Err(Error::new(ErrorKind::Program, format!("Slurm granted no nodes\n{}", text::tail(&said, 10)))
            .with_fix("check the account, the partition and the size of the request against `sinfo`"))
    }

    /// The job's number.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The names of its nodes.
    pub fn nodes(&self) -> &[String] {
        &self.nodes
    }

    /// An `srun` that runs the program added to it once on `node`, with all that the job has there.
    /// Each node has a step of its own, so that losing one ends no other.
    pub fn step_on(&self, node: &str, env: &Environment) -> Result<Command> {
        let place = [format!("--jobid={}", self.id), format!("--nodelist={node}")];
        let options = [
            "--nodes=1",
            "--ntasks=1",
            "--overlap",
            "--whole",
            "--cpu-bind=none",
            "--mpi=none",
            "--export=ALL",
        ];
        Ok(command("srun", &without_step_requests(env))?.args(place).args(options).ending_gently())
    }
}

/// `env` without the variables that srun takes for requests. Those of a batch script or an outer step fit no other step.
pub fn without_step_requests(env: &Environment) -> Environment {
    const STARTS: [&str; 9] = [
        "SLURM_CPU",
        "SLURM_JOB_NUM_NODES",
        "SLURM_NNODES",
        "SLURM_MEM_BIND",
        "SLURM_NTASKS",
        "SLURM_NPROCS",
        "SLURM_TRES",
        "SLURM_GPUS",
        "SRUN_CPUS",
    ];
    let mut own = env.clone();
    for name in env.vars().filter_map(|(name, _)| name.to_str()) {
        if STARTS.iter().any(|start| name.starts_with(start)) || name == "SLURM_LABELIO" {
            own.unset(name);
        }
    }
    own
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some((hold, mut salloc)) = self.holder.take() {
            // Left to end by itself, the job counts as completed and not as failed.
            drop(hold);
            let _ = salloc.wait(Duration::from_secs(10), &CancelToken::default());
        }
    }
}
