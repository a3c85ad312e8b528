"""What this machine and this user can do, found out without the product's help."""

from __future__ import annotations

import ctypes
import functools
import os
import platform
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import pytest

DEFAULT_SOCKET = "/run/hpcd/hpcd.sock"
SOURCE = Path(__file__).resolve().parents[2]
HOOKS = SOURCE / "etc/hooks"

_PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}
_BPF = {"x86_64": 321, "aarch64": 280}
_HARDWARE, _SOFTWARE, _BREAKPOINT = 0, 1, 5
_DISABLED, _EXCLUDE_KERNEL, _EXCLUDE_HV = 1 << 0, 1 << 5, 1 << 6


def _opens(kind: int, *, pid: int = 0, cpu: int = -1) -> bool:
    """Whether the kernel opens event 0 of a kind, or a write breakpoint, in user mode."""
    attr = ctypes.create_string_buffer(72)
    struct.pack_into("II", attr, 0, kind, len(attr))
    struct.pack_into("Q", attr, 40, _DISABLED | _EXCLUDE_KERNEL | _EXCLUDE_HV)
    if kind == _BREAKPOINT:
        struct.pack_into("=IQQ", attr, 52, 2, 0x10000, 4)
    number = _PERF_EVENT_OPEN[platform.machine()]
    fd = ctypes.CDLL(None).syscall(number, attr, *map(ctypes.c_long, (pid, cpu, -1, 0)))
    if fd >= 0:
        os.close(fd)
    return bool(fd >= 0)


def _makes_bpf_ring() -> bool:
    map_create, ringbuf = 0, 27
    attr = struct.pack("IIII", ringbuf, 0, 0, os.sysconf("SC_PAGE_SIZE"))
    fd = ctypes.CDLL(None).syscall(_BPF[platform.machine()], map_create, attr, len(attr))
    if fd >= 0:
        os.close(fd)
    return bool(fd >= 0)


def _succeeds(*command: str) -> bool:
    if not shutil.which(command[0]):
        return False
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def _finds_release() -> bool:
    commit = (SOURCE / "tests/compat/released").read_text().strip()
    return _succeeds("git", "-C", str(SOURCE), "cat-file", "-e", commit)


def nvml_folder() -> Path | None:
    """One that has NVIDIA's header."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hpcd/nvml"
    folders = (cache, Path("/usr/include"), Path("/usr/local/cuda/include"))
    return next((folder for folder in folders if (folder / "nvml.h").exists()), None)


def tables() -> Path:
    """Where hpcd finds perf's tables of events: the folder that holds arch/."""
    return Path(os.environ.get("HPCD_PMU_EVENTS", "/usr/share/hpcd/pmu-events"))


def paranoid() -> int:
    return int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())


def usable_cpus() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def parse_cpus(text: str) -> list[int]:
    cpus: list[int] = []
    for span in text.split(","):
        first, _, last = span.partition("-")
        cpus += range(int(first), int(last or first) + 1)
    return cpus


def online_cpus() -> list[int]:
    return parse_cpus(Path("/sys/devices/system/cpu/online").read_text())


@functools.cache
def cgroup_mount() -> Path | None:
    """Where cgroup2 is mounted, unless a v1 hierarchy has taken the perf_event controller."""
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    if any(m[2] == "cgroup" and "perf_event" in m[3].split(",") for m in mounts):
        return None
    return next((Path(m[1]) for m in mounts if m[2] == "cgroup2"), None)


@functools.cache
def _public_parent() -> str:
    """Not TMPDIR, which may be closed to other users, or too long for a socket's path."""
    choices = [path for path in ("/tmp", "/var/tmp") if os.access(path, os.W_OK)]
    return min(choices, key=lambda path: os.statvfs(path).f_flag & (os.ST_NOEXEC | os.ST_NOSUID))


def public_folder() -> Path:
    """Make a folder that every user can enter. The caller removes it."""
    folder = Path(tempfile.mkdtemp(prefix="hpcd-test-", dir=_public_parent()))
    folder.chmod(0o755)
    return folder


