"""Run the numerical check of each wheel that `build.py --out` has kept. What they import must be installed."""

import argparse
import runpy
import sys
import tempfile
import traceback
import zipfile
from pathlib import Path

import torch


def passes(wheel: Path, device: str, site: str) -> bool:
    zipfile.ZipFile(wheel).extractall(site)
    sys.path.insert(0, site)
    script = Path(__file__).with_name(f"check_{wheel.name.split('-')[0]}.py")
    try:
        return bool(runpy.run_path(str(script))["check"](None, torch.device(device)))
    except Exception:
        traceback.print_exc()
        return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", nargs="+", type=Path)
    parser.add_argument("--device", default="cuda")
    options, failures = parser.parse_args(), 0
    for wheel in options.wheels:
        with tempfile.TemporaryDirectory() as site:
            has_passed = passes(wheel, options.device, site)
        print(f"{wheel.name} on {options.device}: {'passed' if has_passed else 'FAILED'}", flush=True)
        failures += not has_passed
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
