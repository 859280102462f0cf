"""Call one PEP 517 hook of the project in the working folder. The argument is a job, as JSON."""

import email
import functools
import importlib
import importlib.machinery
import itertools
import json
import os
import shlex
import shutil
import sys
import sysconfig
import tempfile
import urllib.error
import urllib.parse
from email.message import Message
from typing import Any

COMPILE_VARIABLES = ["CC", "CXX", "CFLAGS", "CPPFLAGS"]
LINK_VARIABLES = ["LDSHARED", "LDCXXSHARED", "BLDSHARED", "LDFLAGS"]
# A kernel cannot start if it asks a multiprocessor for too much, so those limits are the least of any recent GPU.
USUAL_SIZES = {
    "total_memory": 80 << 30,
    "multi_processor_count": 108,
    "L2_cache_size": 40 << 20,
    "max_threads_per_block": 1024,
    "max_threads_per_multi_processor": 1024,
    "regs_per_multiprocessor": 1 << 16,
    "shared_memory_per_block": 48 << 10,
    "shared_memory_per_block_optin": 64 << 10,
    "shared_memory_per_multiprocessor": 64 << 10,
    "is_integrated": 0,
    "is_multi_gpu_board": 0,
}


def escape_spaces(folders: "list[str]") -> None:
    """An interpreter from conda names its own folder in its flags, without quotes."""
    settings = sysconfig.get_config_vars()
    for folder, name in itertools.product(sorted(folders, reverse=True), [*COMPILE_VARIABLES, *LINK_VARIABLES]):
        if settings.get(name) and not {"'", '"'} & set(settings[name]):
            settings[name] = settings[name].replace(folder, folder.replace(" ", "\\ "))


def drop_private_rpaths(private: "list[str]") -> None:
    """An interpreter from conda links every extension to its own `lib`, which may lie in gpurig's cache."""

    def is_private_rpath(word: str) -> bool:
        return word.startswith(("-Wl,-rpath", "-Wl,-R")) and any(folder in word for folder in private)

    for settings, name in itertools.product([sysconfig.get_config_vars(), os.environ], LINK_VARIABLES):
        command = settings.get(name) or ""
        if any(folder in command.replace("\\ ", " ") for folder in private):
            settings[name] = shlex.join(word for word in shlex.split(command) if not is_private_rpath(word))


def refuse_wheel_downloads(event: str, arguments: "tuple[Any, ...]") -> None:
    """A package that looks for a prebuilt wheel takes this answer as its cue to compile."""
    if event == "urllib.Request" and urllib.parse.urlsplit(arguments[0]).path.endswith(".whl"):
        raise urllib.error.HTTPError(arguments[0], 404, "gpurig builds from source", Message(), None)


class Properties:
    """Those of the target GPU. Cards of one target differ in size, so sizes are a real one's where there is one."""

    assumed: "dict[str, object]" = {}

    def __init__(self, capability: "list[int] | None", gfx: "str | None") -> None:
        self.gcnArchName = gfx or "sm_{}{}".format(*capability or "")
        self.name = f"A GPU of {self.gcnArchName}"
        # HIP makes a capability of the target's digits, so gfx942 is 9.4.
        digits = self.gcnArchName.split(":")[0][3:]
        self.major, self.minor = capability or (int(digits[:-2] or 0), int(digits[-2], 16))
        self.warp_size = 64 if digits.startswith("9") and gfx else 32

    def __getattr__(self, name: str) -> object:
        real = self.real()
        if real is not None:
            return getattr(real, name)
        if name not in USUAL_SIZES:
            raise AttributeError(f"gpurig cannot tell the {name} of a GPU that is not here")
        return self.assumed.setdefault(name, USUAL_SIZES[name])

    def real(self) -> Any:
        cuda = sys.modules["torch.cuda"]
        for card in map(cuda.get_device_properties, range(cuda.device_count() if cuda.is_available() else 0)):
            is_amds = self.gcnArchName.startswith("gfx")
            if is_amds and card.gcnArchName.split(":")[0] != self.gcnArchName.split(":")[0]:
                continue
            if (card.major, card.minor) == (self.major, self.minor):
                return card
        return None


