//! Prints the bindings to one HIP library, or the API of one crate. It is a program of its own so that xtask need not
//! compile bindgen.

use std::error::Error;
use std::io::Write;

const RUNTIME: &str = "hip(RuntimeGetVersion|GetErrorString|GetDeviceCount|SetDevice|GetDeviceProperties\
    |DeviceGetPCIBusId|MemGetInfo|Malloc|Free|HostMalloc|HostFree|Memcpy(Async)?|Device(Can|Enable)(AccessPeer|PeerAccess)\
    |Event(Create|Record|Synchronize|ElapsedTime|Destroy)|Module(LoadData|GetFunction|LaunchKernel|Unload))";
const RTC: &str = "hiprtc(CreateProgram|CompileProgram|GetProgramLog(Size)?|GetCode(Size)?)";
/// The only items of gpurig-host that programs may rely on.
const RE_EXPORTED: &str =
    "ByteSize|CancelToken|Environment|Error|ErrorKind|Event|Finding|Result|SCHEMA_VERSION|Severity";

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["runtime"] => bindings("hip_runtime_api.h", "Hip", RUNTIME),
        ["rtc"] => bindings("hiprtc.h", "Hiprtc", RTC),
        ["api", rustdoc_json] => api(rustdoc_json),
        _ => Err("run `cargo xtask codegen`".into()),
    }
}

/// Without the methods of traits, which their `impl` lines imply, and without what depends on a feature or is unstable.
fn api(rustdoc_json: &str) -> Result<(), Box<dyn Error>> {
    let api = public_api::Builder::from_rustdoc_json(rustdoc_json).omit_blanket_impls(true).build()?;
    let is_of_trait = |item: &public_api::PublicItem| {
        item.to_string().starts_with("impl") && item.to_string().contains(" for ")
    };
    let of_traits: Vec<_> = api.items().filter(|item| is_of_trait(item)).map(|item| item.id()).collect();
    let items = api.items().filter(|item| item.parent_id().is_none_or(|parent| !of_traits.contains(&parent)));
    let passed_over = ["schemars::", "Freeze", "Unpin", "UnwindSafe", "StructuralPartialEq", "impl !"];
    let mut lines: Vec<_> = items.map(ToString::to_string).collect();
    lines.retain(|line| !passed_over.iter().any(|word| line.contains(word)));
    let of_host = regex::Regex::new(r"gpurig_host::(?:\w+::)*?([A-Z]\w*|\w+(?:$|[!(<]))")?;
    let is_re_exported = |item: regex::Captures| RE_EXPORTED.split('|').any(|name| name == &item[1]);
    lines.retain(|line| of_host.captures_iter(line).all(is_re_exported));
    // Another crate's item is listed by the module that defines it, which may be private and may move.
    let foreign = regex::Regex::new(r"\b(\w+)(?:::[a-z_0-9]+)+(::[A-Z])")?;
    let own = std::path::Path::new(rustdoc_json).file_stem().unwrap_or_default();
    let shorten = |path: &regex::Captures| match own == &path[1] {
        true => path[0].to_owned(),
        false => format!("{}{}", &path[1], &path[2]),
    };
    lines.iter_mut().for_each(|line| *line = foreign.replace_all(line, shorten).into_owned());
    lines.dedup();
    Ok(lines.iter().try_for_each(|line| writeln!(std::io::stdout(), "{line}"))?)
}

fn bindings(header: &str, name: &str, functions: &str) -> Result<(), Box<dyn Error>> {
    let bindings = bindgen::builder()
        .header_contents("wrapper.h", &format!("#include <stddef.h>\n#include <hip/{header}>"))
        .clang_arg("-D__HIP_PLATFORM_AMD__")
        .allowlist_function(functions)
        // It is one word of bit fields.
        .blocklist_type("hipDeviceArch_t")
        .raw_line(if name == "Hip" { "pub type hipDeviceArch_t = u32;" } else { "" })
        .dynamic_library_name(name)
        .prepend_enum_name(false)
        .generate_comments(false)
        .layout_tests(false)
        .derive_debug(false)
        .generate()?;
    Ok(bindings.write(Box::new(std::io::stdout()))?)
}
