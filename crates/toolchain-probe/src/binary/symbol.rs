//! What a symbol's name tells.

/// The name as a programmer wrote it.
pub(crate) fn demangled(name: &str) -> String {
    let parsed = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()).flatten();
    let full = parsed.and_then(|symbol| symbol.demangle().ok()).unwrap_or_else(|| name.into());
    full.replace("basic_string<char, std::char_traits<char>, std::allocator<char> >", "string")
}

pub(crate) fn is_of_driver(name: &str) -> bool {
    name.starts_with("nvml")
        || name.strip_prefix("cu").is_some_and(|rest| rest.starts_with(char::is_uppercase))
}

pub(crate) fn is_of_python(name: &str) -> bool {
    name.starts_with("Py") || name.starts_with("_Py")
}

pub(crate) fn is_of_torch(name: &str) -> bool {
    // What may come before a namespace: the marks of a vtable, type information, nesting and constness.
    let path =
        name.strip_prefix("_Z").unwrap_or_default().trim_start_matches(|c: char| c.is_ascii_uppercase());
    ["2at", "3c10", "4c10d", "5torch", "6caffe2", "8pybind116detail11type_caster"]
        .iter()
        .any(|namespace| path.starts_with(namespace))
        || ["aoti_torch_", "torch_", "THP"].iter().any(|prefix| name.starts_with(prefix))
}

/// Whether it takes or gives the C++11 `std::string`. `None` if it shows neither that nor the old one.
pub(crate) fn string_abi(name: &str) -> Option<bool> {
    if name.contains("St7__cxx11") || name.contains("B5cxx11") {
        return Some(true);
    }
    (name.contains("Ss") && demangled(name).contains("std::string")).then_some(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn torchs_symbols_and_their_abi_are_told() {
        let old = "_ZN3c106detail14torchCheckFailEPKcS2_jRKSs";
        let new =
            "_ZN3c106detail14torchCheckFailEPKcS2_jRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";
        assert_eq!([old, new, "_ZN2at4SsimEv"].map(string_abi), [Some(false), Some(true), None]);
        assert!(demangled(new).ends_with("unsigned int, std::__cxx11::string const&)"), "{}", demangled(new));
        assert!(
            [old, "_ZTVN5torch8autograd4NodeE", "_ZNK2at6Tensor4itemEv", "aoti_torch_empty"]
                .into_iter()
                .all(is_of_torch)
        );
        assert!(!is_of_torch("_ZN5flash3runERKN2at6TensorE") && !is_of_torch("atan2"));
    }

    #[test]
    fn fuzz_symbols() {
        gpurig_fuzz::text(&["_ZN3c105ErrorC2ENS_14SourceLocationESs"], |name| {
            string_abi(name).is_some() & is_of_torch(name) & (demangled(name) != name)
        });
    }
}
