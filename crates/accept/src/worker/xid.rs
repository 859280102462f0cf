//! The faults that NVIDIA's driver has written to the kernel's log.

use std::fs::File;
use std::io::{ErrorKind, Read};

use rustix::fs::{Mode, OFlags};

use super::monitor::read;
use crate::Xid;

const WINDOW_SECONDS: f64 = 2.0 * 3600.0;
/// The kernel keeps less.
const LARGEST_LOG: usize = 64 << 20;

/// `None` if the log may not be read.
pub(super) fn recent() -> Option<Vec<Xid>> {
    let now: f64 = read("/proc/uptime".as_ref())?.split(' ').next()?.parse().ok()?;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut log = File::from(rustix::fs::open("/dev/kmsg", flags, Mode::empty()).ok()?);
    let (mut text, mut record) = (Vec::new(), [0; 8192]);
    while text.len() < LARGEST_LOG {
        match log.read(&mut record) {
            Ok(length @ 1..) => text.extend(&record[..length]),
            // The kernel has overwritten the next record, and goes on at the oldest that is left.
            Err(cause) if cause.kind() == ErrorKind::BrokenPipe => {}
            Err(cause) if cause.kind() != ErrorKind::WouldBlock => return None,
            _ => break,
        }
    }
    // A container may have an empty file in its place.
    (!text.is_empty()).then(|| parse(&String::from_utf8_lossy(&text), now - WINDOW_SECONDS))
}

/// Each once. A record is such as `4,812,5140900,-;NVRM: Xid (PCI:0000:3b:00): 79, pid=1, …`, with microseconds third.
fn parse(log: &str, since: f64) -> Vec<Xid> {
    let of = |record: &str| {
        let (fields, message) = record.split_once(';')?;
        let seconds = fields.split(',').nth(2)?.parse::<f64>().ok()? / 1e6;
        let (address, rest) = message.strip_prefix("NVRM: Xid (")?.split_once("): ")?;
        let pci_address = address.trim_start_matches("PCI:").split([' ', '.']).next()?.to_lowercase();
        (seconds >= since).then_some((pci_address, rest.split(',').next()?.trim().parse().ok()?))
    };
    let all: std::collections::BTreeSet<_> = log.lines().filter_map(of).collect();
    all.into_iter().map(|(pci_address, code)| Xid { code, pci_address }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOG: &str = "4,1,5000000,-;NVRM: Xid (PCI:0000:1a:00): 48, pid=1, old\n\
        4,2,90000000,-;NVRM: Xid (PCI:0000:3B:00 GPU-I:05): 79, pid='<unknown>', GPU has fallen off the bus.\n \
        SUBSYSTEM=pci\n4,3,91000000,-,caller=T1;NVRM: Xid (0000:3b:00): 79, again\n";

    #[test]
    fn old_records_and_repeats_are_left_out() {
        assert_eq!(parse(LOG, 60.0), [Xid { code: 79, pci_address: "0000:3b:00".into() }]);
    }

    #[test]
    fn fuzz_kernel_log() {
        gpurig_fuzz::text(&[LOG], |text| !parse(text, 0.0).is_empty());
    }
}