def describe(capability: "list[int] | None", gfx: "str | None") -> "dict[str, object]":
    """What each function of `torch.cuda` that needs a driver answers."""
    gpu = Properties(capability, gfx)
    return {
        **dict.fromkeys(["init", "set_device", "synchronize", "empty_cache"]),
        "current_device": 0,
        "get_device_capability": (gpu.major, gpu.minor),
        "get_device_name": gpu.name,
        "get_device_properties": gpu,
        "is_bf16_supported": gpu.major >= 8,
        "is_tf32_supported": gpu.major >= 8 and not gfx,
        "mem_get_info": (USUAL_SIZES["total_memory"],) * 2,
    }


class TargetGpu:
    """Makes `torch.cuda` tell the package's own code of the target GPU, and not of this machine's."""

    def __init__(self, job: Any) -> None:
        self.source = job["source"]
        self.answers: dict[str, object] = {"is_available": job["has_gpu"], "device_count": int(job["has_gpu"])}
        if job["has_gpu"]:
            self.answers.update(describe(job["capability"], job["gfx"]))

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path) if name == "torch.cuda" else None
        if spec is not None:
            spec.loader.exec_module = functools.partial(self.load, spec.loader.exec_module)
        return spec

    def load(self, execute: Any, module: Any) -> None:
        execute(module)
        for name, answer in self.answers.items():
            if hasattr(module, name):
                setattr(module, name, self.pretending(getattr(module, name), answer))
        if self.answers["is_available"] and hasattr(module, "get_arch_list"):
            # The real one lists nothing without a GPU.
            targets = getattr(sys.modules["torch._C"], "_cuda_getArchFlags", str)() or ""
            module.get_arch_list = self.pretending(module.get_arch_list, targets.split())

    def pretending(self, real: Any, answer: object) -> Any:
        @functools.wraps(real)
        def either(*args: Any, **keywords: Any) -> Any:
            caller = sys._getframe(1).f_globals.get("__file__") or "/"
            return answer if os.path.abspath(caller).startswith(self.source) else real(*args, **keywords)

        return either


class Noting:
    """Stands in for a function of `os` that takes a path. A plain function would turn into a method in pathlib."""

    def __init__(self, real: Any, note: Any) -> None:
        self.real, self.note = real, note
        for able in [os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids]:
            able.update([self] if real in able else [])

    def __call__(self, path: Any, *args: Any, **keywords: Any) -> Any:
        self.note(path)
        return self.real(path, *args, **keywords)


