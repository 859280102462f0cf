"""Import what a job lists, and run a kernel on each GPU. The argument is the job, as JSON.

Each result is a line of JSON in the job's file, written at once, so that a crash can be blamed on its cause.
"""

import functools
import importlib
import importlib.machinery
import importlib.metadata
import json
import os
import re
import sys
import traceback
from typing import Any


def tell(job: Any, kind: str, text: str) -> None:
    with open(job["results"], "a", encoding="utf-8") as results:
        results.write(json.dumps([kind, text]) + "\n")


def keep_bytecode_inside_the_environment() -> None:
    """uv compiles none, and under PYTHONDONTWRITEBYTECODE every later import of torch would compile it again."""
    loader: Any = importlib.machinery.SourceFileLoader
    write = loader.set_data

    def write_inside(self: Any, path: str, *args: Any, **keywords: Any) -> None:
        if path.startswith(sys.prefix + os.sep):
            write(self, path, *args, **keywords)

    loader.set_data = write_inside
    sys.dont_write_bytecode = False


def modules_of(package: str) -> "list[str]":
    """The package's namesake, and whatever holds its libraries. Its other folders may be tests or examples."""
    files = importlib.metadata.files(package) or []
    namesakes = {file.parts[0] for file in files if file.parts[0].lower() == package.replace("-", "_")}
    libraries = [file for file in files if re.fullmatch(r"\w+\.(cpython-.*|abi3)\.so", file.name)]
    tops = {file.parts[0].split(".")[0] for file in libraries}
    return sorted(namesakes | {top for top in tops if top.isidentifier()})


def check_import(job: Any, name: str) -> None:
    tell(job, "trying", f"importing {name}")
    module, _, attributes = name.partition(":")
    try:
        found = importlib.import_module(module)
        if attributes:
            # As `from module import name`, which also finds a submodule.
            __import__(module, fromlist=[attributes.split(".")[0]])
            functools.reduce(getattr, attributes.split("."), found)
    except BaseException as error:
        cause = traceback.format_exception_only(type(error), error)[-1].strip()
        lacks_driver = "libcuda.so.1" in cause and not job["gpu"]
        tell(job, "needs-driver" if lacks_driver else "import-failed", f"cannot import {name}: {cause}")
    else:
        version = vars(found).get("__version__", "") if not attributes else ""
        tell(job, "proved", f"{name} {version}".strip() + " imports")


def check_gpus(job: Any) -> None:
    tell(job, "trying", "starting the GPU")
    torch = importlib.import_module("torch")
    try:
        torch.cuda.init()
        if torch.cuda.device_count() == 0:
            raise RuntimeError("it counts no device")
    except Exception as error:
        tell(job, "gpu-invisible", f"torch cannot see a GPU, and {job['gpu']}: {str(error).strip()}")
        return
    # Small whole numbers, which every precision multiplies exactly.
    matrix = (torch.arange(64 * 64).reshape(64, 64) % 7).float()
    for index in range(torch.cuda.device_count()):
        name = f"GPU {index} ({torch.cuda.get_device_name(index)})"
        tell(job, "trying", f"running a kernel on {name}")
        try:
            there = matrix.to(f"cuda:{index}")
            if not torch.equal((there @ there + 1).cpu(), matrix @ matrix + 1):
                raise RuntimeError("its result is wrong")
        except Exception as error:
            tell(job, "kernel-failed", f"a kernel failed on {name}: {str(error).strip()}")
        else:
            tell(job, "proved", f"a matrix product on {name} is right")


def main(job: Any) -> None:
    # The working folder is no part of the environment.
    if sys.path[0] == "":
        del sys.path[0]
    keep_bytecode_inside_the_environment()
    names = ["torch"] if job["torch"] else []
    for package in job["extensions"]:
        try:
            names += modules_of(package)
        except importlib.metadata.PackageNotFoundError:
            tell(job, "import-failed", f"the extension {package} is not installed")
    for name in dict.fromkeys(names + job["imports"]):
        check_import(job, name)
    if job["gpu"] and job["torch"] and "torch" in sys.modules:
        check_gpus(job)
    tell(job, "done", "")


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
