"""Machines as their kernels would show them in sysfs, but with few CPUs and boxes.

Formats, aliases, scales and numbers of counters are those of the drivers in Linux 6.12's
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
    caps: str = ""


@dataclass(frozen=True)
class Model:
    vendor: str
    family: int
    model: int
    stepping: int
    """On Arm, those three are the implementer, the part, and 16 x variant + revision."""
    sockets: Sequence[int]
    """Each CPU's socket."""
    halves: Sequence[int]
    """Which of two host CPUs each CPU lies on."""
    pmus: Sequence[Pmu]
    threads: int = 1
    """Of each core. With 2, the upper half of the CPUs are the second ones."""

    @property
    def cpus(self) -> range:
        return range(len(self.sockets))

    @property
    def cpuid(self) -> str:
        """As perf writes it."""
        if self.vendor != "ARM":
            return f"{self.vendor}-{self.family}-{self.model:X}-{self.stepping:X}"
        variant, revision = divmod(self.stepping, 16)
        return f"0x00000000{self.family:02x}{variant:x}f{self.model:03x}{revision:x}"

    def siblings(self, cpu: int) -> range:
        cores = len(self.cpus) // self.threads
        return self.cpus[cpu % cores :: cores]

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


def _aliases(**codes: int) -> str:
    return "".join(f"{name}=event={code:#04x} " for name, code in codes.items())


def _umasks(code: int, umasks: dict[str, int]) -> str:
    return "".join(f"{name}=event={code:#04x},umask={mask:#x} " for name, mask in umasks.items())


def _msr(**more: int) -> Pmu:
    return Pmu("msr", "other", "event=config:0-63", _aliases(tsc=0, aperf=1, mperf=2, **more))


def _cstate(part: str, cpus: Sequence[int], **states: int) -> Pmu:
    events = _aliases(**{f"{state}-residency": code for state, code in states.items()})
    return Pmu(f"cstate_{part}", "uncore", "event=config:0-63", events, cpus, general=1000)


_INTEL_MSR = _msr(pperf=3, smi=4)
_INTEL_FORMATS = (
    "event=config:0-7 umask=config:8-15 edge=config:18 pc=config:19 inv=config:23 "
    "cmask=config:24-31 offcore_rsp=config1:0-63 ldlat=config1:0-15"
)
_XEON_FORMATS = f"{_INTEL_FORMATS} frontend=config1:0-23 in_tx=config:32 in_tx_cp=config:33"
_INTEL_EVENTS = (
    "cpu-cycles=event=0x3c instructions=event=0xc0 ref-cycles=event=0x00,umask=0x03 "
    "branch-instructions=event=0xc4 branch-misses=event=0xc5 bus-cycles=event=0x3c,umask=0x01 "
    "cache-references=event=0x2e,umask=0x4f cache-misses=event=0x2e,umask=0x41"
)
_XEON_EVENTS = (
    f"{_INTEL_EVENTS} mem-loads=event=0xcd,umask=0x1,ldlat=3 "
    "cycles-t=event=0x3c,in_tx=1 cycles-ct=event=0x3c,in_tx=1,in_tx_cp=1 "
    + _umasks(0xC9, {"tx-start": 1, "tx-commit": 2, "tx-abort": 4})
    + _umasks(0x54, {"tx-conflict": 1})
)
_ELISION = _umasks(0xC8, {"el-start": 1, "el-commit": 2, "el-abort": 4})
_ELISION += _umasks(0x54, {"el-conflict": 1})
_TOPDOWN = ("retiring", "bad-spec", "fe-bound", "be-bound")
_TOPDOWN_2 = (*_TOPDOWN, "heavy-ops", "br-mispredict", "fetch-lat", "mem-bound")


def _slots(parts: Sequence[str]) -> str:
    return _umasks(0, {"slots": 4} | {f"topdown-{part}": 0x80 + i for i, part in enumerate(parts)})


