//! Keeping a thread on the cores next to a GPU. From another socket, the host link is slower.

use std::path::Path;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::hardware::read;

/// Runs `job` on the allowed cores next to the GPU at `pci_address`, or anywhere if there are none.
pub(crate) fn near<T>(pci_address: Option<&str>, job: impl FnOnce() -> T) -> T {
    let Some((address, allowed)) = pci_address.zip(sched_getaffinity(None).ok()) else { return job() };
    let list = read(&Path::new("/sys/bus/pci/devices").join(address).join("local_cpulist"));
    let mut local = CpuSet::new();
    cores(&list).filter(|&core| allowed.is_set(core)).for_each(|core| local.set(core));
    // The kernel refuses an empty set.
    let _ = sched_setaffinity(None, &local);
    let outcome = job();
    let _ = sched_setaffinity(None, &allowed);
    outcome
}

/// From such as `0-3,8`.
fn cores(list: &str) -> impl Iterator<Item = usize> {
    let bounds = list.split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse::<usize>().ok()?.min(CpuSet::MAX_CPU - 1))
    });
    bounds.flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_has_ranges_and_stops_at_the_last_core_that_a_set_holds() {
        assert_eq!(Vec::from_iter(cores("0-2,8,1022-99999,70000")), [0, 1, 2, 8, 1022, 1023]);
        assert_eq!(cores("").count(), 0);
    }
}
