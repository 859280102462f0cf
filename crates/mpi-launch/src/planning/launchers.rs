//! Each launcher's own spelling of a plan.

use gpurig_slurm::fold_hosts;

use super::Draft;
use crate::Host;
use crate::fabric::Route;
use crate::launcher::{Family, Kind};

impl Draft<'_> {
    pub(super) fn open_mpi(&mut self) {
        let is_5 = self.setup.launcher.kind == Kind::OpenMpi5;
        self.args(["--allow-run-as-root"]);
        if let Some(prefix) = self.setup.prefix() {
            self.args(["--prefix", &prefix]);
        }
        self.unless_given(&["--bind-to", "none"]);
        for (name, value) in self.own_mca() {
            self.args(["--mca", &name, &value]);
        }
        let network = &self.fabric.network;
        if let Some(name) = network
            .name
            .as_ref()
            .filter(|_| network.own_address.is_some() && self.fabric.route != Route::Stated)
        {
            self.set(if is_5 { "PRTE_MCA_prte_if_include" } else { "OMPI_MCA_oob_tcp_if_include" }, name);
        }
        // We count the slots ourselves, and Open MPI would count cores or Slurm's tasks.
        match is_5 {
            true => self.set("PRTE_MCA_rmaps_default_mapping_policy", "slot:oversubscribe"),
            false => self.set("OMPI_MCA_rmaps_base_oversubscribe", "1"),
        }
        if self.setup.env.get("SLURM_JOB_ID").is_some() {
            self.set(if is_5 { "PRTE_MCA_ras" } else { "OMPI_MCA_ras" }, "^slurm");
        }
        if !self.setup.is_single_node {
            let mut words = self.live.ssh_options.clone();
            if let Some(port) = self.setup.request.port().map(|port| format!("-p {port}")) {
                match self.is_users("plm_rsh_args") || self.is_users("plm_ssh_args") {
                    true => words.push(port),
                    false => self.args(["--mca", "plm_rsh_args", &port]),
                }
            }
            if !words.is_empty() && !self.user_flags().iter().any(|flag| flag.ends_with("_agent")) {
                let agent = format!("ssh {}", words.join(" "));
                self.set(if is_5 { "PRTE_MCA_plm_ssh_agent" } else { "OMPI_MCA_plm_rsh_agent" }, &agent);
            }
        }
        for name in self.plan.forwarded.clone() {
            self.args(["-x", &name]);
        }
        self.args(self.user_flags());
        self.args(["-np", &self.plan.np.to_string()]);
        self.host_list("-H");
    }

    /// Hydra forwards every variable by itself.
    pub(super) fn hydra(&mut self) {
        if !self.setup.is_single_node {
            let port = self.setup.request.port().map(|port| format!("-p {port}"));
            let own = self.setup.env.get("HYDRA_LAUNCHER_EXTRA_ARGS");
            let words: Vec<_> = port.into_iter().chain(self.live.ssh_options.clone()).collect();
            // Inside a job it starts its daemons with srun, which would get these words.
            if self.setup.env.get("SLURM_JOB_ID").is_none() && own.is_none() && !words.is_empty() {
                self.set("HYDRA_LAUNCHER_EXTRA_ARGS", &words.join(" "));
            }
            if let Some(address) = self.fabric.network.own_address {
                self.unless_given(&["-localhost", &address.to_string()]);
            }
        }
        self.args(self.user_flags());
        self.args(["-n", &self.plan.np.to_string()]);
        self.host_list("-hosts");
    }

    /// `used` has each host's ranks. srun forwards every variable by itself.
    pub(super) fn srun(&mut self, used: &[Host]) {
        for (name, value) in self.own_mca() {
            self.set(&format!("OMPI_MCA_{name}"), &value);
        }
        self.args(self.live.job.iter().map(|job| format!("--jobid={job}")));
        // With the other interface, each rank would run alone.
        self.args([if self.setup.family() == Family::OpenMpi { "--mpi=pmix" } else { "--mpi=pmi2" }]);
        self.args(["--export=ALL", "--cpu-bind=none", "--kill-on-bad-exit=1", "--overlap", "--whole"]);
        self.args([format!("--ntasks={}", self.plan.np)]);
        if used.iter().all(|host| host.slots == used[0].slots) {
            let nodes = fold_hosts(used.iter().map(|host| &host.name));
            // From 23.11, Slurm refuses this beside an arbitrary distribution.
            self.args([format!("--nodes={}", used.len())]);
            self.args([format!("--ntasks-per-node={}", used[0].slots), format!("--nodelist={nodes}")]);
        } else {
            let places: Vec<_> =
                used.iter().flat_map(|host| std::iter::repeat_n(&*host.name, host.slots as usize)).collect();
            self.args(["--distribution=arbitrary".into(), format!("--nodelist={}", places.join(","))]);
        }
        self.args(self.user_flags());
    }

    /// Without the settings that the user made, since Open MPI refuses one that is given twice.
    fn own_mca(&self) -> Vec<(String, String)> {
        let clashes =
            |name: &str| self.is_users(name) || self.is_users(&name.replace("_include", "_exclude"));
        self.mca.iter().filter(|(name, _)| !clashes(name)).cloned().collect()
    }

    fn is_users(&self, setting: &str) -> bool {
        self.user_flags().iter().any(|flag| flag == setting)
            || ["OMPI", "PRTE"].iter().any(|layer| self.setup.env.contains(&format!("{layer}_MCA_{setting}")))
    }

    fn unless_given(&mut self, words: &[&str]) {
        if !self
            .user_flags()
            .iter()
            .any(|flag| flag.trim_start_matches('-').starts_with(words[0].trim_start_matches('-')))
        {
            self.args(words.iter().copied());
        }
    }

    fn host_list(&mut self, flag: &str) {
        if !self.setup.is_single_node {
            let hosts: Vec<_> =
                self.plan.hosts.iter().map(|host| format!("{}:{}", host.name, host.slots)).collect();
            self.args([flag, &hosts.join(",")]);
        }
    }
}
