"""Import an unpacked wheel and, where a GPU can run it, call the recipe's checks.

The argument is a folder with `job.json` and perhaps `recipe_checks.py`. This may start while the wheel is still being
linked, since torch and CUDA take seconds to load, and goes on once the file `ready` names the unpacked wheel.
"""

import contextlib
import importlib
import importlib.machinery
import json
import os
import shutil
import sys
import time
from pathlib import Path
from typing import Any

# What `find_packages()` sweeps up by mistake.
STRAYS = {"benchmark", "benchmarks", "build_tools", "docs", "examples", "scripts", "test", "tests", "tools"}


def gpu_kind(torch: Any, index: int) -> str:
    card = torch.cuda.get_device_properties(index)
    return str(card.gcnArchName.split(":")[0] if torch.version.hip else f"{card.major}.{card.minor}")


def choose_gpu(torch: Any, kinds: "list[str]") -> "tuple[Any, dict[str, object]]":
    """Return a GPU that runs the wheel's code, or what the result says of why there is none."""
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).split(". ")[0].splitlines()[0]
        return None, {"reason": f"torch sees no GPU ({cause})"}
    present = [gpu_kind(torch, index) for index in range(torch.cuda.device_count())]
    usable = [index for index, kind in enumerate(present) if kind in kinds]
    if not usable:
        return None, {"reason": f"the wheel has no code for this machine's GPU ({', '.join(sorted(set(present)))})"}
    cause = ""
    for index in usable:
        device = torch.device("cuda", index)
        try:
            # Loads cuBLAS ahead of time, and shows whether another job has taken the card.
            square = torch.ones(8, 8, dtype=torch.float64, device=device)
            (square @ square).sum().item()
        except RuntimeError as error:
            cause = str(error).splitlines()[0]
        else:
            torch.cuda.set_device(device)
            return device, {}
    return None, {"reason": f"torch cannot use the GPU ({cause})", "was_gpu_busy": True}


def add_missing(source: Path, into: Path) -> None:
    for entry in source.iterdir():
        place = into / entry.name
        if entry.is_dir():
            place.mkdir(exist_ok=True)
            add_missing(entry, place)
        elif place.exists():
            pass
        elif entry.suffix == ".py":
            # Code looks for its libraries beside its own real path.
            shutil.copy(entry, place)
        else:
            place.symlink_to(entry)


def complete(site: Path) -> None:
    """Lay the wheel out as if installed, also where it adds files to a package of another distribution."""
    for folder in site.glob("*.data/p*lib"):
        add_missing(folder, site)
    for folder in site.iterdir():
        if folder.is_dir() and folder.name.isidentifier() and not (folder / "__init__.py").exists():
            other = importlib.machinery.PathFinder.find_spec(folder.name)
            if other and other.origin and other.submodule_search_locations:
                add_missing(Path(other.origin).parent, folder)


def is_loaded(library: Path) -> bool:
    return os.fsencode(library.resolve()) in Path("/proc/self/maps").read_bytes()


def module_name(library: Path, site: Path) -> "str | None":
    parts = [*library.relative_to(site).parts[:-1], library.name.split(".")[0]]
    is_module = all(part.isidentifier() for part in parts) and f"PyInit_{parts[-1]}".encode() in library.read_bytes()
    return ".".join(parts) if is_module else None


def import_from(site: Path, name: str) -> None:
    origin = Path(importlib.import_module(name).__file__ or site / "a namespace")
    top = name.split(".")[0]
    if site not in origin.parents and any(path.name.split(".")[0] == top for path in site.iterdir()):
        raise ImportError(f"{name} came from {origin}, not from the new wheel")


def import_all(site: Path, libraries: "list[Path]", packages: "list[str]") -> None:
    for name in packages:
        import_from(site, name)
    # A package that chose one of several builds of a module may not survive a second.
    settled = {library.parent for library in libraries if is_loaded(library)} - {site}
    for library in libraries:
        module = module_name(library, site) if library.parent not in settled else None
        if module:
            import_from(site, module)


def main(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    torch = importlib.import_module("torch") if job["torch"] else None
    why_none: dict[str, object] = {"reason": job["unchecked"] or "the package has none"}
    device = None
    if (folder / "recipe_checks.py").exists():
        why_none = {"reason": "it needs torch"}
        if torch:
            device, why_none = choose_gpu(torch, job["gpus"])
    for name in job["preload"] if device is not None else []:
        # It is no fault of the wheel's, unless the checks meet it too.
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    while not (folder / "ready").exists():
        time.sleep(0.02)

    site = Path(os.fsdecode((folder / "ready").read_bytes()))
    libraries = sorted(site.rglob("*.so"))
    packages = sorted({init.parent.name for init in site.glob("*/__init__.py")} - STRAYS)
    complete(site)
    nvidia = importlib.machinery.PathFinder.find_spec("nvidia") if job["beside_nvidia"] else None
    if nvidia and nvidia.submodule_search_locations and not (site / "nvidia").exists():
        (site / "nvidia").symlink_to(next(iter(nvidia.submodule_search_locations)))
    sys.path.insert(0, str(site))
    for name in job["modules"]:
        import_from(site, name)
    if not job["modules"]:
        import_all(site, libraries, packages)

    result: dict[str, object] = {"gpu_check": "not-run", **why_none}
    if torch and device is not None:
        cases = importlib.import_module("recipe_checks").check(job["arguments"], device)
        result = {"gpu_check": "passed", "gpu": torch.cuda.get_device_name(device), "cases": int(cases or 1)}
        if cases == 0:
            result = {"gpu_check": "not-run", "reason": "it has no case for this GPU"}
    (folder / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
