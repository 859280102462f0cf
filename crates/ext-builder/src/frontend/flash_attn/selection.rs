//! Which kernels a wheel holds.

use std::collections::BTreeSet;
use std::str::FromStr;

use gpurig_host::{Error, Result};

use super::choices::{Dtype, Feature, list};
use super::model::Needs;
use super::request::Request;
use super::source::PACKAGE;
use super::v2::KernelName;

/// flash-attn's Python layer pads a head dim to a multiple of this.
const PADDING: u32 = 8;

/// Undoes [`list`].
fn items<T: FromStr>(list: &str) -> Option<Vec<T>> {
    list.split(',').map(|item| item.parse().ok()).collect()
}

/// Undoes [`Selection::flags`].
fn request_of(flags: &str) -> Option<Request> {
    let (mut request, mut words) = (Request::default(), flags.split_whitespace());
    while let Some(flag) = words.next() {
        match flag {
            "--inference" => request.inference = true,
            "--on-demand" => request.on_demand = true,
            "--kernels" => request.kernels.append(&mut items(words.next()?)?),
            "--head-dims" => request.head_dims.append(&mut items(words.next()?)?),
            "--dtypes" => request.dtypes.append(&mut items(words.next()?)?),
            "--without" => request.without.append(&mut items(words.next()?)?),
            _ => return None,
        }
    }
    Some(request)
}

/// What a source has kernels for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Offer {
    /// What messages call it.
    pub(super) name: &'static str,
    /// The head dims that have kernels, ascending. Any other size runs on the next one up.
    pub(super) buckets: Vec<u32>,
    pub(super) dtypes: &'static [Dtype],
    /// Those that it has, and can be built without.
    pub(super) features: &'static [Feature],
}

impl Offer {
    /// The kernel size that serves `head_dim`.
    fn bucket(&self, head_dim: u32) -> Result<u32> {
        self.buckets.iter().copied().find(|&size| head_dim > 0 && head_dim <= size).ok_or_else(|| {
            let fix = format!("give --head-dims from 1 to {}", self.buckets.last().unwrap_or(&0));
            Error::input(format!("{} has no kernel for head dim {head_dim}", self.name), fix)
        })
    }

