//! AMD's and Hygon's drivers, from the kernel's own files, or from their programs where those are hidden.

use std::path::Path;

use gpurig_host::{ByteSize, fs};
use serde_json::Value;

use super::{Driver, Gpu, ask_program};
use crate::search::{first_group, text_of};
use crate::{Context, Result};

type Parser = fn(&str) -> Vec<Gpu>;

/// Each program's places, its arguments, and the reader of its answer.
const PROGRAMS: [(&[&str], &[&str], Parser); 3] = [
    (&["hy-smi", "/opt/hyhal/bin/hy-smi"], &["--showid"], from_hy_smi),
    (&["amd-smi", "/opt/rocm/bin/amd-smi"], &["static", "--asic", "--json"], from_amd_smi),
    (&["rocm-smi", "/opt/rocm/bin/rocm-smi"], &["--showproductname", "--json"], from_rocm_smi),
];

/// `sys` is `/sys` outside tests.
pub(super) fn look(sys: &Path, context: &Context) -> Result<Option<Driver>> {
    let versions =
        ["amdgpu", "hydcu", "hycu"].map(|module| text_of(&sys.join("module").join(module).join("version")));
    let version = versions.into_iter().find(|version| !version.is_empty());
    let driver =
        |origin: &str, gpus| Some(Driver { version, origin: origin.into(), gpus, ..Driver::default() });
    let gpus = from_kfd(sys);
    if !gpus.is_empty() {
        return Ok(driver("KFD", gpus));
    }
    for (places, args, parse) in PROGRAMS {
        // Without a driver, some fail and some succeed.
        let answer = ask_program(places, args, context)?.filter(|(status, _)| status.success());
        let gpus = answer.map(|(_, ended)| parse(&ended.stdout)).unwrap_or_default();
        if !gpus.is_empty() {
            return Ok(driver(places[0], gpus));
        }
    }
    Ok(None)
}

fn from_kfd(sys: &Path) -> Vec<Gpu> {
    let mut nodes = fs::list(&sys.join("class/kfd/kfd/topology/nodes"));
    nodes.sort_by_key(|node| fs::name(node).parse::<u32>().ok());
    let number = |text: &str, name: &str| {
        text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse::<u64>().ok())
    };
    let gpu = |node: &Path| {
        // A CPU has no SIMDs, and a GPU that a container was not given cannot be read.
        let properties = text_of(&node.join("properties"));
        let property = |name| number(&properties, name).filter(|&value| value > 0);
        property("simd_count")?;
        let target = property("gfx_target_version")
            .map(|id| format!("gfx{}{:x}{:x}", id / 10000, id / 100 % 100, id % 100));
        let product = property("drm_render_minor")
            .map(|minor| sys.join(format!("class/drm/renderD{minor}/device/product_name")));
        let name = product
            .into_iter()
            .chain([node.join("name")])
            .map(|file| text_of(&file))
            .find(|name| !name.is_empty());
        Some(Gpu {
            name: name.unwrap_or_else(|| "GPU".into()),
            arch: target.and_then(|target| target.parse().ok()),
            memory: number(&text_of(&node.join("mem_banks/0/properties")), "size_in_bytes").map(ByteSize),
            uuid: property("unique_id").map(|id| format!("GPU-{id:016x}")),
            hidden_by: None,
        })
    };
    nodes.iter().filter_map(|node| gpu(node)).collect()
}

/// The programs print warnings around their JSON.
fn json_in(output: &str) -> Value {
    let mut starts = output.match_indices(['{', '[']).take(16);
    starts
        .find_map(|(at, _)| serde_json::Deserializer::from_str(&output[at..]).into_iter().next()?.ok())
        .unwrap_or_default()
}

fn described(name: &Value, target: &Value) -> Gpu {
    // Some releases give the stepping two decimal digits, so gfx90a is gfx9010. No real target is that long.
    let mended = |target: &str| {
        let length = if target.starts_with("gfx9") { "gfx90" } else { "gfx110" }.len();
        match target.split_at_checked(length).filter(|(_, stepping)| stepping.len() == 2) {
            Some((start, stepping)) if let Ok(stepping @ ..16) = stepping.parse::<u8>() => {
                format!("{start}{stepping:x}")
            }
            _ => target.into(),
        }
    };
    let arch = target.as_str().and_then(|target| mended(target).parse().ok());
    Gpu { name: name.as_str().unwrap_or("GPU").into(), arch, ..Gpu::default() }
}

fn from_amd_smi(output: &str) -> Vec<Gpu> {
    let document = json_in(output);
    let list = document.as_array().or(document["gpu_data"].as_array()).into_iter().flatten();
    let chips = list.filter_map(|gpu| gpu.get("asic"));
    chips.map(|chip| described(&chip["market_name"], &chip["target_graphics_version"])).collect()
}

