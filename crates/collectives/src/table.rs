//! The output of nccl-tests, line by line, so that what reads theirs reads ours.

use crate::protocol::Work;
use crate::{Collective, Measure, Rank, Row};

const COLUMNS: &str = "\
#
#                                                              out-of-place                       in-place
#       size         count      type   redop    root     time   algbw   busbw  #wrong     time   algbw   busbw  #wrong
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)             (us)  (GB/s)  (GB/s)
";

/// Only the first table of a run lists its `ranks`.
pub(crate) fn heading(collective: Collective, sizes: &[u64], work: &Work, ranks: &[Rank]) -> String {
    let (least, most) = (sizes.first().unwrap_or(&0), sizes.last().unwrap_or(&0));
    let Work { warmup, iters, checks, .. } = work;
    let mut text = format!(
        "# Collective test starting: {collective}_perf\n# nThread 1 nGpus 1 minBytes {least} maxBytes {most} \
         warmup iters: {warmup} iters: {iters} validation: {checks}\n"
    );
    text += if ranks.is_empty() { "" } else { "#\n# Using devices\n" };
    for (rank, Rank { host, pid, device, pci_address, name }) in ranks.iter().enumerate() {
        let address = pci_address.as_deref().unwrap_or_default();
        text += &format!(
            "#  Rank {rank:2} Group  0 Pid {pid:6} on {host:>10} device {device:2} [{address}] {name}\n"
        );
    }
    text + COLUMNS
}

pub(crate) fn row(collective: Collective, work: &Work, row: &Row) -> String {
    let operation = if collective.reduces() { work.operation.to_string() } else { "none".into() };
    let root = if collective == Collective::Broadcast { work.root.into() } else { -1i64 };
    let [apart, in_place] =
        [row.out_of_place, row.in_place].map(|Measure { time_us, algbw, busbw, wrong }| {
            let decimals = [100_000.0, 10_000.0].iter().filter(|bound| time_us < **bound).count();
            let wrong = wrong.map_or("N/A".into(), |wrong| wrong.to_string());
            format!("{time_us:7.decimals$}  {algbw:6.2}  {busbw:6.2}  {wrong:>6}")
        });
    format!(
        "{:12}  {:12}  {:>8}  {operation:>6}  {root:6}  {apart}  {in_place}\n",
        row.size, row.count, work.data_type
    )
}

pub(crate) fn ending(collective: Collective, rows: &[Row]) -> String {
    let measures = || rows.iter().flat_map(|row| [row.out_of_place, row.in_place]);
    let wrong = measures().filter(|measure| measure.wrong > Some(0)).count();
    let average = measures().map(|measure| measure.busbw).sum::<f64>() / measures().count() as f64;
    format!(
        "# Out of bounds values : {wrong} {}\n# Avg bus bandwidth    : {average:.4}\n#\n\
         # Collective test concluded: {collective}_perf\n#\n",
        if wrong == 0 { "OK" } else { "FAILED" }
    )
}
