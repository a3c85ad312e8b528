"""The files in a log directory, which the daemon may be rotating and compressing meanwhile."""

import ctypes
from functools import cache
from pathlib import Path

from .wait import until


def files(folder: Path) -> list[Path]:
    """Oldest first. For a moment a file and its compressed copy both exist, and count as one."""
    found = {*folder.glob("hpcd*.jsonl"), *folder.glob("hpcd*.jsonl.zst")}
    return sorted(path for path in found if path.with_name(f"{path.name}.zst") not in found)


@cache
def _libzstd() -> ctypes.CDLL:
    """libsystemd needs it, so it is there even in a guest."""
    library = ctypes.CDLL("libzstd.so.1")
    library.ZSTD_decompress.restype = ctypes.c_ssize_t
    library.ZSTD_decompress.argtypes = [ctypes.c_char_p, ctypes.c_size_t] * 2
    return library


def read(path: Path) -> bytes:
    data = path.read_bytes()
    if path.suffix != ".zst":
        return data
    for room in (1 << 16, 1 << 22, 1 << 27):
        plain = ctypes.create_string_buffer(room)
        size = _libzstd().ZSTD_decompress(plain, room, data, len(data))
        if size >= 0:
            return ctypes.string_at(plain, size)
    raise AssertionError(f"cannot decompress {path}: error {-size}")


def text(folder: Path) -> str:
    """The whole lines in all the files."""

    def snapshot() -> list[str] | None:
        paths = files(folder)
        try:
            texts = [read(path).rpartition(b"\n")[0].decode() for path in paths]
        except FileNotFoundError:
            return None
        return ["", *texts] if paths == files(folder) else None

    return "\n".join(until(snapshot, "a pause in the log's rotation"))
