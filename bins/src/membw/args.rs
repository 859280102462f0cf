//! The flags of `membw`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Parser;
use membw::{Backend, Baseline, ByteSize, Devices, Environment, Error, Request, Result};

use crate::repeated::only;

const EXAMPLES: &str = "Examples:
  membw
  membw --all-devices --min-percent 85
  membw --sweep --chart sweep.svg --transfers
  membw --docker trainer --workdir /project --hip-visible-devices 0";

/// Measure and check the memory bandwidth of a GPU, or of the CPU where there is none.
#[derive(Parser)]
#[command(name = "membw", version, after_help = EXAMPLES, args_override_self = true, allow_negative_numbers = true)]
pub(super) struct Args {
    /// The back end
    #[arg(long, default_value = "auto", value_parser = ["auto", "cuda", "hip", "cpu"], help_heading = "Device")]
    pub(super) backend: String,
    /// The number of a visible GPU [default: 0]
    #[arg(long, value_name = "N", help_heading = "Device")]
    device: Option<u32>,
    /// Measure every visible GPU, one after another
    #[arg(long, conflicts_with = "device", help_heading = "Device")]
    all_devices: bool,
    /// The value of HIP_VISIBLE_DEVICES during the measurement
    #[arg(long, value_name = "ID", help_heading = "Device")]
    hip_visible_devices: Option<String>,
    /// Measure inside this running Docker or podman container
    #[arg(long, value_name = "CONTAINER", help_heading = "Device")]
    pub(super) docker: Option<String>,
    /// The folder to work in; with --docker it is inside the container, and required
    #[arg(long, value_name = "PATH", help_heading = "Device")]
    workdir: Option<OsString>,

    /// The largest size of each of the three buffers, which otherwise take a fifth of the free memory
    #[arg(long, value_name = "N", default_value_t = 512, help_heading = "Measurement")]
    max_mib: u64,
    /// Their smallest size, which overrides the largest
    #[arg(long, value_name = "N", default_value_t = 16, help_heading = "Measurement")]
    min_mib: u64,
    /// The timed passes of each kernel
    #[arg(long, value_name = "N", default_value_t = 80, help_heading = "Measurement")]
    iters: u32,
    /// The passes before those
    #[arg(long, value_name = "N", default_value_t = 20, help_heading = "Measurement")]
    warmup: u32,
    /// float32 (fp32, float), float16 (fp16, half) or bfloat16 (bf16)
    #[arg(long, default_value = "float32", help_heading = "Measurement")]
    dtype: String,
    /// Also measure smaller buffers, to show the plateaus of cache and memory
    #[arg(long, help_heading = "Measurement")]
    sweep: bool,
    /// Also measure copies between pinned host memory and the GPU
    #[arg(long, help_heading = "Measurement")]
    transfers: bool,

    /// Exit 1 if any kernel is under this percentage of the pin rate
    #[arg(long, value_name = "P", help_heading = "Health check")]
    min_percent: Option<f64>,
    /// The pin rate in TB/s [default: from the device's memory clock and bus]
    #[arg(long, value_name = "TBPS", help_heading = "Health check")]
    pin_rate: Option<f64>,
    /// Exit 1 if any kernel is slower than in this text or JSON report
    #[arg(long, value_name = "REPORT", help_heading = "Health check")]
    pub(super) baseline: Vec<PathBuf>,
    /// How many percent under the baseline still pass
    #[arg(
        long,
        value_name = "P",
        default_value_t = 5.0,
        requires = "baseline",
        help_heading = "Health check"
    )]
    tolerance: f64,

    /// The report's file, from the working folder, or '' for none [default for a GPU, where .humanize exists:
    /// .humanize/lightop-agent/device-bandwidth.txt]
    #[arg(long, visible_alias = "out", value_name = "PATH", help_heading = "Output")]
    pub(super) output: Option<OsString>,
    /// With --docker, also write the report to this file outside the container
    #[arg(long, value_name = "PATH", requires = "docker", help_heading = "Output")]
    pub(super) host_output: Option<PathBuf>,
    /// Draw a sweep as an SVG chart in this file
    #[arg(long, value_name = "PATH", help_heading = "Output")]
    pub(super) chart: Option<PathBuf>,
}

impl Args {
    /// Scripts pass an empty value for none.
    pub(super) fn hip_visible_devices(&self) -> Option<&str> {
        self.hip_visible_devices.as_deref().filter(|devices| !devices.is_empty())
    }

    /// Scripts pass an empty value for none.
    pub(super) fn workdir(&self) -> Option<PathBuf> {
        self.workdir.as_ref().filter(|dir| !dir.is_empty()).map(PathBuf::from)
    }

    pub(super) fn request(&self, env: &Environment) -> Result<Request> {
        // Whoever asks for any of these expects a GPU, and must not be handed the CPU's figures instead.
        let expects_gpu = self.output.as_ref().is_some_and(|file| !file.is_empty())
            || self.docker.is_some()
            || self.hip_visible_devices().is_some()
            || self.min_percent.is_some();
        let mut request = Request::default();
        request.backend = self.backend.parse::<Backend>().ok();
        request.devices = match self.device {
            _ if self.all_devices => Devices::All,
            Some(index) => Devices::Index(index),
            None if expects_gpu => Devices::Index(0),
            None => Devices::Any,
        };
        (request.max_buffer, request.min_buffer) = (ByteSize::mib(self.max_mib), ByteSize::mib(self.min_mib));
        (request.iters, request.warmup) = (self.iters, self.warmup);
        request.dtype = self.dtype.parse().map_err(|error: Error| error.about("--dtype"))?;
        (request.sweep, request.transfers) = (self.sweep || self.chart.is_some(), self.transfers);
        (request.min_percent, request.pin_rate_tbps) = (self.min_percent, self.pin_rate);
        let baseline = only("--baseline", &self.baseline)?.map(|path| Baseline::read(env.absolute(path)));
        request.baseline = baseline.transpose().map_err(|error| error.about("--baseline"))?;
        request.tolerance_percent = self.tolerance;
        Ok(request)
    }
}
