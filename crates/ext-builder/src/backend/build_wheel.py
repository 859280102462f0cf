"""Call one PEP 517 hook of the project in the working folder. The argument is a job, as JSON."""

import contextlib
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


class TargetGpu:
    """Makes `torch.cuda` tell the package's own code of the target GPU, and not of this machine's."""

    def __init__(self, job: Any) -> None:
        self.source = job["source"]
        self.answers: dict[str, object] = {"is_available": job["has_gpu"], "device_count": int(job["has_gpu"])}
        if job["capability"]:
            self.answers["get_device_capability"] = tuple(job["capability"])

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

    def pretending(self, real: Any, answer: object) -> Any:
        @functools.wraps(real)
        def either(*args: Any, **keywords: Any) -> Any:
            caller = sys._getframe(1).f_globals.get("__file__") or "/"
            return answer if os.path.abspath(caller).startswith(self.source) else real(*args, **keywords)

        return either


class NotedStat:
    """`os.stat`, of which no audit event tells. A function would turn into a method in Python 3.10's pathlib."""

    def __init__(self, files: "set[str]") -> None:
        self.files, self.real = files, os.stat
        functools.update_wrapper(self, os.stat)

    def __call__(self, path: Any, *args: Any, **keywords: Any) -> Any:
        Reads.note(self.files, path)
        return self.real(path, *args, **keywords)


class Reads:
    """Notes the files, folders and programs that the build looks at."""

    def __init__(self) -> None:
        self.files: set[str] = set()
        self.listings: set[str] = set()
        self.programs: set[str] = set()
        sys.addaudithook(self.hear)
        stat = NotedStat(self.files)
        for abilities in [os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks]:
            abilities.add(stat)
        vars(os)["stat"] = stat

    def hear(self, event: str, arguments: "tuple[Any, ...]") -> None:
        if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self.note(self.files, arguments[0])
        elif event in ("os.listdir", "os.scandir"):
            self.note(self.listings, arguments[0])
        elif event in ("subprocess.Popen", "os.exec", "os.posix_spawn"):
            program = os.fsdecode(arguments[0])
            self.programs.add(shutil.which(program) or program)
            if os.path.basename(program) == "which":
                self.listings.update(os.get_exec_path())
        elif event in ("os.system", "os.fork", "socket.connect"):
            self.programs.add("")

    @staticmethod
    def note(paths: "set[str]", path: Any) -> None:
        # The working folder may have been removed.
        with contextlib.suppress(OSError):
            if isinstance(path, (str, bytes, os.PathLike)):
                paths.add(os.path.abspath(os.fsdecode(path)))

    def save(self, file: str) -> None:
        # Bytecode is read in place of the sources, and comes and goes.
        sources = [vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is type(os)]
        files = {path for path in [*self.files, *sources] if isinstance(path, str) and not path.endswith(".pyc")}
        record = {"files": list(files), "listings": list(self.listings), "programs": list(self.programs)}
        with open(file, "w") as output:
            json.dump(record, output)


def run_requirements(backend: Any) -> "list[str]":
    if not hasattr(backend, "prepare_metadata_for_build_wheel"):
        return []
    folder = tempfile.mkdtemp()
    with open(os.path.join(folder, backend.prepare_metadata_for_build_wheel(folder), "METADATA"), "rb") as metadata:
        return email.message_from_binary_file(metadata).get_all("Requires-Dist", [])


def main(job: Any) -> None:
    reads = Reads()
    escape_spaces([sys.base_prefix, *job["private"]])
    drop_private_rpaths(job["private"])
    sys.addaudithook(refuse_wheel_downloads)
    sys.meta_path.insert(0, TargetGpu(job))
    # A random build folder would end up in the compilers' flags, and no unit would ever be found in the cache.
    vars(tempfile)["_name_sequence"] = map("{:08}".format, itertools.count())

    sys.path[:1] = [os.path.abspath(folder) for folder in job["system"]["backend_path"]]
    module, _, attributes = job["system"]["backend"].partition(":")
    backend = functools.reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module.strip()))
    if job["hook"] in ("wheel", "stored wheel"):
        os.makedirs(job["out"], exist_ok=True)
        settings = [{"--build-option": ["--compression=stored"]}] if job["hook"] == "stored wheel" else []
        backend.build_wheel(job["out"], *settings)
        reads.save(job["reads"])
        return
    is_for_run_time = job["hook"] == "metadata"
    listed = run_requirements(backend) if is_for_run_time else getattr(backend, "get_requires_for_build_wheel", list)()
    with open(job["out"], "w") as answer:
        json.dump(listed, answer)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