_SKYLAKE_CORE = Pmu(
    "cpu",
    "core",
    f"{_XEON_FORMATS} any=config:21",
    _XEON_EVENTS
    + _ELISION
    + _umasks(0x54, {"tx-capacity": 2, "el-capacity": 2})
    + "mem-stores=event=0xd0,umask=0x82 topdown-slots-issued=event=0xe,umask=0x1 "
    "topdown-slots-retired=event=0xc2,umask=0x2 topdown-fetch-bubbles=event=0x9c,umask=0x1 "
    "topdown-total-slots=event=0x3c,umask=0x0,any=1 topdown-total-slots.scale=2 "
    "topdown-recovery-bubbles=event=0xd,umask=0x1,cmask=1,any=1 topdown-recovery-bubbles.scale=2",
    general=4,
    fixed=3,
)
_ICE_LAKE_CORE = Pmu(
    "cpu",
    "core",
    _XEON_FORMATS,
    _XEON_EVENTS
    + _ELISION
    + _umasks(0x54, {"tx-capacity-read": 0x80, "tx-capacity-write": 2})
    + _umasks(0x54, {"el-capacity-read": 0x80, "el-capacity-write": 2})
    + _slots(_TOPDOWN)
    + "mem-stores=event=0xd0,umask=0x82",
    general=8,
    fixed=3,
)
_GOLDEN_COVE = replace(
    _ICE_LAKE_CORE,
    events=_XEON_EVENTS
    + _umasks(0x54, {"tx-capacity-read": 0x80, "tx-capacity-write": 2})
    + _slots(_TOPDOWN_2)
    + "mem-stores=event=0xcd,umask=0x2 mem-loads-aux=event=0x03,umask=0x82",
)


def _intel_box(name: str, umask: str = "8-15", thresh: str = "24-31", more: str = "") -> Pmu:
    formats = (
        f"event=config:0-7 umask=config:{umask} edge=config:18 inv=config:23 "
        f"thresh=config:{thresh} {more}"
    )
    return Pmu(f"uncore_{name}", "uncore", formats, cpus=(0, 1))


def _pairs(names: str, umask: str = "8-15", general: int = 4) -> list[Pmu]:
    """Two boxes of each kind."""
    kinds = (replace(_intel_box(name, umask), general=general) for name in names.split())
    return [box for kind in kinds for box in _boxes(2, kind)]


def _free_running(name: str, events: str) -> Pmu:
    formats = "event=config:0-7 umask=config:8-15"
    return Pmu(f"uncore_{name}_free_running", "uncore", formats, events, (0, 1), general=1000)


def _bytes(code: int, umasks: dict[str, int], scale: str = MIB_SCALE) -> str:
    return "".join(
        _scaled(name, f"event={code:#04x},umask={mask:#04x}", scale, "MiB")
        for name, mask in umasks.items()
    )


def _imc(clock: int, events: str, umask: str = "8-15") -> Pmu:
    events += f"clockticks=event={clock:#04x},umask=0x00"
    return replace(_intel_box("imc", umask), events=events, fixed=1)


def _free_iio(ports: Sequence[str], scale: str) -> Pmu:
    bandwidth = _bytes(0xFF, {f"bw_{port}": 0x20 + i for i, port in enumerate(ports)}, scale)
    return _free_running("iio", f"{bandwidth} ioclk=event=0xff,umask=0x10")


_WIDE = "8-15,32-55"
_FREE_IIO = _free_iio([f"in_port{i}" for i in range(8)], "3.0517578125e-5")
_IIO = _intel_box("iio", thresh="24-35", more="ch_mask=config:36-47 fc_mask=config:48-50")
_PCU_BANDS = " ".join(f"filter_band{i}=config1:{8 * i}-{8 * i + 7}" for i in range(4))
_PCU = _intel_box("pcu", more=f"occ_invert=config:30 occ_edge_det=config:31 {_PCU_BANDS}")
_UBOX = replace(_intel_box("ubox", thresh="24-28"), general=2, fixed=1)
_CSTATES = [_cstate("core", range(8), c1=0, c6=2), _cstate("pkg", (0, 1), c2=0, c6=2)]
_DCLK = "dclk=event=0xff,umask=0x10 "

