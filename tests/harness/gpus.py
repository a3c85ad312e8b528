"""A node with GPUs: a stand-in for NVIDIA's library, and made-up trees in place of the drivers'.

What is run through `wrapper` sees those trees in a mount namespace of its own.
"""

from __future__ import annotations

import atexit
import functools
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import host
from .daemon import Daemon
from .process import Process
from .rig import Rig
from .wait import until

GIB = 1 << 30

_ENTER = """
mount --bind "$0/module" /sys/module
mount --bind "$0/class" /sys/class
export STAND_IN="$0/nvml" LD_LIBRARY_PATH="$0/lib"
exec "$@"
"""

# As systemd passes a socket. The shell cannot name a descriptor above 9.
_ACTIVATE = """
import os, sys
os.dup2(int(sys.argv[1]), 3)
os.environ |= {"LISTEN_FDS": "1", "LISTEN_PID": str(os.getpid())}
os.execv(sys.argv[2], sys.argv[2:])
"""


@functools.cache
def stand_in() -> Path:
    host.require("nvml")
    folder = host.public_folder()
    atexit.register(shutil.rmtree, folder)
    source, built = Path(__file__).with_name("nvml.c"), folder / "libnvidia-ml.so.1"
    flags = ["-D_GNU_SOURCE", "-Wall", "-Wextra", "-shared", "-fPIC"]
    flags += ["-idirafter", str(host.nvml_folder())]
    subprocess.run(["cc", *flags, "-o", str(built), str(source)], check=True)
    return built


def put(folder: Path, **files: object) -> None:
    """Replace each file in one step, or with None remove it."""
    for path in [*reversed(folder.parents), folder]:
        if not path.exists():
            path.mkdir()
            path.chmod(0o755)
    for name, text in files.items():
        if text is None:
            (folder / name).unlink(missing_ok=True)
            continue
        (folder / ".new").write_text(f"{text}\n")
        (folder / ".new").chmod(0o644)
        (folder / ".new").rename(folder / name)


def add_amd(classes: Path, index: int, **files: object) -> Path:
    """Add a card to a tree like /sys/class, after a CPU. Returns the folder of amdgpu's files."""
    kfd, folder = classes / "kfd/kfd", classes / f"drm/renderD{128 + index}/device"
    put(kfd / "proc")
    put(kfd / "topology/nodes/0", gpu_id=0, properties="cpu_cores_count 2\ndrm_render_minor 0")
    properties = f"simd_count 440\ndrm_render_minor {128 + index}\nunique_id {0xABC0 + index}"
    put(kfd / f"topology/nodes/{index + 1}", gpu_id=5000 + index, properties=properties)
    put(folder, **{"mem_info_vram_total": 64 * GIB, "product_name": "Instinct MI210", **files})
    put(folder / "hwmon/hwmon3", power1_average=150_000_000)
    return folder


class GpuNode:
    """It has no GPU until one is added."""

    def __init__(self, rig: Rig) -> None:
        host.require("namespaces")
        self.rig, self.folder = rig, rig.new_path("gpus")
        self.nvml, self.classes = self.folder / "nvml", self.folder / "class"
        for name in ("module", "class", "lib"):
            put(self.folder / name)
        put(self.nvml, nvidiactl="", calls="")
        (self.nvml / "calls").chmod(0o666)
        self.program = rig.binaries.hpcd.with_name("hpcd-gpu")
        if not self.program.exists():
            shutil.copyfile(Path(os.environ["HPCD"]).with_name("hpcd-gpu"), self.program)
            self.program.chmod(0o755)
        self.wrapper = ["unshare", "--mount", "sh", "-ec", _ENTER, self.folder]
        self._holders: dict[str, Mapping[int, int]] = {}

    def add(self, device: int | str, **files: object) -> None:
        """An NVIDIA GPU by its index, or an instance such as 0/mig1. nvml.c has the files."""
        put(self.folder / "module/nvidia")
        if not (self.folder / "lib" / stand_in().name).is_symlink():
            (self.folder / "lib" / stand_in().name).symlink_to(stand_in())
        uuid = f"MIG-{str(device).replace('/', '-')}" if "mig" in str(device) else f"GPU-{device}"
        self.set(device, **{"uuid": uuid, "name": "NVIDIA H100", "total": 80 * GIB, **files})

    def set(self, device: int | str, **files: object) -> None:
        put(self.nvml / str(device), **files)

    def hold(self, device: int | str, memory: Mapping[int, int]) -> None:
        """Say which processes are on it now, with the bytes of each."""
        self._holders[str(device)] = memory
        self.set(device, processes="\n".join(f"{pid} {size}" for pid, size in memory.items()))
        put(self.folder / "module/nvidia_uvm", refcnt=sum(map(len, self._holders.values())))

    def calls(self, word: object) -> list[int]:
        """The pid of each init, shutdown or hang so far, or of each reading of that device."""
        lines = [line.split() for line in (self.nvml / "calls").read_text().split("\n")[:-1]]
        return [int(line[1]) for line in lines if line[:1] == [str(word)]]

    def is_attached(self) -> bool:
        """Whether any process that has started the library has its device open, says the kernel."""
        for pid in set(self.calls("init")):
            with suppress(FileNotFoundError, ProcessLookupError):
                for link in Path(f"/proc/{pid}/fd").iterdir():
                    with suppress(FileNotFoundError):
                        if link.readlink().name == "nvidiactl":
                            return True
        return False

    def wait_for_round(self, device: int | str = 0) -> None:
        """Wait until a whole round has begun and been counted."""
        before = len(self.calls(device))
        until(lambda: len(self.calls(device)) >= before + 3, "the GPUs to be read")

    def daemon(self, config: str, **options: Any) -> Daemon:
        return self.rig.daemon(config, wrapper=self.wrapper, **options)

    def service(self) -> tuple[Process, dict[str, str]]:
        """hpcd-gpu on a socket of its own, and the environment that leads hpcd there."""
        path = self.folder / "gpu.sock"
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(path))
            listener.listen()
            start = [sys.executable, "-c", _ACTIVATE, listener.fileno(), self.program]
            process = self.rig.spawn(*self.wrapper, *start, pass_fds=[listener.fileno()])
        return process, {"HPCD_GPU_SOCKET": str(path)}
