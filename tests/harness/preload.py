"""The libraries that tests preload into hpcd, each compiled when it is first needed."""

from __future__ import annotations

import atexit
import functools
import shutil
import subprocess
from pathlib import Path

from . import host


@functools.cache
def library(name: str) -> Path:
    """From NAME.c beside this file."""
    host.require("cc")
    folder = host.public_folder()
    atexit.register(shutil.rmtree, folder)
    source, built = Path(__file__).with_name(f"{name}.c"), folder / f"{name}.so"
    flags = ["-D_GNU_SOURCE", "-Wall", "-Wextra", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "-o", str(built), str(source), "-ldl"], check=True)
    return built