INTEL = Model(
    "GenuineIntel",
    family=6,
    model=0x6A,
    stepping=6,
    sockets=[0, 1] * 4,
    halves=[0, 1] * 4,
    pmus=[
        _ICE_LAKE_CORE,
        *_boxes(
            12, _intel_box("cha", "8-15,32-57", more="tid_en=config:19 filter_tid=config1:0-9")
        ),
        *_boxes(6, _imc(0, _bytes(4, {"cas_count_read": 0x0F, "cas_count_write": 0x30}))),
        *_boxes(2, _free_running("imc", _DCLK + _bytes(0xFF, {"read": 0x20, "write": 0x21}))),
        *_boxes(4, _intel_box("m2m", "8-15,32-39")),
        *_boxes(3, _intel_box("m3upi")),
        *_boxes(3, _intel_box("upi", _WIDE)),
        *_boxes(6, _IIO),
        *_boxes(6, _FREE_IIO),
        _PCU,
        _UBOX,
        _power((0, 1), pkg=2, ram=3),
        _INTEL_MSR,
        *_pairs("irp", general=2),
        *_pairs("m2pcie"),
        *_CSTATES,
    ],
)
"""Ice Lake-SP. Even CPUs are on one socket and odd ones on the other."""

_SKYLAKE_FILTERS = (
    "tid_en=config:19 filter_tid=config1:0-8 filter_state=config1:17-26 filter_rem=config1:32 "
    "filter_loc=config1:33 filter_all_op=config1:35 filter_nm=config1:36 filter_not_nm=config1:37 "
    "filter_opc0=config1:41-50 filter_opc1=config1:51-60 filter_nc=config1:62 "
    "filter_isoc=config1:63"
)
_SKYLAKE_IIO = _intel_box("iio", thresh="24-35", more="ch_mask=config:36-43 fc_mask=config:44-46")
_SKYLAKE_PORTS = [f"{way}_port{i}" for way in ("in", "out") for i in range(4)]

SKYLAKE = replace(
    INTEL,
    model=0x55,
    stepping=4,
    threads=2,
    pmus=[
        _SKYLAKE_CORE,
        *_boxes(2, _intel_box("cha", more=_SKYLAKE_FILTERS)),
        *_boxes(6, _imc(0, _bytes(4, {"cas_count_read": 0x03, "cas_count_write": 0x0C}))),
        *_boxes(2, _SKYLAKE_IIO),
        *_boxes(2, _free_iio(_SKYLAKE_PORTS, "3.814697266e-6")),
        *_pairs("irp", general=2),
        *_pairs("m2m m2pcie"),
        *_pairs("m3upi", general=3),
        *_pairs("upi", "8-15,32-43,45-55"),
        _PCU,
        _UBOX,
        _power((0, 1), pkg=2, ram=3),
        _INTEL_MSR,
        _cstate("core", range(4), c3=1, c6=2, c7=3),
        _cstate("pkg", (0, 1), c2=0, c3=1, c6=2, c7=3),
    ],
)
"""Skylake-SP, with two threads a core."""

_RAPIDS = [
    _GOLDEN_COVE,
    *_boxes(2, _intel_box("cha", "8-15,32-63", more="tid_en=config:16 filter_tid=config1:0-9")),
    *_boxes(2, _IIO),
    *_boxes(2, _FREE_IIO),
    *_pairs("irp", _WIDE, general=2),
    *_pairs("upi cxldp", _WIDE),
    *_pairs("cxlcm", _WIDE, general=8),
    _INTEL_MSR,
    *_CSTATES,
]
_QUEUES = _umasks(0xFF, {"rpq_cycles": 0x20, "wpq_cycles": 0x21})

SAPPHIRE_RAPIDS = replace(
    INTEL,
    model=0x8F,
    stepping=8,
    pmus=[
        *_RAPIDS,
        *_boxes(4, _imc(1, _bytes(5, {"cas_count_read": 0xCF, "cas_count_write": 0xF0}), _WIDE)),
        *_boxes(2, _free_running("imc", _DCLK + _QUEUES)),
        *_pairs("m2m m2pcie m3upi mdf", _WIDE),
        _intel_box("pcu"),
        _power((0, 1), pkg=2, ram=3, psys=5),
    ],
)
"""Its kernel has no name for the UBOX, so no PMU takes the tables' events for that."""