fn from_rocm_smi(output: &str) -> Vec<Gpu> {
    let document = json_in(output);
    let entries = document.as_object().into_iter().flatten();
    let mut cards: Vec<_> = entries
        .filter_map(|(key, card)| Some((key.strip_prefix("card")?.parse::<u32>().ok()?, card)))
        .collect();
    cards.sort_by_key(|(index, _)| *index);
    let gpu = |card: &Value| {
        described(card.get("Card Series").unwrap_or(&card["Card series"]), &card["GFX Version"])
    };
    cards.into_iter().map(|(_, card)| gpu(card)).collect()
}

fn from_hy_smi(output: &str) -> Vec<Gpu> {
    let ids = output
        .lines()
        .filter_map(|line| first_group(r"^\s*[HD]CU\[\d+\].*Device ID:\s*(\w+)", line.as_bytes()));
    ids.map(|id| Gpu { name: format!("Hygon DCU {id}"), ..Gpu::default() }).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn shown(gpus: Vec<Gpu>) -> Vec<String> {
        gpus.iter().map(Gpu::to_string).collect()
    }

    #[test]
    fn a_stepping_in_decimal_is_mended() {
        let target = |text: &str| described(&Value::Null, &text.into()).arch.unwrap().to_string();
        assert_eq!(
            ["gfx9010", "gfx9008", "gfx11001", "gfx942", "gfx1010"].map(target),
            ["gfx90a", "gfx908", "gfx1101", "gfx942", "gfx1010"]
        );
    }

    #[test]
    fn the_kernels_nodes_give_gpus_in_numeric_order_and_no_cpu() {
        let sys = tempfile::tempdir().unwrap();
        let files = [
            (
                "kfd/kfd/topology/nodes/0/properties",
                "cpu_cores_count 64\nsimd_count 0\ngfx_target_version 0\n",
            ),
            (
                "kfd/kfd/topology/nodes/2/properties",
                "simd_count 440\ngfx_target_version 90010\ndrm_render_minor 128\n",
            ),
            ("kfd/kfd/topology/nodes/2/mem_banks/0/properties", "heap_type 1\nsize_in_bytes 68702699520\n"),
            ("kfd/kfd/topology/nodes/10/properties", "simd_count 96\ngfx_target_version 110001\n"),
            ("drm/renderD128/device/product_name", "AMD Instinct MI210\n"),
        ];
        files.iter().for_each(|(name, text)| fs::write(&sys.path().join("class").join(name), text).unwrap());
        assert_eq!(
            shown(from_kfd(sys.path())),
            ["AMD Instinct MI210, target gfx90a, 64.0 GiB", "GPU, target gfx1101"]
        );
    }

    #[test]
    fn each_program_is_read_in_its_old_and_new_form() {
        let chips = r#"[{"gpu": 0, "asic": {"market_name": "MI300X", "target_graphics_version": "gfx942"}}]"#;
        for output in [chips.into(), format!("[WARNING] old driver\n{{\"gpu_data\": {chips}}}")] {
            assert_eq!(shown(from_amd_smi(&output)), ["MI300X, target gfx942"]);
        }
        let cards = r#"{"card10": {"Card series": "Old"}, "card2": {"Card Series": "MI210", "GFX Version": "gfx90a"}, "system": {}}"#;
        assert_eq!(shown(from_rocm_smi(cards)), ["MI210, target gfx90a", "Old"]);
        let lines = "=== ID ===\nHCU[0]\t\t: Device ID: 0x6210\nDCU[1]\t\t: Device ID: 0x54b7\n";
        assert_eq!(shown(from_hy_smi(lines)), ["Hygon DCU 0x6210", "Hygon DCU 0x54b7"]);
    }

    proptest! {
        #![proptest_config(gpurig_fuzz::with_seed(8))]

        #[test]
        fn noise_names_no_gpu(noise in r#"[\[\]{}":,a-z0-9é \n]{0,40}"#) {
            prop_assert!(PROGRAMS.iter().all(|(_, _, parse)| parse(&noise).is_empty()));
        }
    }

    #[test]
    fn fuzz_smi_output() {
        gpurig_fuzz::text(
            &[
                r#"[{"gpu": 0, "asic": {"market_name": "MI300X", "target_graphics_version": "gfx942"}}]"#,
                r#"{"card2": {"Card Series": "MI210", "GFX Version": "gfx90a"}}"#,
                "DCU[1]\t\t: Device ID: 0x54b7\n",
            ],
            |text| PROGRAMS.iter().map(|(_, _, parse)| parse(text).len()).sum::<usize>() > 0,
        );
    }
}
