"""Four machines as their kernels would show them in sysfs, but with few CPUs and boxes.

Formats, aliases, scales and numbers of counters are those of the drivers in Linux's
arch/x86/events and drivers/perf. The type numbers are arbitrary, as they are on a real machine.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

RAW_TYPE = 4
MIB_SCALE = "6.103515625e-5"
JOULE_SCALE = "2.3283064365386962890625e-10"


@dataclass(frozen=True)
class Pmu:
    name: str
    kind: Literal["core", "uncore", "other"]
    formats: str
    """Words of the form FILE=CONTENTS, as are the events."""
    events: str = ""
    cpus: Sequence[int] = ()
    """An uncore PMU's cpumask, or the CPUs of one core type."""
    general: int = 4
    fixed: int = 0


@dataclass(frozen=True)
class Model:
    vendor: str
    family: int
    model: int
    stepping: int
    sockets: Sequence[int]
    """Each CPU's socket."""
    halves: Sequence[int]
    """Which of two host CPUs each CPU lies on."""
    pmus: Sequence[Pmu]

    @property
    def cpus(self) -> range:
        return range(len(self.sockets))

    def pmu(self, name: str) -> Pmu:
        return next(pmu for pmu in self.pmus if pmu.name == name)

    def type(self, name: str) -> int:
        index = self.pmus.index(self.pmu(name))
        return RAW_TYPE if index == 0 else 9 + index

    def boxes(self, family: str) -> list[str]:
        """The PMUs named FAMILY or FAMILY_N."""
        return [pmu.name for pmu in self.pmus if re.fullmatch(rf"{family}(_\d+)?", pmu.name)]

    def renamed(self, old: str, new: str) -> Model:
        return replace(self, pmus=[replace(p, name=p.name.replace(old, new)) for p in self.pmus])


def _scaled(name: str, terms: str, scale: str, unit: str) -> str:
    return f"{name}={terms} {name}.scale={scale} {name}.unit={unit} "


def _boxes(n: int, pmu: Pmu) -> list[Pmu]:
    return [replace(pmu, name=f"{pmu.name}_{i}") for i in range(n)]


def _power(cpus: Sequence[int], **domains: int) -> Pmu:
    events = "".join(
        _scaled(f"energy-{name}", f"event={code:#04x}", JOULE_SCALE, "Joules")
        for name, code in domains.items()
    )
    return Pmu("power", "uncore", "event=config:0-7", events, cpus, general=1000)


_MSR = Pmu("msr", "other", "event=config:0-63", "tsc=event=0x00 aperf=event=0x01 mperf=event=0x02")

_INTEL_FORMATS = (
    "event=config:0-7 umask=config:8-15 edge=config:18 pc=config:19 inv=config:23 "
    "cmask=config:24-31 offcore_rsp=config1:0-63 ldlat=config1:0-15"
)
_INTEL_EVENTS = (
    "cpu-cycles=event=0x3c instructions=event=0xc0 ref-cycles=event=0x00,umask=0x03 "
    "branch-instructions=event=0xc4 branch-misses=event=0xc5 "
    "cache-references=event=0x2e,umask=0x4f cache-misses=event=0x2e,umask=0x41"
)
_INTEL_CORE = Pmu(
    "cpu",
    "core",
    f"{_INTEL_FORMATS} frontend=config1:0-23",
    f"{_INTEL_EVENTS} mem-loads=event=0xcd,umask=0x1,ldlat=3 slots=event=0x00,umask=0x4",
    general=8,
    fixed=3,
)


def _intel_box(name: str, umask: str = "8-15", thresh: str = "24-31", more: str = "") -> Pmu:
    formats = (
        f"event=config:0-7 umask=config:{umask} edge=config:18 inv=config:23 "
        f"thresh=config:{thresh} {more}"
    )
    return Pmu(f"uncore_{name}", "uncore", formats, cpus=(0, 1))


def _free_running(name: str, events: str) -> Pmu:
    formats = "event=config:0-7 umask=config:8-15"
    return Pmu(f"uncore_{name}_free_running", "uncore", formats, events, (0, 1), general=1000)


_IMC_EVENTS = (
    "clockticks=event=0x00,umask=0x00 "
    + _scaled("cas_count_read", "event=0x04,umask=0x0f", MIB_SCALE, "MiB")
    + _scaled("cas_count_write", "event=0x04,umask=0x30", MIB_SCALE, "MiB")
)
_IMC_FREE_EVENTS = (
    "dclk=event=0xff,umask=0x10 "
    + _scaled("read", "event=0xff,umask=0x20", MIB_SCALE, "MiB")
    + _scaled("write", "event=0xff,umask=0x21", MIB_SCALE, "MiB")
)
_CHA = _intel_box("cha", "8-15,32-57", more="tid_en=config:19 filter_tid=config1:0-9")
_IIO = _intel_box("iio", thresh="24-35", more="ch_mask=config:36-47 fc_mask=config:48-50")
_PCU_BANDS = " ".join(f"filter_band{i}=config1:{8 * i}-{8 * i + 7}" for i in range(4))

