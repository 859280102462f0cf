//! What both versions' numerical checks are given.

use super::selection::Selection;
use crate::base::package::Checks;

/// `script` is the text of the version's own `checks.py`.
pub(super) fn of(selection: &Selection, modules: &[&str], script: &str) -> Checks {
    let Selection { buckets, dtypes, backward, without, kernels, offer } = selection;
    Checks {
        modules: modules.iter().map(ToString::to_string).collect(),
        script: Some(script.into()),
        helpers: vec![("attention_reference.py", include_str!("attention_reference.py"))],
        // torch loads it, which takes seconds, at the first custom operator or explicit gradient.
        preload: vec!["torch._dynamo"],
        arguments: serde_json::json!({
            "head_dims": buckets,
            "absent_head_dims": offer.buckets.iter().filter(|size| !buckets.contains(size)).collect::<Vec<_>>(),
            "dtypes": dtypes.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "backward": backward,
            "kernels": kernels,
            "without": without.iter().map(ToString::to_string).collect::<Vec<_>>(),
        }),
        ..Checks::default()
    }
}
