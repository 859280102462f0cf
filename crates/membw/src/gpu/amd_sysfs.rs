//! Reading from the amdgpu driver's files what holds a GPU back. Where they are absent, nothing is reported.

use std::path::Path;

use gpurig_host::fs;

use crate::device::Disturbance;
use crate::hardware::read;

/// `sys` is `/sys` outside tests.
pub(super) fn disturbances(sys: &Path, pci_address: &str) -> Vec<Disturbance> {
    let levels = read(&sys.join("bus/pci/devices").join(pci_address).join("pp_dpm_mclk"));
    // They are in rising order, and the current one has a star.
    let is_slow = levels.contains('*') && !levels.ends_with('*');
    let others = users(sys, pci_address).unwrap_or(0).saturating_sub(1);
    let throttled = is_slow.then_some(Disturbance::Throttled(super::SLOW_MEMORY_CLOCK));
    throttled.into_iter().chain((others > 0).then_some(Disturbance::OtherProcesses(others))).collect()
}

/// How many processes hold memory on an AMD GPU, ours included. `sys` is `/sys`.
pub fn users(sys: &Path, pci_address: &str) -> Option<usize> {
    let parts: Vec<_> = pci_address
        .split([':', '.'])
        .map(|part| u64::from_str_radix(part, 16).ok())
        .collect::<Option<_>>()?;
    let [domain, bus, slot, function] = parts[..] else { return None };
    let wanted = [format!("domain {domain}"), format!("location_id {}", bus << 8 | slot << 3 | function)];
    let kfd = sys.join("class/kfd/kfd");
    let node = fs::list(&kfd.join("topology/nodes")).into_iter().find(|node| {
        let properties = read(&node.join("properties"));
        wanted.iter().all(|line| properties.lines().any(|property| property == line))
    })?;
    let usage = format!("vram_{}", read(&node.join("gpu_id")));
    let holds_memory =
        |process: &Path| read(&process.join(&usage)).parse::<u64>().is_ok_and(|bytes| bytes > 0);
    Some(fs::list(&kfd.join("proc")).iter().filter(|process| holds_memory(process)).count())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_low_clock_and_another_user_are_found_for_the_right_gpu() {
        let sys = tempfile::tempdir().unwrap();
        let files = [
            ("bus/pci/devices/0000:c1:00.0/pp_dpm_mclk", "0: 400Mhz \n1: 1200Mhz *\n2: 1600Mhz \n"),
            ("bus/pci/devices/0000:c6:00.0/pp_dpm_mclk", "0: 400Mhz \n1: 1200Mhz \n2: 1600Mhz *\n"),
            ("class/kfd/kfd/topology/nodes/2/properties", "simd_count 440\nlocation_id 49408\ndomain 0\n"),
            ("class/kfd/kfd/topology/nodes/2/gpu_id", "11\n"),
            ("class/kfd/kfd/topology/nodes/3/properties", "simd_count 440\nlocation_id 50688\ndomain 0\n"),
            ("class/kfd/kfd/topology/nodes/3/gpu_id", "22\n"),
            ("class/kfd/kfd/proc/100/vram_11", "4096\n"),
            ("class/kfd/kfd/proc/100/vram_22", "4096\n"),
            ("class/kfd/kfd/proc/200/vram_11", "4096\n"),
            ("class/kfd/kfd/proc/200/vram_22", "0\n"),
        ];
        files.iter().for_each(|(name, text)| fs::write(&sys.path().join(name), text).unwrap());
        let slow = Disturbance::Throttled(crate::gpu::SLOW_MEMORY_CLOCK);
        assert_eq!(disturbances(sys.path(), "0000:c1:00.0"), [slow, Disturbance::OtherProcesses(1)]);
        assert_eq!(disturbances(sys.path(), "0000:c6:00.0"), []);
    }
}