INTEL = Model(
    "GenuineIntel",
    family=6,
    model=0x6A,
    stepping=6,
    sockets=[0, 1] * 4,
    halves=[0, 1] * 4,
    pmus=[
        _INTEL_CORE,
        *_boxes(12, _CHA),
        *_boxes(6, replace(_intel_box("imc"), events=_IMC_EVENTS, fixed=1)),
        *_boxes(2, _free_running("imc", _IMC_FREE_EVENTS)),
        *_boxes(4, _intel_box("m2m", "8-15,32-39")),
        *_boxes(3, _intel_box("m3upi")),
        *_boxes(3, _intel_box("upi", "8-15,32-55")),
        *_boxes(6, _IIO),
        *_boxes(6, _free_running("iio", "ioclk=event=0xff,umask=0x10")),
        _intel_box("pcu", more=f"occ_invert=config:30 occ_edge_det=config:31 {_PCU_BANDS}"),
        replace(_intel_box("ubox", thresh="24-28"), general=2, fixed=1),
        _power((0, 1), pkg=2, ram=3),
        _MSR,
    ],
)
"""Ice Lake-SP. Even CPUs are on one socket and odd ones on the other."""

_UMC = Pmu("amd_umc", "uncore", "event=config:0-7 rdwrmask=config:8-9")

AMD = Model(
    "AuthenticAMD",
    family=25,
    model=0x11,
    stepping=1,
    sockets=([0] * 4 + [1] * 4) * 2,
    halves=([0] * 4 + [1] * 4) * 2,
    pmus=[
        Pmu(
            "cpu",
            "core",
            "event=config:0-7,32-35 umask=config:8-15 edge=config:18 inv=config:23 "
            "cmask=config:24-31",
            "cpu-cycles=event=0x76 instructions=event=0xc0 branch-instructions=event=0xc2 "
            "branch-misses=event=0xc3 ref-cycles=event=0x120,umask=0x01",
            general=6,
        ),
        Pmu("amd_df", "uncore", "event=config:0-7,32-37 umask=config:8-15,24-27", "", (0, 4), 16),
        Pmu(
            "amd_l3",
            "uncore",
            "event=config:0-7 umask=config:8-15 coreid=config:42-44 enallslices=config:46 "
            "enallcores=config:47 sliceid=config:48-50 threadmask=config:56-57",
            cpus=(0, 2, 4, 6),
            general=6,
        ),
        # Unlike Intel's boxes, each of these is on one socket only.
        *(replace(_UMC, name=f"amd_umc_{i}", cpus=(i // 3 * 4,)) for i in range(6)),
        _power((0, 4), pkg=2),
        _MSR,
    ],
)
"""Zen 4, with two level-3 caches on each of two sockets. CPUs 8 to 15 are second threads."""

HYBRID = Model(
    "GenuineIntel",
    family=6,
    model=0x9A,
    stepping=3,
    sockets=[0] * 8,
    halves=[0] * 4 + [1] * 4,
    pmus=[
        replace(_INTEL_CORE, name="cpu_core", cpus=range(4)),
        Pmu(
            "cpu_atom",
            "core",
            _INTEL_FORMATS,
            f"{_INTEL_EVENTS} mem-loads=event=0xd0,umask=0x5,ldlat=3",
            range(4, 8),
            general=6,
            fixed=3,
        ),
        _power((0,), cores=1, pkg=2, gpu=4, psys=5),
        _MSR,
    ],
)
"""Alder Lake."""

ARM = Model(
    "ARM",
    family=0x41,
    model=0xD40,
    stepping=1,
    sockets=[0] * 2,
    halves=[0, 1],
    pmus=[
        Pmu(
            "armv8_pmuv3_0",
            "core",
            "event=config:0-15 long=config1:0 rdpmc=config1:1",
            "l1d_cache_refill=event=0x0003 l1d_cache=event=0x0004 inst_retired=event=0x0008 "
            "cpu_cycles=event=0x0011 stall_backend_mem=event=0x4005",
            range(2),
            general=6,
        )
    ],
)
"""Neoverse V1, in a virtual machine that is given only a few of its events."""