_SUBCHANNELS = "".join(
    _bytes(5 + i, {f"cas_count_read_sch{i}": 0xCF, f"cas_count_write_sch{i}": 0xF0}) for i in (0, 1)
)

GRANITE_RAPIDS = replace(
    INTEL,
    model=0xAD,
    stepping=1,
    pmus=[
        *_RAPIDS,
        *_boxes(4, _imc(1, _SUBCHANNELS, _WIDE)),
        *_pairs("b2cmi b2cxl b2upi pciex8 pciex16", _WIDE),
        *_pairs("b2hot mdf_sbo pcu ubox"),
        # Linux 6.12 lacks this one, which later versions have.
        _power((0, 1), pkg=2, ram=3),
    ],
)

_ZEN_EVENTS = (
    "cpu-cycles=event=0x76 instructions=event=0xc0 branch-instructions=event=0xc2 "
    "branch-misses=event=0xc3 cache-references=event=0x60,umask=0xff "
    "cache-misses=event=0x64,umask=0x09 stalled-cycles-frontend=event=0xa9"
)
_ZEN_CORE = Pmu(
    "cpu",
    "core",
    "event=config:0-7,32-35 umask=config:8-15 edge=config:18 inv=config:23 cmask=config:24-31",
    _ZEN_EVENTS,
    general=6,
)
_L3 = Pmu(
    "amd_l3",
    "uncore",
    "event=config:0-7 umask=config:8-15 coreid=config:42-44 enallslices=config:46 "
    "enallcores=config:47 sliceid=config:48-50 threadmask=config:56-57",
    cpus=(0, 2, 4, 6),
    general=6,
)
_UMC = Pmu("amd_umc", "uncore", "event=config:0-7 rdwrmask=config:8-9")
_ZEN_REST = [_power((0, 4), pkg=2), _msr(irperf=6)]