def _honours_setuid() -> bool:
    barred = "NoNewPrivs:\t1" in Path("/proc/self/status").read_text()
    return not barred and not os.statvfs(_public_parent()).f_flag & os.ST_NOSUID


@dataclass(frozen=True)
class Requirement:
    probe: Callable[[], object]
    reason: str
    after: tuple[str, ...] = ()
    expected: bool = False
    """A fully equipped machine may lack it too, so HPCD_STRICT_SKIPS lets the skip pass."""


REQUIREMENTS = {
    "root": Requirement(lambda: os.geteuid() == 0, "not root"),
    "perf": Requirement(lambda: _opens(_SOFTWARE), "the kernel does not let this user count"),
    "system": Requirement(
        lambda: _opens(_SOFTWARE, pid=-1, cpu=usable_cpus()[0]),
        "the kernel does not let this user count a whole CPU",
        after=("root",),
    ),
    "tracepoints": Requirement(
        lambda: "tracefs" in Path("/proc/filesystems").read_text(),
        "the kernel has no tracefs",
        after=("system", "namespaces"),
    ),
    "breakpoints": Requirement(lambda: _opens(_BREAKPOINT), "no breakpoints", after=("perf",)),
    "cgroup2": Requirement(
        lambda: (mount := cgroup_mount()) and os.access(mount, os.W_OK),
        "no writable cgroup2 hierarchy with the perf_event controller",
        after=("system",),
    ),
    "bpf-build": Requirement(
        lambda: b"built without BPF" not in Path(os.environ["HPCD"]).read_bytes(),
        "hpcd was built without BPF",
    ),
    "bpf": Requirement(
        lambda: _makes_bpf_ring() and os.stat("/proc/self/ns/cgroup").st_ino == 0xEFFFFFFB,
        "the kernel does not let this user load BPF, or this is a cgroup namespace",
        after=("cgroup2", "bpf-build"),
    ),
    "namespaces": Requirement(
        lambda: _succeeds("unshare", "--mount", "--pid", "--fork", "true"),
        "unshare cannot make mount and pid namespaces",
        after=("root",),
    ),
    "fuse": Requirement(lambda: os.access("/dev/fuse", os.W_OK), "no FUSE", after=("namespaces",)),
    "user-namespaces": Requirement(
        lambda: _succeeds(
            "setpriv", "--reuid=1", "--regid=1", "--clear-groups", "unshare", "-r", "true"
        ),
        "ordinary users may not make user namespaces",
        after=("namespaces",),
    ),
    "setuid": Requirement(_honours_setuid, "set-uid programs have no effect", after=("root",)),
    "two-cpus": Requirement(lambda: len(usable_cpus()) > 1, "only one CPU"),
    "models": Requirement(
        lambda: shutil.which("cc"), "no C compiler", after=("system", "namespaces", "two-cpus")
    ),
    "tables": Requirement(
        (tables() / "arch").is_dir,
        "built without perf's tables of events, which come from the kernel's source",
    ),
    "jevents": Requirement(
        (tables() / "jevents.py").exists,
        "these tables are not a build's own, which have perf's reader beside them",
        after=("tables",),
    ),
    "cc": Requirement(lambda: shutil.which("cc"), "no C compiler"),
    "nvml": Requirement(
        nvml_folder,
        "NVIDIA's nvml.h is not here; tests/fetch-nvml-header gets it on Debian",
        after=("cc",),
    ),
    "c++": Requirement(lambda: shutil.which("c++"), "no C++ compiler"),
    "mpich": Requirement(
        lambda: shutil.which("mpirun.mpich") and shutil.which("mpicc.mpich"),
        "Debian's MPICH is not installed",
    ),
    "gfortran": Requirement(lambda: shutil.which("gfortran"), "gfortran is not installed"),
    "java": Requirement(
        lambda: shutil.which("java") and Path(os.environ["HPCD"]).with_name("hpcd.jar").exists(),
        "built without a JDK",
    ),
    "symbols": Requirement(
        lambda: b"libdw.so" in Path(os.environ["HPCCTL"]).read_bytes(), "built without libdw"
    ),
    "msr": Requirement(
        Path("/sys/bus/event_source/devices/msr/events/tsc").exists,
        "no msr PMU",
        after=("system",),
        expected=True,
    ),
    "perf-tool": Requirement(lambda: _succeeds("perf", "--version"), "perf is not installed"),
    "zstd": Requirement(
        lambda: shutil.which("zstd") and b"libzstd.so" in Path(os.environ["HPCCTL"]).read_bytes(),
        "built without libzstd, or the zstd command is not installed",
    ),
    "metrics": Requirement(
        lambda: b"libmicrohttpd.so" in Path(os.environ["HPCD"]).read_bytes(),
        "hpcd was built without libmicrohttpd",
    ),
    "prometheus": Requirement(
        lambda: shutil.which("prometheus") and shutil.which("promtool"),
        "Prometheus is not installed",
    ),
    "tmux": Requirement(lambda: shutil.which("tmux"), "tmux is not installed"),
    "ncurses": Requirement(
        lambda: b"libncursesw.so" in Path(os.environ["HPCCTL"]).read_bytes(),
        "hpcctl was built without ncursesw",
        after=("tmux",),
    ),
    "bash-completion": Requirement(
        Path("/usr/share/bash-completion/bash_completion").exists,
        "bash-completion is not installed",
        after=("tmux",),
    ),
    "influxdb": Requirement(lambda: shutil.which("influxd"), "InfluxDB is not installed"),
    "browser": Requirement(
        lambda: all(map(shutil.which, ("chromium", "chromedriver"))) and find_spec("selenium"),
        "Chromium, its driver or Selenium is not installed",
    ),
    "pressure": Requirement(
        lambda: _succeeds("cat", "/proc/pressure/cpu"), "the kernel has no PSI", ("cgroup2",)
    ),
    "plain-malloc": Requirement(
        lambda: b"libasan.so" not in Path(os.environ["HPCD"]).read_bytes(),
        "ASan holds on to freed memory",
        expected=True,
    ),
    "no-system-daemon": Requirement(
        lambda: not os.path.exists(DEFAULT_SOCKET),
        f"a system hpcd has the default socket, {DEFAULT_SOCKET}",
    ),
    "hooks": Requirement(HOOKS.is_dir, "the tests are not in a source tree", expected=True),
    "git-history": Requirement(
        lambda: (SOURCE / ".git").exists() or _finds_release(),
        "no git history to build the released commit from, as in a tarball",
        expected=True,
    ),
    "release": Requirement(
        _finds_release,
        "git cannot find the released commit; a shallow clone needs 'git fetch --unshallow'",
        after=("git-history",),
    ),
    "user-perf": Requirement(
        lambda: paranoid() <= 2, "ordinary users may not count", after=("perf",), expected=True
    ),
    "pmu": Requirement(lambda: _opens(_HARDWARE), "no hardware PMU", ("perf",), expected=True),
    "no-pmu": Requirement(
        lambda: not _opens(_HARDWARE), "this machine has a hardware PMU", ("perf",), expected=True
    ),
    "x86": Requirement(lambda: platform.machine() == "x86_64", "not x86-64", expected=True),
    "arm64-guest": Requirement(
        lambda: os.environ.get("HPCD_GUEST") == "arm64", "not under 'tests/guest/run arm64'"
    ),
    "exact-guest": Requirement(
        lambda: len(online_cpus()) == 1,
        "the emulated PMU is exact only with one CPU",
        after=("arm64-guest",),
        expected=True,
    ),
    "hotplug-guest": Requirement(
        lambda: len(online_cpus()) > 1,
        "hotplug needs 'tests/guest/run arm64 --cpus 2'",
        after=("arm64-guest",),
        expected=True,
    ),
}

EXPECTED_SKIPS = {row.reason for row in REQUIREMENTS.values() if row.expected}


@functools.cache
def _why_not(name: str) -> str | None:
    row = REQUIREMENTS[name]
    earlier = next(filter(None, map(_why_not, row.after)), None)
    return earlier or (None if row.probe() else row.reason)


def meets(name: str) -> bool:
    return _why_not(name) is None


def require(*names: str) -> None:
    """Skip the test unless every requirement is met."""
    for reason in filter(None, map(_why_not, names)):
        pytest.skip(reason)