    /// Fails if `request` wants what this has no kernel for.
    fn check(&self, request: &Request) -> Result<()> {
        if self.name != PACKAGE && (request.on_demand || !request.kernels.is_empty()) {
            let message = format!("{} cannot compile kernels on first use, or name single ones", self.name);
            return Err(Error::input(message, "choose its kernels with --for-model or --head-dims"));
        }
        if let Some(dtype) = request.dtypes.iter().find(|dtype| !self.dtypes.contains(dtype)) {
            let fix = format!("choose from {}", list(self.dtypes));
            return Err(Error::input(format!("{} has no kernels for {dtype} here", self.name), fix));
        }
        // Where that is no choice, every kernel has it.
        let is_had = |feature: &&Feature| self.features.contains(feature) || **feature == Feature::UnevenK;
        request.with.iter().find(|feature| !is_had(feature)).map_or(Ok(()), |feature| {
            Err(Error::input(format!("{} has no {feature} here", self.name), "remove it from --with"))
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Selection {
    /// Empty if it has no kernels but those in `kernels`.
    pub(super) buckets: BTreeSet<u32>,
    pub(super) dtypes: BTreeSet<Dtype>,
    pub(super) backward: bool,
    pub(super) without: BTreeSet<Feature>,
    /// Those that it has besides.
    pub(super) kernels: BTreeSet<KernelName>,
    pub(super) offer: Offer,
}

impl Selection {
    /// The flags override the model, and what neither narrows is kept.
    pub(super) fn resolve(request: &Request, model: Option<&Needs>, offer: &Offer) -> Result<Self> {
        offer.check(request)?;
        let mut selection = Self::by_flags(request, model, offer)?;
        match request.narrows_by_flags() {
            true if request.on_demand => {
                let message = "--on-demand builds no kernels ahead of time, and other flags choose some";
                return Err(Error::input(
                    message,
                    "remove it: any narrowed wheel compiles what it lacks on first use",
                ));
            }
            false if request.on_demand || !request.kernels.is_empty() => selection.buckets.clear(),
            _ => {}
        }
        let named =
            request.kernels.iter().map(|kernel| kernel.among(&offer.buckets)).collect::<Result<Vec<_>>>()?;
        selection.kernels = named.into_iter().filter(|kernel| !kernel.is_in(&selection)).collect();
        let forward: Vec<_> =
            selection.kernels.iter().filter_map(|kernel| kernel.lacking_forward(&selection)).collect();
        selection.kernels.extend(forward);
        Ok(selection)
    }

    fn by_flags(request: &Request, model: Option<&Needs>, offer: &Offer) -> Result<Self> {
        if let Some(both) = request.with.iter().find(|feature| request.without.contains(feature)) {
            return Err(Error::input(
                format!("{both} is in both --with and --without"),
                "remove it from one of them",
            ));
        }
        let head_dims: Vec<u32> = match model.and_then(|model| model.head_dims.as_ref()) {
            Some(derived) if request.head_dims.is_empty() => derived.iter().copied().collect(),
            _ => request.head_dims.clone(),
        };
        let mut buckets = BTreeSet::new();
        let mut uneven = None;
        for &head_dim in &head_dims {
            let bucket = offer.bucket(head_dim)?;
            buckets.insert(bucket);
            uneven = uneven.or((head_dim.next_multiple_of(PADDING) != bucket).then_some((head_dim, bucket)));
        }
        let lacks_uneven =
            request.without.contains(&Feature::UnevenK) && offer.features.contains(&Feature::UnevenK);
        if let Some((head_dim, bucket)) = uneven.filter(|_| lacks_uneven) {
            let message =
                format!("head dim {head_dim} runs on the kernels for {bucket}, and only through uneven-k");
            return Err(Error::input(message, "remove uneven-k from --without"));
        }

        let unused = |feature: &Feature| match (feature, model) {
            (_, None) => false,
            (Feature::UnevenK, Some(_)) => !head_dims.is_empty() && uneven.is_none(),
            // A model in evaluation mode passes a dropout of zero.
            (Feature::Dropout, Some(_)) if request.inference => true,
            (_, Some(model)) => !model.features.contains_key(feature),
        };
        let without = offer.features.iter().copied().filter(|feature| {
            request.without.contains(feature) || unused(feature) && !request.with.contains(feature)
        });
        let dtypes = match model {
            _ if !request.dtypes.is_empty() => request.dtypes.iter().copied().collect(),
            Some(model) => model.dtypes.clone(),
            None => offer.dtypes.iter().copied().collect(),
        };
        if buckets.is_empty() {
            buckets.extend(&offer.buckets);
        }
        Ok(Self {
            offer: offer.clone(),
            buckets,
            dtypes,
            backward: !request.inference,
            without: without.collect(),
            kernels: BTreeSet::new(),
        })
    }

    /// Whether it has only kernels that are named one by one.
    pub(super) fn is_bare(&self) -> bool {
        self.buckets.is_empty()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.is_bare() && self.kernels.is_empty()
    }

    pub(super) fn has(&self, feature: Feature) -> bool {
        self.offer.features.contains(&feature) && !self.without.contains(&feature)
    }

    /// The flags that give this selection, or `None` for the complete wheel.
    pub(super) fn flags(&self) -> Option<String> {
        let flags = [
            self.is_empty().then(|| "--on-demand".to_owned()),
            (1..self.offer.buckets.len())
                .contains(&self.buckets.len())
                .then(|| format!("--head-dims {}", list(&self.buckets))),
            (self.dtypes.len() < self.offer.dtypes.len()).then(|| format!("--dtypes {}", list(&self.dtypes))),
            (!self.backward).then(|| "--inference".to_owned()),
            (!self.without.is_empty()).then(|| format!("--without {}", list(&self.without))),
            (!self.kernels.is_empty()).then(|| format!("--kernels {}", list(&self.kernels))),
        ];
        flags.into_iter().flatten().reduce(|all, flag| format!("{all} {flag}"))
    }

    /// Whether a wheel that was built with `flags` has every kernel of this selection.
    pub(super) fn is_within(&self, flags: &str) -> bool {
        let theirs = request_of(flags).and_then(|request| Self::resolve(&request, None, &self.offer).ok());
        theirs.is_some_and(|theirs| {
            let has_files = match self.is_bare() {
                // Any other narrowed wheel may be from a gpurig whose wheels compile nothing.
                true => theirs.flags().is_none() || theirs.is_bare() || !theirs.kernels.is_empty(),
                false => {
                    self.buckets.is_subset(&theirs.buckets)
                        && self.dtypes.is_subset(&theirs.dtypes)
                        && theirs.without.is_subset(&self.without)
                        && (theirs.backward || !self.backward)
                }
            };
            has_files && self.kernels.iter().all(|kernel| kernel.is_in(&theirs))
        })
    }

    /// What its wheel's file name says of it. The complete wheel's says nothing.
    pub(super) fn variant(&self) -> Option<String> {
        let buckets = self
            .buckets
            .iter()
            .filter(|_| self.buckets.len() < self.offer.buckets.len())
            .map(|size| format!("hdim{size}"));
        let dtypes =
            self.dtypes.iter().filter(|_| self.dtypes.len() < self.offer.dtypes.len()).map(Dtype::to_string);
        let features = self.without.iter().map(|feature| format!("no{feature}").replace('-', ""));
        let words = buckets.chain(dtypes).chain((!self.backward).then(|| "inference".into())).chain(features);
        let single = match self.kernels.len() {
            0 => self.is_bare().then(|| "ondemand".into()),
            count => Some(format!(
                "{count}kernels.{}",
                &blake3::hash(list(&self.kernels).as_bytes()).to_hex()[..8]
            )),
        };
        words.chain(single).reduce(|all, word| format!("{all}.{word}"))
    }

    /// What was derived from the model and why.
    pub(super) fn notices(&self, request: &Request, model: Option<&Needs>) -> Vec<String> {
        let mut notices = Vec::new();
        if let Some(model) = model {
            notices.extend(model.remarks.iter().cloned());
            for (feature, reason) in &model.features {
                if self.has(*feature) {
                    notices.push(format!("{feature} is kept: {reason}"));
                } else if request.without.contains(feature) {
                    notices.push(format!("{feature} is left out as asked, although {reason}"));
                } else if !self.without.contains(feature) && *feature != Feature::MixedDims {
                    notices.push(format!("{} has no {feature}, although {reason}", self.offer.name));
                }
            }
            notices
                .push(format!("chosen for the model: {}", self.flags().as_deref().unwrap_or("every kernel")));
        }
        notices
    }

    /// What it lacks of a kernel, each with the way to rebuild it.
    pub(super) fn lacks(&self, bucket: u32, dtype: Dtype, is_backward: bool) -> Vec<(String, String)> {
        let mut lacks = Vec::new();
        if !self.buckets.contains(&bucket) {
            let from =
                self.offer.buckets.iter().filter(|&&size| size < bucket).max().map_or(1, |size| size + 1);
            let wider = &self.buckets | &[bucket].into();
            lacks
                .push((format!("head dims {from} to {bucket}"), format!("with --head-dims {}", list(wider))));
        }
        if !self.dtypes.contains(&dtype) {
            lacks
                .push((dtype.to_string(), format!("with --dtypes {}", list(&self.dtypes | &[dtype].into()))));
        }
        if is_backward && !self.backward {
            lacks.push(("the backward pass".into(), "without --inference".into()));
        }
        lacks
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frontend::flash_attn::v2::Layout;

    fn resolve(version: &str, edit: impl FnOnce(&mut Request)) -> Result<Selection> {
        let mut request = Request::default();
        edit(&mut request);
        Selection::resolve(&request, None, &Layout::expected(version).offer)
    }

    #[test]
    fn no_selection_and_a_full_one_are_both_complete() {
        let complete = resolve("2.8.3", |_| ()).unwrap();
        assert_eq!((complete.flags(), complete.variant(), complete.buckets.len()), (None, None, 6));
        let spelled_out = resolve("2.8.3", |request| {
            (request.head_dims, request.dtypes) = (vec![32, 64, 80, 128, 192, 256], Dtype::HALVES.into())
        });
        assert_eq!(spelled_out.unwrap(), complete);
    }

    #[test]
    fn head_dims_round_up_as_the_release_does() {
        let buckets = |version| {
            list(resolve(version, |request| request.head_dims = vec![160, 1, 80, 224]).unwrap().buckets)
        };
        assert_eq!(buckets("2.8.3"), "32,96,192,256");
        assert_eq!(buckets("2.7.4.post1"), "32,96,160,256");
        assert!(resolve("2.8.3", |request| request.head_dims = vec![257]).is_err());
        assert!(resolve("2.8.3", |request| request.head_dims = vec![0]).is_err());
    }

    #[test]
    fn a_wheel_that_would_refuse_its_own_head_dim_is_refused() {
        let allowed = |version, size| {
            resolve(version, |request| {
                (request.head_dims, request.without) = (vec![size], vec![Feature::UnevenK])
            })
            .is_ok()
        };
        assert!(!allowed("2.8.3", 80) && !allowed("2.8.3", 160) && !allowed("2.7.3", 224));
        assert!(allowed("2.7.3", 160) && allowed("2.8.3", 59) && allowed("2.8.3", 128));
    }

    #[test]
    fn single_kernels_stand_alone_or_add_to_the_flags() {
        let flags = |flags: &str| {
            let selection = Selection::resolve(&request_of(flags).unwrap(), None, &Layout::widest().offer);
            selection
                .map_or_else(|error| error.to_string(), |selection| selection.flags().unwrap_or_default())
        };
        assert_eq!(flags("--on-demand"), "--on-demand");
        assert_eq!(
            flags("--on-demand --kernels bwd.hdim64.fp16"),
            "--kernels fwd.hdim64.fp16,bwd.hdim64.fp16"
        );
        assert_eq!(
            flags("--dtypes bf16 --kernels fwd.hdim64.bf16.local,split.hdim32.fp16"),
            "--dtypes bf16 --kernels split.hdim32.fp16"
        );
        assert_eq!(flags("--dtypes fp16,bf16 --kernels fwd.hdim64.bf16"), "");
        assert_eq!(flags("--kernels split.hdim80.fp16"), "--kernels split.hdim96.fp16.uneven-k");
        let halves = "split.hdim64.fp16.alibi,split.hdim64.fp16.local,bwd.hdim64.fp16.alibi.local";
        assert_eq!(
            flags(&format!("--kernels {halves}")),
            format!("--kernels fwd.hdim64.fp16.alibi.local,{halves}")
        );
        assert!(flags("--on-demand --inference").starts_with("--on-demand builds no kernels"));
        for unreachable in ["fwd.hdim320.bf16", "fwd.hdim64.bf16.causal.local", "split.hdim64.bf16.dropout"] {
            let kernels = vec![unreachable.parse().unwrap()];
            assert!(resolve("2.8.3", |request| request.kernels = kernels).is_err(), "{unreachable}");
        }
    }

    #[test]
    fn a_wheel_that_may_refuse_never_stands_for_one_that_compiles() {
        let is_within = |ours, theirs| {
            Selection::resolve(&request_of(ours).unwrap(), None, &Layout::widest().offer)
                .unwrap()
                .is_within(theirs)
        };
        assert!(is_within("--on-demand", "") && is_within("--on-demand", "--kernels fwd.hdim64.bf16"));
        assert!(!is_within("--on-demand", "--head-dims 64") && !is_within("--head-dims 64", "--on-demand"));
        assert!(is_within("--kernels fwd.hdim64.bf16", "--kernels fwd.hdim64.bf16.alibi"));
        assert!(!is_within("--kernels fwd.hdim64.bf16.alibi", "--kernels fwd.hdim64.bf16"));
    }

    #[test]
    fn a_narrowed_wheel_says_so_in_a_fixed_order() {
        let selection = resolve("2.8.3", |request| {
            (request.head_dims, request.dtypes, request.inference) =
                (vec![128, 64], vec!["torch.bfloat16".parse().unwrap()], true);
            request.without = vec!["UNEVEN_K".parse().unwrap(), Feature::Dropout];
        });
        let selection = selection.unwrap();
        assert_eq!(selection.variant().unwrap(), "hdim64.hdim128.bf16.inference.nodropout.nounevenk");
        assert_eq!(
            selection.flags().unwrap(),
            "--head-dims 64,128 --dtypes bf16 --inference --without dropout,uneven-k"
        );
    }
}
