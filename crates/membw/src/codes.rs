//! The codes of membw's findings, which never change. The manual's troubleshooting page is generated from here.

gpurig_host::codes! {
    OF_A_MEASUREMENT {
        CACHE = "cache" => "warning", "A buffer is less than four times the size of the last-level cache", "Raise `--max-mib`";
        ABOVE_PIN_RATE = "above-pin-rate" => "warning", "A figure is higher than the memory can deliver", "Raise `--max-mib`, or give the right `--pin-rate`";
        NOISE = "noise" => "warning", "The spread between batches is over 3%", "Raise `--iters`, and measure on an idle machine";
        THROTTLED = "throttled" => "warning", "Power, temperature or a clock setting held the GPU back", "Look at its limits and cooling";
        SHARED_GPU = "shared-gpu" => "warning", "Another process is using the GPU. In a container, membw may not see that process.", "Wait until it ends";
        DEVICES_UNSEEN = "devices-unseen" => "warning", "Under `--all-devices`, the bus has more GPUs than the runtime sees", "Look at the `_VISIBLE_DEVICES` variables and the driver";
        MINIMUM_ABOVE_MAXIMUM = "minimum-above-maximum", HIP_FILTER_IGNORED = "hip-filter-ignored" => "warning", "`--min-mib` is above `--max-mib`, or `HIP_VISIBLE_DEVICES` was set for an NVIDIA GPU", "Leave the flag out";
        CPU_FALLBACK = "cpu-fallback", NO_TRANSFERS = "no-transfers" => "note", "The figures are the CPU's, not a GPU's. `--transfers` has no link to measure there.", "Nothing is needed";
        BELOW_MIN_PERCENT = "below-min-percent", BELOW_BASELINE = "below-baseline" => "error", "A kernel is under `--min-percent` of the pin rate, or it or the host link is more than `--tolerance` (5%) under `--baseline`", "Measure again when the machine is idle. If it stays slow, report the card.";
        BELOW_SIBLINGS = "below-siblings" => "error", "Under `--all-devices`, a GPU is more than 10% slower than another of its model", "Measure again when the machine is idle. If it stays slow, report the card.";
        LINK_NOT_JUDGED = "link-not-judged" => "warning", "The baseline has no figures for the host link", "Make it again with `--transfers`";
        PARTITION = "partition" => "note", "The device is a part of an MI300 or MI350, and so has no pin rate", "Use `--baseline` in place of `--min-percent`";
        CANNOT_JUDGE = "cannot-judge" => "error", "A check could pass falsely. The pin rate is unknown, a buffer is under twice the cache, or the baseline is from another model.", "Give `--pin-rate`, a larger `--max-mib`, or another baseline";
        DEVICE_FAILED = "device-failed", DEVICE_MISSING = "device-missing" => "error", "One of several GPUs failed or hung for ten minutes, or there are fewer GPUs than in the baseline", "Report the node";
        NOT_SAVED = "not-saved" => "error", "A file could not be written. The figures are still printed.", "Choose another `--output`";
    }
}
