//! How many cores and how much memory this process may really use.

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use crate::{ByteSize, Environment};

/// Memory that can still be taken, and what sets that bound.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct FreeMemory {
    /// The amount.
    pub bytes: ByteSize,
    /// The tightest limit, as a phrase such as "the cgroup's limit".
    pub bound_by: &'static str,
}

/// The cores left by CPU affinity, the cgroup's quota and the Slurm allocation.
pub fn cores(env: &Environment) -> NonZeroUsize {
    let scheduled = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
    slurm_cores(env).map_or(scheduled, |allocated| allocated.min(scheduled))
}

/// The memory left under the tightest of available RAM, every enclosing cgroup and the Slurm allocation.
///
/// `held` is what the caller's children hold now. Slurm states only a total, so it is taken from that.
pub fn free_memory(env: &Environment, held: ByteSize) -> FreeMemory {
    free_memory_under(Path::new("/"), env, held)
}

fn free_memory_under(root: &Path, env: &Environment, held: ByteSize) -> FreeMemory {
    let ram =
        field(&root.join("proc/meminfo"), "MemAvailable:").map(|kib| ByteSize(kib.saturating_mul(1024)));
    let cgroup = memory_cgroups(root).iter().filter_map(|dir| cgroup_room(dir)).min();
    let slurm = slurm_memory(env).map(|total| total - held);
    [(ram, "available RAM"), (cgroup, "the cgroup's limit"), (slurm, "the Slurm allocation")]
        .into_iter()
        .filter_map(|(bytes, bound_by)| Some(FreeMemory { bytes: bytes?, bound_by }))
        .min_by_key(|free| free.bytes)
        .unwrap_or(FreeMemory { bytes: ByteSize(u64::MAX), bound_by: "no known limit" })
}

fn slurm_cores(env: &Environment) -> Option<NonZeroUsize> {
    env.get("SLURM_CPUS_ON_NODE").or_else(|| env.get("SLURM_CPUS_PER_TASK"))?.parse().ok()
}

fn slurm_memory(env: &Environment) -> Option<ByteSize> {
    // `--mem=0` asks for the whole node.
    let mebibytes = |name| env.get(name)?.parse::<u64>().ok().filter(|&value| value > 0);
    let per_cpu = || mebibytes("SLURM_MEM_PER_CPU")?.checked_mul(slurm_cores(env)?.get() as u64);
    mebibytes("SLURM_MEM_PER_NODE").or_else(per_cpu).map(ByteSize::mib)
}

/// This process's memory cgroup and all its visible ancestors, in version 1 and version 2.
fn memory_cgroups(root: &Path) -> Vec<PathBuf> {
    let read = |name| fs::read_to_string(root.join(name)).unwrap_or_default();
    let (memberships, mounts) = (read("proc/self/cgroup"), read("proc/self/mountinfo"));
    let has_memory = |list: &str| list.split(',').any(|name| name == "memory");
    let mut dirs = Vec::new();
    for (place, file_system) in mounts.lines().filter_map(|line| line.split_once(" - ")) {
        let place: Vec<_> = place.split(' ').collect();
        let [_, _, _, mounted_root, mount_point, ..] = place[..] else { continue };
        let unified = match file_system.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => true,
            ["cgroup", _, options] if has_memory(options) => false,
            _ => continue,
        };
        let member = memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let mut member =
            member.filter(|(names, _)| if unified { names.is_empty() } else { has_memory(names) });
        let Some((_, path)) = member.next() else { continue };
        // A container's mount starts at its own cgroup, while the membership may still be the host's path.
        let inside = Path::new(path).strip_prefix(mounted_root).unwrap_or(Path::new(""));
        let top = root.join(mount_point.trim_start_matches('/'));
        dirs.extend(inside.ancestors().map(|ancestor| top.join(ancestor)));
    }
    dirs
}

fn cgroup_room(dir: &Path) -> Option<ByteSize> {
    let number = |name: &str| fs::read_to_string(dir.join(name)).ok()?.trim().parse::<u64>().ok();
    // Past `memory.high` the kernel throttles so hard that a compiler never ends.
    let limit =
        ["memory.max", "memory.high", "memory.limit_in_bytes"].into_iter().filter_map(number).min()?;
    let used = number("memory.current").or_else(|| number("memory.usage_in_bytes")).unwrap_or(0);
    let stat = |name: &str| {
        let path = dir.join("memory.stat");
        ByteSize(field(&path, &format!("total_{name}")).or_else(|| field(&path, name)).unwrap_or(0))
    };
    let reclaimable = stat("inactive_file") + stat("active_file") + stat("slab_reclaimable");
    Some(ByteSize(limit) - (ByteSize(used) - reclaimable))
}

