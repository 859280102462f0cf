//! What makes a call raise, and name the flag to rebuild with, when its kernel was left out.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use gpurig_host::{ByteSize, Error, Result, fs};

use super::choices::Feature;
use super::selection::Selection;
use crate::base::unit::{Compiler, Cost, EMPTY_OBJECT, Unit, text};

const REFUSAL: &str = "This flash attention build does not support ";
/// Those that upstream's macros leave out. Any other has files of its own.
const BY_MACRO: [Feature; 5] =
    [Feature::Dropout, Feature::Alibi, Feature::Softcap, Feature::Local, Feature::UnevenK];

/// As [`switch`], for each of the features `without` that is left out so.
pub(super) fn switches(without: &BTreeSet<Feature>) -> impl Iterator<Item = String> {
    BY_MACRO.into_iter().filter(|feature| without.contains(feature)).map(switch)
}

/// The end of the name of upstream's macro, and of FlashAttention-3's variable.
pub(super) fn switch(feature: Feature) -> String {
    format!("DISABLE_{}", feature.to_string().to_uppercase().replace('-', "_"))
}

/// Writes a header in `dir`, and returns the flags that leave the features `without` out of a unit. With the header,
/// no wrapper, options file or edited setup.py can leave out others. The macros that end in `never` are refused too.
///
/// The backward pass is never disabled by macro, so that the forward objects stay the same.
pub(super) fn write_header(without: &BTreeSet<Feature>, never: &[&str], dir: &Path) -> Result<Vec<String>> {
    let features = BY_MACRO.map(|feature| (switch(feature), without.contains(&feature)));
    let others = ["BACKWARD"].iter().chain(never).map(|name| (format!("DISABLE_{name}"), false));
    let mut header = String::new();
    for (switch, defined) in features.into_iter().chain(others) {
        let (name, test) = (format!("FLASHATTENTION_{switch}"), if defined { "ifndef" } else { "ifdef" });
        let _ = writeln!(
            header,
            "#{test} {name}\n#error \"{name} is not yours to set: use --without or --inference\"\n#endif"
        );
    }
    header += "#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800\n#error \"flash-attn needs target 80 or newer: choose targets with --arch\"\n#endif\n";
    let words: String = without.iter().map(|feature| format!("_no{feature}")).collect();
    let file = dir.join(format!("gpurig_selection{words}.h"));
    fs::write(&file, header)?;
    let macros = switches(without).map(|switch| format!("-DFLASHATTENTION_{switch}"));
    Ok(macros.chain(["-include".into(), text(&file)]).collect())
}

/// The host unit `name`, with our flag added to upstream's refusal of each feature that is left out by macro.
/// A source that lacks the refusal would compute the wrong thing, so that is an error.
pub(super) fn name_flags_in_refusals(name: &str, host_source: &str, selection: &Selection) -> Result<String> {
    let mut left_out = BY_MACRO.into_iter().filter(|feature| selection.without.contains(feature));
    left_out.try_fold(host_source.to_owned(), |source, feature| {
        let own = feature.to_string();
        let subjects: &[&str] = match feature {
            Feature::Local => &["local attention"],
            Feature::Softcap => &["softcap", "tanh softcapping"],
            _ => &[&own],
        };
        let refusal = |subject: &str| format!("{REFUSAL}{subject}.");
        let Some(&subject) = subjects.iter().find(|subject| source.contains(&refusal(subject))) else {
            let message = format!("{name} does not refuse {feature} when it is left out, so such a call would give wrong numbers");
            return Err(Error::input(message, format!("keep {feature}: remove it from --without, or add --with {feature}")));
        };
        Ok(source.replace(&refusal(subject), &format!("{} {}", refusal(subject), advice(feature))))
    })
}

fn advice(feature: Feature) -> String {
    format!(
        "It was built with --without {feature}: rebuild it without that, or after --for-model add --with {feature}."
    )
}

/// What a call raises for want of `feature`.
pub(super) fn refusal_of(feature: Feature) -> String {
    let (subject, more) = match feature {
        Feature::Local => ("local attention".into(), ""),
        Feature::UnevenK => (
            "head dims between its kernel sizes".into(),
            " If it was built with --head-dims, add this one there too.",
        ),
        _ => (feature.to_string(), ""),
    };
    format!("{REFUSAL}{subject}. {}{more}", advice(feature))
}

/// Likewise for each of `lacks`, which come with the way to rebuild.
pub(super) fn refusal(lacks: Vec<(String, String)>) -> String {
    let (what, how): (Vec<_>, Vec<_>) = lacks.into_iter().unzip();
    format!("{REFUSAL}{}. Rebuild it {}.", what.join(" or "), how.join(" and "))
}

/// The statement that throws that.
pub(super) fn throw(lacks: Vec<(String, String)>) -> String {
    format!("throw std::runtime_error(\"{}\");", refusal(lacks))
}

/// The unit that compiles `stubs` as the host unit among `units` is compiled. It takes one of `spare_outputs`, if there is one.
pub(super) fn stub_unit(
    stubs: &str,
    units: &[Unit],
    spare_outputs: &mut Vec<PathBuf>,
    dir: &Path,
) -> Result<Option<Unit>> {
    let host = units.iter().find(|unit| unit.compiler == Compiler::Host).cloned();
    let host =
        host.ok_or_else(|| Error::input("setup.py compiles no flash_api.cpp", "use an unmodified setup.py"))?;
    // torch links every path that it asked for.
    spare_outputs.iter().try_for_each(|output| fs::write(output, EMPTY_OBJECT))?;
    let Some(output) = spare_outputs.pop() else { return Ok(None) };
    let source = dir.join("gpurig_absent_kernels.cpp");
    fs::write(&source, stubs)?;
    let guess = Cost { seconds: 1.0, memory: ByteSize::mib(128) };
    Ok(Some(Unit { source, output, generated: true, guess, ..host }))
}
