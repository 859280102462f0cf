"""Print facts about this interpreter as JSON, importing nothing from outside its standard library."""

import sys

# The working folder comes first under `-c`, and may hold anybody's `json.py` or `torch/`.
sys.path = [entry for entry in sys.path if entry]

import importlib.util  # noqa: E402
import json  # noqa: E402
import os  # noqa: E402
import sysconfig  # noqa: E402

MODULES = ["cmake", "einops", "jax", "jaxlib", "nvidia", "packaging", "pip", "pybind11", "setuptools", "torch", "wheel"]
MODULES += ["_rocm_sdk_core", "_rocm_sdk_devel"]


def locations(name: str) -> "list[str]":
    spec = importlib.util.find_spec(name)
    return list(spec.submodule_search_locations or []) if spec else []


facts = {
    "executable": sys.executable,
    "version": f"{sys.version_info[0]}.{sys.version_info[1]}",
    "patch": sys.version_info[2],
    "soabi": sysconfig.get_config_var("SOABI") or "",
    "prefix": sys.prefix,
    "include": sysconfig.get_paths()["include"],
    "headers": os.path.isfile(os.path.join(sysconfig.get_paths()["include"], "Python.h")),
    "site": sysconfig.get_paths()["platlib"],
    "path": sys.path,
    "packages": {name: locations(name) for name in MODULES},
}
# On a line of its own, since a site hook may have printed before us.
print("\n" + json.dumps(facts))
