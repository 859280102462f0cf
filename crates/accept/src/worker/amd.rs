//! What the amdgpu driver's files say of a GPU. `sys` is `/sys` outside tests.

use std::path::{Path, PathBuf};

use gpurig_host::fs;

use super::monitor::read;
use crate::{Ecc, Gpu, Health, Load, Pcie, Remapping};

/// The GT/s of each generation of PCIe.
const GENERATIONS: [f64; 7] = [2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0];

/// The partitions of a card have its address with other functions, and no folders of their own.
fn folder(sys: &Path, address: &str) -> PathBuf {
    sys.join(format!("bus/pci/devices/{}.0", address.split('.').next().unwrap_or(address)))
}

/// The first word of a file.
fn number(path: &Path) -> Option<f64> {
    read(path)?.split(' ').next()?.parse().ok().filter(|number: &f64| number.is_finite())
}

/// The highest of these sensors, in its unit over `scale`.
fn sensor(card: &Path, names: &[&str], scale: f64) -> Option<f64> {
    let monitors = fs::list(&card.join("hwmon"));
    let files = monitors.iter().flat_map(|monitor| names.iter().map(|name| monitor.join(name)));
    files.filter_map(|file| Some(number(&file)? / scale)).reduce(f64::max)
}

pub(super) fn describe(sys: &Path, address: &str) -> Gpu {
    let card = folder(sys, address);
    let limits = sensor(&card, &["power1_cap"], 1e6).zip(sensor(&card, &["power1_cap_default"], 1e6));
    Gpu {
        serial: read(&card.join("serial_number")),
        uuid: read(&card.join("unique_id")),
        firmware: read(&card.join("vbios_version")),
        power_limit: limits.map(Into::into),
        ..Gpu::default()
    }
}

pub(super) fn health(sys: &Path, address: &str) -> Health {
    let card = folder(sys, address);
    // A block's file has the lines `ue: 0` and `ce: 0`.
    let count = |block: &str, key: &str| {
        read(&card.join(format!("ras/{block}_err_count")))?
            .lines()
            .find_map(|line| line.strip_prefix(key)?.trim().parse().ok())
    };
    let in_sram =
        ["gfx", "sdma", "mmhub"].iter().filter_map(|block| count(block, "ue:")).fold(0, u64::saturating_add);
    let ecc = |(corrected, uncorrected)| Ecc { corrected, uncorrected, uncorrected_in_sram: in_sram };
    // Each bad page's line ends in R for reserved, P for pending or F for failed.
    let pages = std::fs::read_to_string(card.join("ras/gpu_vram_bad_pages")).ok().map(|pages| {
        let has = |flag| pages.lines().any(|line| line.trim_end().ends_with(flag));
        Remapping { is_pending: has(": P"), has_failed: has(": F") }
    });
    Health {
        users: membw::raw::amd_users(sys, address).map(|users| users as u32),
        used_bytes: number(&card.join("mem_info_vram_used")).map(|bytes| bytes as u64),
        ecc: count("umc", "ce:").zip(count("umc", "ue:")).map(ecc),
        remapping: pages,
        ..Health::default()
    }
}

pub(super) fn sample(sys: &Path, address: &str) -> Load {
    let card = folder(sys, address);
    Load {
        celsius: sensor(&card, &["temp1_input", "temp2_input"], 1e3),
        watts: sensor(&card, &["power1_average", "power1_input"], 1e6),
        megahertz: sensor(&card, &["freq1_input"], 1e6).map(|clock| [clock; 2]),
        pcie: pcie(&card),
        ..Load::default()
    }
}

/// The GPU sits behind bridges on its own card, whose links are always whole. The outermost has the one in the slot.
fn pcie(card: &Path) -> Option<Pcie> {
    let (card, vendor) = (card.canonicalize().ok()?, |dir: &Path| read(&dir.join("vendor")));
    let own = vendor(&card)?;
    let outermost = card.ancestors().take(3).take_while(|dir| vendor(dir).as_ref() == Some(&own)).last()?;
    let now = |name| number(&outermost.join(name));
    let best = |name| Some(now(name)?.min(number(&outermost.with_file_name(name)).unwrap_or(f64::MAX)));
    let generation = |rate: f64| GENERATIONS.iter().filter(|own| **own <= rate).count() as u32;
    Some(Pcie {
        lanes: now("current_link_width")? as u32,
        most_lanes: now("max_link_width")? as u32,
        generation: generation(now("current_link_speed")?),
        highest_generation: generation(best("max_link_speed")?),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_has_its_cards_counters_and_the_link_is_that_in_the_slot() {
        let sys = tempfile::tempdir().unwrap();
        let files = [
            ("max_link_speed", "16.0 GT/s PCIe"),
            ("up/vendor", "0x1002"),
            ("up/current_link_width", "8"),
            ("up/max_link_width", "16"),
            ("up/current_link_speed", "16.0 GT/s PCIe"),
            ("up/max_link_speed", "32.0 GT/s PCIe"),
            ("up/down/vendor", "0x1002"),
            ("up/down/gpu/vendor", "0x1002"),
            ("up/down/gpu/current_link_width", "16"),
            ("up/down/gpu/hwmon/hwmon3/temp2_input", "71000"),
            ("up/down/gpu/ras/umc_err_count", "ue: 2\nce: 5\n"),
            (
                "up/down/gpu/ras/gpu_vram_bad_pages",
                "0x00000001 : 0x00001000 : R\n0x000000ff : 0x00001000 : P\n",
            ),
        ];
        files.iter().for_each(|(name, text)| fs::write(&sys.path().join("port").join(name), text).unwrap());
        fs::create_dir(&sys.path().join("bus/pci/devices")).unwrap();
        std::os::unix::fs::symlink(sys.path().join("port/up/down/gpu"), folder(sys.path(), "0000:c1:00.0"))
            .unwrap();

        let (health, load) = (health(sys.path(), "0000:c1:00.3"), sample(sys.path(), "0000:c1:00.3"));
        assert_eq!(health.ecc, Some(Ecc { corrected: 5, uncorrected: 2, uncorrected_in_sram: 0 }));
        assert_eq!(health.remapping, Some(Remapping { is_pending: true, has_failed: false }));
        assert_eq!(load.pcie, Some(Pcie { lanes: 8, most_lanes: 16, generation: 4, highest_generation: 4 }));
        assert_eq!((load.celsius, load.watts), (Some(71.0), None));
    }
}
