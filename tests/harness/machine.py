"""The real hpcd on a modelled machine.

It runs in a mount namespace where sysfs and /proc/cpuinfo are the model's, with drivers.c in the
place of the kernel's PMU drivers. See that file for what the events then count.
"""

from __future__ import annotations

import ctypes
import fcntl
import os
import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from . import host, preload
from .cgroup import Cgroup
from .models import Model, Pmu
from .process import Process
from .rig import Rig

_KERNEL_TYPES = {"software": 1, "tracepoint": 2, "breakpoint": 5}

_SYS_PIDFD_GETFD = 438
_IOC_DISABLE, _IOC_ID = 0x2401, 0x80082407
JUMP = 2**47 - 1
"""What an x86 kernel adds to a count when it finds the register zeroed."""

_ENTER = """
model=$1 drivers=$2
shift 2
mount --bind "$model/devices" /sys/bus/event_source/devices
mkdir -p "$model/pmus/system/cpu"
mount --bind "$model/pmus" /sys/devices
mount --bind "$model/cpu" /sys/devices/system/cpu
mount --bind "$model/cpuinfo" /proc/cpuinfo
watchdog=/proc/sys/kernel/nmi_watchdog
[ ! -e $watchdog ] || mount --bind "$model/nmi_watchdog" $watchdog
export HPCD_MODEL="$model" LD_PRELOAD="$drivers"
export ASAN_OPTIONS="${ASAN_OPTIONS:-}:verify_asan_link_order=0"
exec "$@"
"""


class Counter(NamedTuple):
    """What one perf_event_open() asked for."""

    type: int
    config: int
    cpu: int
    config1: int = 0
    config2: int = 0
    excludes: str = ""
    """Of u, k and h."""
    target: str = "cpu"
    """Or "cgroup", or "task"."""


def cpu_list(cpus: Iterable[int]) -> str:
    """As the kernel writes it: 0-3,8."""
    spans: list[list[int]] = []
    for cpu in sorted(cpus):
        if spans and spans[-1][-1] == cpu - 1:
            spans[-1][1:] = [cpu]
        else:
            spans.append([cpu])
    return ",".join("-".join(map(str, span)) for span in spans)


