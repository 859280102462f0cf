//! The flags that name the nodes of `accept` and `collectives`.

use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;

use gpurig_collectives::{Cluster, Environment, Result};

use crate::mpi_launch::args::{forwarded, hosts};
use crate::{fleet, shell};

#[derive(clap::Args)]
#[command(next_help_heading = "Hosts")]
pub(super) struct ClusterArgs {
    /// Such as node[01-64] [default: the Slurm job's, or this machine]
    #[arg(short = 'H', long, value_name = "LIST")]
    hosts: Vec<String>,
    /// A file with a host on each line
    #[arg(long, value_name = "FILE", conflicts_with = "hosts")]
    hostfile: Vec<PathBuf>,
    /// The interface on which NCCL's ranks meet [default: chosen by subnet]
    #[arg(long, value_name = "NAME")]
    tcp_iface: Option<String>,
    /// The port of the hosts' sshd [default: ssh's own]
    #[arg(long, value_name = "PORT")]
    ssh_port: Option<NonZeroU16>,
    /// How many hosts to connect to at once [default: 32]
    #[arg(long, value_name = "N")]
    fan_out: Option<NonZeroUsize>,
    /// Forward one more variable, or all that match START*; NAME=VALUE also sets it
    #[arg(short = 'x', long, value_name = "NAME")]
    forward: Vec<String>,
}

impl ClusterArgs {
    /// With the environment in which it is to be reached.
    pub(super) fn cluster(&self) -> Result<(Cluster, Environment)> {
        fleet::allow_many_files();
        let (mut cluster, mut env) = (Cluster::new(shell::own::path()?), Environment::current()?);
        (cluster.hosts, cluster.forward) =
            (hosts(&self.hosts, &self.hostfile)?, forwarded(&self.forward, &mut env));
        (cluster.ssh_port, cluster.tcp_iface) = (self.ssh_port, self.tcp_iface.clone());
        cluster.fan_out = self.fan_out.unwrap_or(cluster.fan_out);
        Ok((cluster, env))
    }
}