class Reads:
    """Notes the variables that the build asks for, the programs that it runs, and the paths that it seeks outside."""

    def __init__(self, source: str) -> None:
        self.source, self.library = source + os.sep, os.path.dirname(os.__file__) + os.sep
        self.own: set[str] = set()
        self.of_tools: set[str] = set()
        self.programs: set[str] = set()
        self.sought: set[str] = set()
        self.listed: set[str] = set()
        self.listers: set[object] = set()
        self.lists_variables = False
        sys.addaudithook(self.hear)
        kind: Any = type(os.environ)
        get, listing = kind.__getitem__, kind.__iter__

        def noting_get(environ: Any, name: Any) -> Any:
            is_own, place = self.asker()
            # A copy asks for each variable in turn, and says nothing of which it will use.
            if place not in self.listers and isinstance(name, (str, bytes)):
                (self.own if is_own else self.of_tools).add(os.fsdecode(name))
            return get(environ, name)

        def noting_listing(environ: Any) -> Any:
            is_own, place = self.asker()
            self.lists_variables |= is_own
            self.listers.add(place)
            return listing(environ)

        kind.__getitem__, kind.__iter__ = noting_get, noting_listing
        # These raise no audit event.
        for name in ["stat", "lstat", "access"]:
            setattr(os, name, Noting(getattr(os, name), functools.partial(self.note, self.sought)))

    def note(self, paths: "set[str]", path: Any) -> None:
        """Tools search the folders above any project by themselves, but a `..` is the package's."""
        text = os.fsdecode(path) if isinstance(path, (str, bytes, os.PathLike)) else ""
        if os.pardir in text.split(os.sep) or os.path.isabs(text) and self.asker()[0]:
            paths.add(text if os.path.isabs(text) else os.path.join(os.getcwd(), text))

    def asker(self) -> "tuple[bool, object]":
        """Whether the nearest caller outside the standard library is the package's own code, and where it stands."""
        frame: Any = sys._getframe(2)
        while frame:
            file = frame.f_globals.get("__file__") or self.library
            if file != __file__ and (not file.startswith(self.library) or "-packages" in file):
                is_own = not os.path.isabs(file) or file.startswith(self.source)
                return is_own, (frame.f_code, frame.f_lasti)
            frame = frame.f_back
        return False, None

    def hear(self, event: str, arguments: "tuple[Any, ...]") -> None:
        if event in ("subprocess.Popen", "os.exec", "os.posix_spawn"):
            program = os.fsdecode(arguments[0])
            self.programs.add(shutil.which(program) or program)
        elif event in ("os.system", "os.fork"):
            self.programs.add("")
        elif event == "open":
            self.note(self.sought, arguments[0])
        # An import lists each folder of `sys.path`, and fails if it finds nothing.
        elif event in ("os.listdir", "os.scandir") and "importlib" not in sys._getframe(1).f_code.co_filename:
            self.note(self.listed, arguments[0])

    def save(self, file: str) -> None:
        modules = [vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is type(os)]
        record = {
            "own": list(self.own),
            "of_tools": list(self.of_tools),
            "lists_variables": self.lists_variables,
            "assumed": [f"{name} = {value}" for name, value in Properties.assumed.items()],
            "programs": list(self.programs),
            "sought": list(self.sought),
            "listed": list(self.listed),
            "modules": [os.path.abspath(path) for path in modules if isinstance(path, str)],
        }
        with open(file, "w") as output:
            json.dump(record, output)


def run_requirements(backend: Any, settings: Any) -> "list[str]":
    if not hasattr(backend, "prepare_metadata_for_build_wheel"):
        return []
    folder = tempfile.mkdtemp()
    info = backend.prepare_metadata_for_build_wheel(folder, settings)
    with open(os.path.join(folder, info, "METADATA"), "rb") as metadata:
        return email.message_from_binary_file(metadata).get_all("Requires-Dist", [])


def main(job: Any) -> None:
    reads = Reads(job["source"])
    escape_spaces([sys.base_prefix, *job["private"]])
    drop_private_rpaths(job["private"])
    sys.addaudithook(refuse_wheel_downloads)
    sys.meta_path.insert(0, TargetGpu(job))
    # A random build folder would end up in the compilers' flags, and no unit would ever be found in the cache.
    vars(tempfile)["_name_sequence"] = map("{:08}".format, itertools.count())

    sys.path[:1] = [os.path.abspath(folder) for folder in job["system"]["backend_path"]]
    module, _, attributes = job["system"]["backend"].partition(":")
    backend = functools.reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module.strip()))
    settings = job["system"]["config_settings"] or None
    if job["hook"] in ("wheel", "stored wheel"):
        os.makedirs(job["out"], exist_ok=True)
        stored = {"--build-option": ["--compression=stored"]}
        backend.build_wheel(job["out"], stored if job["hook"] == "stored wheel" else settings)
        reads.save(job["reads"])
        return
    if job["hook"] == "metadata":
        listed = run_requirements(backend, settings)
    else:
        listed = getattr(backend, "get_requires_for_build_wheel", lambda _: [])(settings)
    with open(job["out"], "w") as answer:
        json.dump(listed, answer)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
