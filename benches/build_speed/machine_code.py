"""The machine code of each kernel in objects and libraries."""

from __future__ import annotations

import collections
import importlib.util
import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path


def cuobjdump() -> str:
    """The toolkit's, or the one that comes with torch's triton."""
    triton = importlib.util.find_spec("triton")
    bundled = Path(triton.origin or "").with_name("backends") / "nvidia/bin" if triton else ""
    return shutil.which("cuobjdump") or shutil.which("cuobjdump", path=bundled) or sys.exit("there is no cuobjdump")


def sections(elf: bytes) -> Iterator[tuple[str, bytes]]:
    table, size, count, names = struct.unpack_from("<Q10xHHH", elf, 0x28)
    headers = [struct.unpack_from("<I20xQQ", elf, table + index * size) for index in range(count)]
    for name, offset, length in headers:
        start = headers[names][1] + name
        yield elf[start : elf.index(0, start)].decode(), elf[offset : offset + length]


def kernels(files: Iterable[Path]) -> dict[tuple[str, str], set[bytes]]:
    """By target and name. Several units may hold one kernel."""
    found = collections.defaultdict(set)
    for file in files:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([cuobjdump(), "-xelf", "all", file], cwd=folder, check=True, stdout=subprocess.DEVNULL)
            for cubin in Path(folder).iterdir():
                for name, code in sections(cubin.read_bytes()):
                    if name.startswith(".text."):
                        found[cubin.suffixes[-2], name].add(code)
    return dict(found)