def _write(path: Path, text: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n")


@contextmanager
def borrowed(pid: int, fd: int) -> Iterator[int]:
    """A copy of the descriptor of a process that the test has started."""
    pidfd = os.pidfd_open(pid)
    copy = ctypes.CDLL(None, use_errno=True).syscall(_SYS_PIDFD_GETFD, pidfd, fd, 0)
    os.close(pidfd)
    assert copy >= 0, os.strerror(ctypes.get_errno())
    try:
        yield copy
    finally:
        os.close(copy)


def _bits(cpus: Iterable[int]) -> int:
    return sum(1 << cpu for cpu in cpus)


@dataclass(frozen=True)
class _Open:
    leader: int
    counter: Counter


class Machine:
    """`stuck` names PMUs, each with a CPU of its cpumask on which it counts nothing.

    The other options are those of Rig.daemon().
    """

    def __init__(
        self,
        rig: Rig,
        model: Model,
        config: str = "",
        stuck: Mapping[str, int] | None = None,
        **options: Any,
    ) -> None:
        host.require("models")
        self.model = model
        self.folder = rig.new_path("machine")
        self._rig = rig
        self._write_cpus()
        self._write_pmus()
        self._write_drivers(stuck or {})
        (self.folder / "cpusets").mkdir()
        self._wrapper = [
            *options.pop("wrapper", ()),
            "unshare",
            "--mount",
            "sh",
            "-ec",
            _ENTER,
            "sh",
            self.folder,
            preload.library("drivers"),
        ]
        self._env = {"HPCD_PMU_EVENTS": str(host.tables()), **options.pop("env", {})}
        self.daemon = rig.daemon(config, wrapper=self._wrapper, env=self._env, **options)

    def ctl(self, *args: object, **options: Any) -> Process:
        """As Daemon.ctl(), but hpcctl sees the model too. It empties the list of counters."""
        hpcctl = [self._rig.binaries.hpcctl, "--socket", self.daemon.socket]
        env = {"HPCD_PMU_EVENTS": self._env["HPCD_PMU_EVENTS"], **options.pop("env", {})}
        return self._rig.run(*self._wrapper, *hpcctl, *args, env=env, **options)

    def answer(self, counts: Mapping[str, Mapping[tuple[int, int], int]]) -> None:
        """What core events read, by the name of their process and then by type and config."""
        lines = (
            f"{name} {kind} {config} {count}"
            for name, codes in counts.items()
            for (kind, config), count in codes.items()
        )
        _write(self.folder / "answers", "\n".join(lines))

    def host_cpu(self, cpu: int) -> int:
        """Where a process must run to be on a modelled CPU, if that is the first of its half."""
        return host.usable_cpus()[self.model.halves[cpu]]

    def cgroup(self, name: str, cpus: Iterable[int]) -> Cgroup:
        """Make a cgroup that hpcd sees as confined to those CPUs."""
        cgroup = self._rig.cgroup(name)
        _write(self.folder / f"cpusets/{cgroup.path.stat().st_ino}", cpu_list(cpus))
        return cgroup

    def job(self, job: str, cpus: Iterable[int], **params: Any) -> Cgroup:
        """Start a job with a sleeping process in it: its CPUs are not its own until it has one."""
        cgroup = self.cgroup(self._rig.new_path("job").name, cpus)
        self.daemon.jobs.start(job, cgroup, **params)
        sleeper = self._rig.workload("gate")
        sleeper.wait_until_asleep()
        cgroup.add(sleeper.pid)
        self.daemon.jobs.show(job)
        return cgroup

    def groups(self) -> list[list[Counter]]:
        """The modelled PMUs' counters that this run of hpcd opened and still holds, sorted."""
        held = {fd for fd, link in self.daemon.descriptors().items() if "perf_event" in link}
        groups: dict[int, list[Counter]] = {}
        for fd, made in self._opens().items():
            if fd in held and made.counter.type not in _KERNEL_TYPES.values():
                groups.setdefault(fd if made.leader < 0 else made.leader, []).append(made.counter)
        return sorted(sorted(group) for group in groups.values())

    def counters(self) -> list[Counter]:
        return sorted(counter for group in self.groups() for counter in group)

    def hardware(self, pid: int | None = None) -> dict[int, list[int]]:
        """The descriptors of hpcd's modelled counters, or that program's: members by leader."""
        folder = Path(f"/proc/{pid or self.daemon.process.pid}/fd")
        groups: dict[int, list[int]] = {}
        for fd, made in self._opens().items():
            if made.counter.type in _KERNEL_TYPES.values():
                continue
            with suppress(FileNotFoundError):
                if "perf_event" in os.readlink(folder / str(fd)):
                    members = groups.setdefault(fd if made.leader < 0 else made.leader, [])
                    members += [fd] * (made.leader >= 0)
        return groups

    def offset(self, amount: int, pid: int | None = None) -> None:
        """Add that to whatever those counters read from now on, modulo 2^64."""
        lines = ""
        for leader in self.hardware(pid):
            with borrowed(pid or self.daemon.process.pid, leader) as fd:
                (number,) = struct.unpack("Q", fcntl.ioctl(fd, _IOC_ID, bytes(8)))
            lines += f"{number} {amount}\n"
        assert lines
        with (self.folder / "offsets").open("a") as file:
            file.write(lines)

    def zero(self, jump: int = JUMP, pid: int | None = None) -> None:
        """As another tool would. The counters jump, and stop until their groups are enabled anew.

        Only reads see the jump, and a group's first member cannot be stopped.
        """
        self.offset(jump, pid)
        for members in self.hardware(pid).values():
            for member in members:
                with borrowed(pid or self.daemon.process.pid, member) as fd:
                    fcntl.ioctl(fd, _IOC_DISABLE, 0)

    def n_opened(self) -> int:
        """How many counters hpcd has ever opened, trials included."""
        return len((self.folder / "opens").read_text().splitlines())

    def _opens(self) -> dict[int, _Open]:
        """The latest for each descriptor."""
        opens = {}
        for line in (self.folder / "opens").read_text().splitlines():
            fd, leader, kind, config, config1, config2, *flags, pid, cpu, cgroup = map(
                int, line.split()
            )
            excludes = "".join(letter for letter, on in zip("ukh", flags, strict=True) if on)
            target = "cgroup" if cgroup else "cpu" if pid < 0 else "task"
            opens[fd] = _Open(
                leader, Counter(kind, config, cpu, config1, config2, excludes, target)
            )
        return opens

    def _write_cpus(self) -> None:
        model = self.model
        for name in ("online", "possible", "present"):
            _write(self.folder / "cpu" / name, cpu_list(model.cpus))
        for cpu, socket in enumerate(model.sockets):
            folder, siblings = self.folder / f"cpu/cpu{cpu}", model.siblings(cpu)
            _write(folder / "topology/physical_package_id", socket)
            _write(folder / "topology/die_id", 0)
            _write(folder / "topology/core_id", siblings[0])
            for name in ("thread_siblings_list", "core_cpus_list"):
                _write(folder / "topology" / name, cpu_list(siblings))
            if model.vendor == "ARM":
                _write(folder / "regs/identification/midr_el1", model.cpuid)
        _write(self.folder / "cpu/smt/active", int(model.threads > 1))
        stanzas = (
            f"processor\t: {cpu}\nvendor_id\t: {model.vendor}\ncpu family\t: {model.family}\n"
            f"model\t\t: {model.model}\nmodel name\t: A modelled CPU\n"
            f"stepping\t: {model.stepping}\nphysical id\t: {socket}\n"
            for cpu, socket in enumerate(model.sockets)
        )
        arm = (
            f"processor\t: {cpu}\nCPU implementer\t: {model.family:#x}\n"
            f"CPU variant\t: {model.stepping // 16:#x}\nCPU part\t: {model.model:#05x}\n"
            f"CPU revision\t: {model.stepping % 16}\n"
            for cpu in model.cpus
        )
        _write(self.folder / "cpuinfo", "\n".join(arm if model.vendor == "ARM" else stanzas))
        _write(self.folder / "nmi_watchdog", 0)

    def _add_device(self, name: str, number: int) -> Path:
        folder = self.folder / "pmus" / name
        _write(folder / "type", number)
        (self.folder / "devices" / name).symlink_to(folder)
        return folder

    def _write_pmus(self) -> None:
        (self.folder / "devices").mkdir()
        for name, number in _KERNEL_TYPES.items():
            self._add_device(name, number)
        for pmu in self.model.pmus:
            folder = self._add_device(pmu.name, self.model.type(pmu.name))
            if pmu.cpus:
                _write(folder / ("cpus" if pmu.kind == "core" else "cpumask"), cpu_list(pmu.cpus))
            parts = {"format": pmu.formats, "events": pmu.events, "caps": pmu.caps}
            for part, words in parts.items():
                for name, _, contents in (word.partition("=") for word in words.split()):
                    _write(folder / part / name, contents)

    def _write_drivers(self, stuck: Mapping[str, int]) -> None:
        def line(pmu: Pmu) -> str:
            cpus = _bits(pmu.cpus or self.model.cpus)
            silent = 1 << stuck[pmu.name] if pmu.name in stuck else 0
            number = self.model.type(pmu.name)
            return f"{pmu.kind[0]} {number} {pmu.general} {pmu.fixed} {cpus} {silent}"

        places = " ".join(str(self.host_cpu(cpu)) for cpu in self.model.cpus)
        _write(self.folder / "drivers", "\n".join([places, *map(line, self.model.pmus)]))