fn field(path: &Path, name: &str) -> Option<u64> {
    fs::read_to_string(path).ok()?.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        if words.next()? == name { words.next()?.parse().ok() } else { None }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;
    const BIG_HOST: (&str, &str) = ("proc/meminfo", "MemTotal: 2952790016 kB\nMemAvailable: 2147483648 kB\n");

    fn free(files: &[(&str, &str)], env: &Environment) -> (u64, &'static str) {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            crate::fs::write(&root.path().join(name), text).unwrap();
        }
        let free = free_memory_under(root.path(), env, ByteSize(GIB));
        (free.bytes.0 / GIB, free.bound_by)
    }

    #[test]
    fn a_version_2_ancestor_bounds_a_big_host_and_page_cache_counts_as_free() {
        let files = [
            BIG_HOST,
            ("proc/self/cgroup", "0::/job/step\n"),
            ("proc/self/mountinfo", "30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"),
            ("sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/job/memory.max", &(128 * GIB).to_string()),
            ("sys/fs/cgroup/job/memory.current", &(100 * GIB).to_string()),
            (
                "sys/fs/cgroup/job/memory.stat",
                &format!("anon 1\ninactive_file {0}\nactive_file {0}\n", 46 * GIB),
            ),
        ];
        assert_eq!(free(&files, &Environment::empty("/")), (120, "the cgroup's limit"));
    }

    #[test]
    fn a_version_1_container_is_found_at_its_mount_point() {
        let files = [
            BIG_HOST,
            ("proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/abc\n"),
            (
                "proc/self/mountinfo",
                "31 20 0:27 /docker/abc /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n",
            ),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", &(8 * GIB).to_string()),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", &GIB.to_string()),
        ];
        assert_eq!(free(&files, &Environment::empty("/")), (7, "the cgroup's limit"));
    }

    #[test]
    fn slurm_bounds_memory_and_cores_without_a_cgroup() {
        let mut env = Environment::empty("/");
        assert_eq!(free(&[BIG_HOST], env.set("SLURM_MEM_PER_NODE", "0")), (2048, "available RAM"));
        env.set("SLURM_MEM_PER_CPU", "4096").set("SLURM_CPUS_ON_NODE", "4");
        assert_eq!(free(&[BIG_HOST], &env), (15, "the Slurm allocation"));
        assert_eq!(free(&[BIG_HOST], env.set("SLURM_MEM_PER_NODE", "163840")), (159, "the Slurm allocation"));
        assert_eq!(cores(env.set("SLURM_CPUS_ON_NODE", "1")).get(), 1);
    }

    #[test]
    fn huge_figures_do_not_wrap() {
        let files = [
            ("proc/meminfo", &*format!("MemAvailable: {} kB\n", 1u64 << 54)),
            ("proc/self/cgroup", "0::/\n"),
            ("proc/self/mountinfo", "30 20 0:26 / /cg rw - cgroup2 cgroup2 rw\n"),
            ("cg/memory.max", &(8 * GIB).to_string()),
            ("cg/memory.current", &GIB.to_string()),
            ("cg/memory.stat", &format!("inactive_file {0}\nactive_file {0}\n", 1u64 << 63)),
        ];
        assert_eq!(free(&files, &Environment::empty("/")), (8, "the cgroup's limit"));
    }

    #[test]
    fn fuzz_kernel_files() {
        gpurig_fuzz::file(
            "input",
            &[
                "0::/\n30 20 0:26 / /cg rw - cgroup2 cgroup2 rw\nMemAvailable: 4 kB\ninactive_file 1\n",
                "4096\n",
            ],
            |input| {
                let root = input.with_file_name("");
                for name in [
                    "proc/meminfo",
                    "proc/self/cgroup",
                    "proc/self/mountinfo",
                    "cg/memory.max",
                    "cg/memory.current",
                    "cg/memory.stat",
                ] {
                    let link = root.join(name);
                    let _ = crate::fs::create_dir(&link.with_file_name(""))
                        .map(|()| std::os::unix::fs::symlink(input, link));
                }
                let (mut env, text) =
                    (Environment::empty("/"), std::fs::read_to_string(input).unwrap_or_default());
                env.set("SLURM_JOB_ID", "1").set("SLURM_MEM_PER_CPU", &text).set("SLURM_CPUS_ON_NODE", &text);
                free_memory_under(&root, &env, ByteSize(1)).bytes.0 > 0
            },
        );
    }
}