AMD = Model(
    "AuthenticAMD",
    family=25,
    model=0x11,
    stepping=1,
    sockets=([0] * 4 + [1] * 4) * 2,
    halves=([0] * 4 + [1] * 4) * 2,
    threads=2,
    pmus=[
        replace(_ZEN_CORE, events=f"{_ZEN_EVENTS} ref-cycles=event=0x120,umask=0x01"),
        Pmu("amd_df", "uncore", "event=config:0-7,32-37 umask=config:8-15,24-27", "", (0, 4), 16),
        _L3,
        # Unlike Intel's boxes, each of these is on one socket only.
        *(replace(_UMC, name=f"amd_umc_{i}", cpus=(i // 3 * 4,)) for i in range(6)),
        *_ZEN_REST,
    ],
)
"""Zen 4, with two level-3 caches on each of two sockets. CPUs 8 to 15 are second threads."""

_OLD_DF = Pmu("amd_df", "uncore", "event=config:0-7,32-35,59-60 umask=config:8-15", cpus=(0, 4))
_ZEN2_L3 = replace(
    _L3, formats="event=config:0-7 umask=config:8-15 slicemask=config:48-51 threadmask=config:56-63"
)

ZEN2 = replace(
    AMD, family=23, model=0x31, stepping=0, pmus=[_ZEN_CORE, _OLD_DF, _ZEN2_L3, *_ZEN_REST]
)
ZEN3 = replace(AMD, model=0x01, pmus=[_ZEN_CORE, _OLD_DF, _L3, *_ZEN_REST])
ZEN5 = replace(AMD, family=26, model=0x02)

HYBRID = Model(
    "GenuineIntel",
    family=6,
    model=0x9A,
    stepping=3,
    sockets=[0] * 8,
    halves=[0] * 4 + [1] * 4,
    pmus=[
        Pmu(
            "cpu_core",
            "core",
            f"{_INTEL_FORMATS} frontend=config1:0-23",
            f"{_INTEL_EVENTS} mem-loads=event=0xcd,umask=0x1,ldlat=3 {_slots(_TOPDOWN_2)}",
            range(4),
            general=8,
            fixed=3,
        ),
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
        _INTEL_MSR,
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

_ARM_EVENTS = """
    l1i_cache_refill=1 l1i_tlb_refill=2 l1d_cache_refill=3 l1d_cache=4 l1d_tlb_refill=5
    inst_retired=8 exc_taken=9 exc_return=a cid_write_retired=b br_mis_pred=10 cpu_cycles=11
    br_pred=12 l1i_cache=14 l1d_cache_wb=15 l2d_cache=16 l2d_cache_refill=17 l2d_cache_wb=18
    inst_spec=1b stall_frontend=23 stall_backend=24 l2d_tlb_refill=2d l2d_tlb=2f
"""
_V2_EVENTS = """
    mem_access=13 bus_access=19 memory_error=1a ttbr_write_retired=1c bus_cycles=1d
    l2d_cache_allocate=20 br_retired=21 br_mis_pred_retired=22 l1d_tlb=25 l1i_tlb=26
    l3d_cache_allocate=29 l3d_cache_refill=2a l3d_cache=2b remote_access=31 dtlb_walk=34
    itlb_walk=35 ll_cache_rd=36 ll_cache_miss_rd=37 l1d_cache_lmiss_rd=39 op_retired=3a op_spec=3b
    stall=3c stall_slot_backend=3d stall_slot_frontend=3e stall_slot=3f sample_pop=4000
    sample_feed=4001 sample_filtrate=4002 sample_collision=4003 cnt_cycles=4004
    stall_backend_mem=4005 l1i_cache_lmiss=4006 l2d_cache_lmiss_rd=4009 l3d_cache_lmiss_rd=400b
    ldst_align_lat=4020 ld_align_lat=4021 st_align_lat=4022 mem_access_checked=4024
    mem_access_checked_rd=4025 mem_access_checked_wr=4026
"""
# Of over 200.
_SCF_EVENTS = """
    bus_cycles=1d scf_cache_allocate=f0 scf_cache_refill=f1 scf_cache=f2 scf_cache_wb=f3
    gmem_rd_data=16d gmem_wr_total_bytes=1a0 remote_socket_wr_total_bytes=1a1
    remote_socket_rd_data=1a2 cmem_rd_data=1a5 cmem_rd_access=1a6 cmem_rd_outstanding=1a7
    cmem_wr_access=1ca cmem_wr_total_bytes=1db cycles=100000000
"""


def _hex_aliases(words: str) -> str:
    return words.replace("=", "=event=0x")


def _arm_core(events: str, n_cpus: int, general: int, slots: int) -> Pmu:
    aliases = _hex_aliases(_ARM_EVENTS + events)
    caps = f"slots={slots:#010x}"
    return replace(ARM.pmus[0], events=aliases, cpus=range(n_cpus), general=general, caps=caps)


_SCF = Pmu("nvidia_scf_pmu", "uncore", "event=config:0-32", _hex_aliases(_SCF_EVENTS), general=6)

GRACE = replace(
    ARM,
    model=0xD4F,
    stepping=0,
    sockets=[0, 0, 1, 1],
    halves=[0, 0, 1, 1],
    pmus=[
        _arm_core(_V2_EVENTS, n_cpus=4, general=6, slots=8),
        *(replace(_SCF, name=f"nvidia_scf_pmu_{i}", cpus=(2 * i,)) for i in range(2)),
    ],
)
"""Two sockets of Neoverse V2, each with a PMU for its fabric."""

A64FX = replace(
    ARM,
    family=0x46,
    model=0x001,
    stepping=0x10,
    pmus=[_arm_core("l2i_tlb_refill=2e l2i_tlb=30", n_cpus=2, general=8, slots=0)],
)

SERVERS = {
    "skylake": SKYLAKE,
    "ice-lake": INTEL,
    "sapphire-rapids": SAPPHIRE_RAPIDS,
    "granite-rapids": GRANITE_RAPIDS,
    "zen2": ZEN2,
    "zen3": ZEN3,
    "zen4": AMD,
    "zen5": ZEN5,
    "grace": GRACE,
    "a64fx": A64FX,
}
