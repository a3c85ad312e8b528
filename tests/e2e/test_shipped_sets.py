"""The sets in etc/sets, as the real hpcd reads them on each CPU that they name.

A raw code has its vendor's name in a comment, which libpfm4 encodes for comparison. Arm's codes
are compared in the guest, whose libpfm4 has their tables. test_topdown.py compares the codes of
@topdown, @vector and A64FX with perf's tables.
"""

import re
from collections import Counter
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

import pytest
from harness import AMD, INTEL, Machine, libpfm

TOP = Path(__file__).resolve().parents[2]

K_LEB = """
    BR_RET BR_MISP_RET BR_EXEC MISP_BR_ANY MISP_BR_UN MISP_BR_C CALL CALL_D_EXEC CALL_ID_EXEC
    MISP_CALL LOAD STORE L1_ICACHE_REF L1_ICACHE_HIT L1_ICACHE_MISS L1_ICACHE_STALL L1_DCACHE_REF
    L1_DCACHE_HIT L1_DCACHE_MISS L2_DATA_REF L2_DATA_HIT LLC MISS_LLC MEM_LOAD_RETIRED_LLC_MISS
    INST_FP ARITH_MULT ARITH_DIV MISS_ITLB MISS_DTLB STLB_HIT
"""
GENERIC = ("basic", "branch", "cache", "tlb", "energy")
XEON = (*GENERIC, "flops", "flops_dp", "flops_sp", "memory")
EPYC = (*GENERIC, "flops", "memory")
CORE_ONLY = (*GENERIC, "flops")


class Cpu(NamedTuple):
    id: str
    sets: tuple[str, ...]
    names: int
    """How many of K-LEB's it has."""
    pmus: str = ""
    """libpfm4's name for it, then that of an older CPU with the same codes."""
    codes: int = 0
    """How many raw codes it has in all."""
    known: int = 0
    """How many of them libpfm4 4.13 knows."""


CPUS = {
    "nehalem": Cpu("GenuineIntel-6-1A-5", GENERIC, 30, "nhm", 26, 26),
    "nehalem-ex": Cpu("GenuineIntel-6-2E-6", GENERIC, 30, "nhm_ex", 26, 26),
    "westmere": Cpu("GenuineIntel-6-2C-2", GENERIC, 29, "wsm_dp", 25, 25),
    "skylake": Cpu("GenuineIntel-6-55-4", XEON, 25, "skx", 41, 40),
    "cascade-lake": Cpu("GenuineIntel-6-55-7", XEON, 25, "clx", 41, 40),
    "ice-lake": Cpu("GenuineIntel-6-6A-6", XEON, 24, "icx", 40, 40),
    "sapphire-rapids": Cpu("GenuineIntel-6-8F-8", XEON, 22, "spr", 38, 38),
    "emerald-rapids": Cpu("GenuineIntel-6-CF-2", XEON, 22, "emr spr", 38, 38),
    "granite-rapids": Cpu("GenuineIntel-6-AD-1", XEON, 22, "gnr spr", 42, 38),
    "sierra-forest": Cpu("GenuineIntel-6-AF-3", XEON, 19, "srf", 29, 0),
    "clearwater-forest": Cpu("GenuineIntel-6-DD-1", XEON, 21, "", 31, 0),
    "rome": Cpu("AuthenticAMD-23-31-0", EPYC, 17, "amd64_fam17h_zen2", 30, 19),
    "milan": Cpu("AuthenticAMD-25-01-1", EPYC, 18, "amd64_fam19h_zen3", 31, 23),
    "genoa": Cpu("AuthenticAMD-25-11-1", EPYC, 18, "amd64_fam19h_zen4", 25, 23),
    "turin": Cpu("AuthenticAMD-26-02-1", XEON, 18, "amd64_fam1ah_zen5 amd64_fam19h_zen4", 29, 23),
    "zen6": Cpu("AuthenticAMD-26-50-0", CORE_ONLY, 15, "amd64_fam19h_zen4", 20, 20),
    "neoverse-n1": Cpu("ARM-41-D0C", GENERIC, 15),
    "neoverse-v1": Cpu("ARM-41-D40", CORE_ONLY, 15),
    "neoverse-v2": Cpu("ARM-41-D4F", EPYC, 15),
    "neoverse-v3": Cpu("ARM-41-D84", CORE_ONLY, 16),
    "a64fx": Cpu("ARM-46-001", XEON, 2),
    "other-intel": Cpu("GenuineIntel-6-4F-1", GENERIC, 4),
    "other-amd": Cpu("AuthenticAMD-23-01-2", GENERIC, 2),
    "other-arm": Cpu("ARM-41-D03", GENERIC, 2),
    "other": Cpu("HygonGenuine-24-01-1", GENERIC, 2),
}

# libpfm4's words for AMD's events and unit masks, where they are not perf's.
SYNONYMS = {
    "fp_ret_sse_avx_ops": "RETIRED_SSE_AVX_FLOPS",
    "ls_refills_from_sys": "DATA_CACHE_REFILLS_FROM_SYSTEM",
    "ls_mabresp_lcl_l2": "MABRESP_LCL_L2",
    "ls_dmnd_fills_from_sys": "DEMAND_DATA_CACHE_FILLS_FROM_SYSTEM",
    "ext_cache_local": "EXT_CACHE_LCL",
    "ext_cache_remote": "EXT_CACHE_RMT",
    "mem_io_local": "MEM_IO_LCL",
    "mem_io_remote": "MEM_IO_RMT",
    "local_l2": "LCL_L2",
    "near_cache": "NEAR_CACHE_NEAR_FAR",
    "far_cache": "FAR_CACHE_NEAR_FAR",
    "alternate_memories": "ALT_MEM_NEAR_FAR",
    "ls_l1_d_tlb_miss": "L1_DTLB_MISS",
    "bp_l1_tlb_miss_l2_tlb_miss": "L1_ITLB_MISS_L2_ITLB_MISS",
    "coalesced_4k": "COALESCED4K",
    "l2_cache_req_stat": "CORE_TO_L2_CACHEABLE_REQUEST_ACCESS_STATUS",
    "ls_rd_blk_cs": "LS_RD_BLK_C_S",
    "all_instruction_cache_accesses": "ALL_IC_ACCESS",
    "instruction_cache_hit": "IC_HIT",
    "instruction_cache_miss": "IC_MISS",
    "ex_div_busy": "DIV_CYCLES_BUSY_COUNT",
    "ex_ret_msprd_brnch_instr_dir_msmtch": "RETIRED_BRANCH_MISPREDICTED_DIRECTION_MISMATCH",
}

# What libpfm4 4.13 lacks, from tools/perf/pmu-events in Linux 7.2.
_SKYLAKE = {"FP_ARITH_INST_RETIRED.SCALAR": 0x03C7, "FP_ARITH_INST_RETIRED.VECTOR": 0xFCC7}
_SUBCHANNELS = {
    "UNC_M_CAS_COUNT_SCH0.RD": 0xCF05,
    "UNC_M_CAS_COUNT_SCH0.WR": 0xF005,
    "UNC_M_CAS_COUNT_SCH1.RD": 0xCF06,
    "UNC_M_CAS_COUNT_SCH1.WR": 0xF006,
}
_FOREST = _SUBCHANNELS | {
    "ARITH.DIV_ACTIVE": 0x10003CD,
    "DTLB_LOAD_MISSES.STLB_HIT": 0x2008,
    "DTLB_LOAD_MISSES.WALK_COMPLETED": 0x0E08,
    "DTLB_STORE_MISSES.WALK_COMPLETED": 0x0E49,
    "FP_FLOPS_RETIRED.FP32": 0x02C8,
    "FP_FLOPS_RETIRED.FP64": 0x01C8,
    "ICACHE.ACCESSES": 0x0380,
    "ICACHE.MISSES": 0x0280,
    "ITLB_MISSES.WALK_COMPLETED": 0x0E85,
    "MEM_LOAD_UOPS_L3_MISS_RETIRED.ALL": 0xFFD3,
    "MEM_LOAD_UOPS_RETIRED.L1_HIT": 0x01D1,
    "MEM_LOAD_UOPS_RETIRED.L1_MISS": 0x40D1,
    "MEM_LOAD_UOPS_RETIRED.L2_HIT": 0x02D1,
    "MEM_LOAD_UOPS_RETIRED.L2_MISS": 0x80D1,
    "MEM_UOPS_RETIRED.ALL": 0x83D0,
    "MEM_UOPS_RETIRED.ALL_LOADS": 0x81D0,
    "MEM_UOPS_RETIRED.ALL_STORES": 0x82D0,
}
_FABRIC = {
    f"dram_channel_data_controller_{n}": n // 4 << 32 | 0x3807 + n % 4 * 0x40 for n in range(8)
}
_UMC = {"umc_cas_cmd.rd": 0x10A, "umc_cas_cmd.wr": 0x20A}
FROM_PERF = {
    "skylake": _SKYLAKE,
    "cascade-lake": _SKYLAKE,
    "granite-rapids": _SUBCHANNELS,
    "sierra-forest": {
        **_FOREST,
        "BR_INST_RETIRED.NEAR_CALL": 0xF9C4,
        "BR_MISP_RETIRED.COND": 0x7EC5,
        "BR_MISP_RETIRED.INDIRECT_CALL": 0xFBC5,
    },
    "clearwater-forest": {
        **_FOREST,
        "BR_INST_RETIRED.NEAR_CALL": 0x30C4,
        "BR_MISP_RETIRED.COND_NTAKEN": 0x04C5,
        "BR_MISP_RETIRED.COND_TAKEN": 0x03C5,
        "FP_INST_RETIRED.ALL": 0x3FC7,
        "ICACHE.HIT": 0x0180,
        "L2_REQUEST.DEMAND_DATA_RD": 0xC124,
    },
    "rome": {**_FABRIC, "ex_ret_cond_misp": 0xD2, "ic_fw32": 0x80, "ic_fw32_miss": 0x81},
    "milan": _FABRIC,
    "genoa": _UMC,
    "turin": {
        **_UMC,
        "fp_ret_sse_avx_ops.scalar_single_flops": 0x4003,
        "fp_ret_sse_avx_ops.packed_single_flops": 0x6003,
        "fp_ret_sse_avx_ops.scalar_double_flops": 0x8003,
        "fp_ret_sse_avx_ops.packed_double_flops": 0xA003,
    },
}


class Line(NamedTuple):
    """An event of a shipped file."""

    cpus: list[str]
    key: str
    vendor_names: list[str]
    """One for each unit mask, or none if the event is not a raw code."""


def shipped_lines():
    for path in sorted(TOP.glob("etc/sets/*.sets")):
        if path.stem in ("topdown", "roofline"):
            continue
        default, *sections = re.split(r"^\[", path.read_text().replace("\\\n", ""), flags=re.M)
        for section in sections:
            cpus = re.findall(r"^cpus = (.*)", section + default + "\ncpus = *", re.M)[0]
            events = re.findall(r"^(?:# (\S+)\n)?event (\S+) = (\S+)(?: +# (\S+))?", section, re.M)
            for above, key, spelling, beside in events:
                event, dot, masks = (beside or above).partition(".")
                is_raw = re.fullmatch(r"r[0-9a-f]+|\w+/event=.*", spelling)
                names = [event + dot + mask for mask in masks.split("+")] if is_raw else []
                yield Line(cpus.replace(",", " ").split(), key, names)


def matches(cpu_id, patterns):
    return any(fnmatch(cpu_id, pattern) for pattern in patterns)


def start(rig, cpu_id, config=""):
    vendor, *numbers = cpu_id.split("-")
    if vendor == "ARM":
        machine = Machine(rig, AMD, config, start=False)
        (machine.folder / "cpuinfo").write_text(
            f"processor\t: 0\nCPU implementer\t: 0x{numbers[0]}\nCPU architecture: 8\n"
            f"CPU variant\t: 0x0\nCPU part\t: 0x{numbers[1].lower()}\nCPU revision\t: 0\n"
        )
        machine.daemon.start()
        return machine.daemon
    family, model, stepping = int(numbers[0]), int(numbers[1], 16), int(numbers[2], 16)
    like = INTEL if vendor == "GenuineIntel" else AMD
    like = replace(like, vendor=vendor, family=family, model=model, stepping=stepping)
    return Machine(rig, like, config).daemon


def explain(daemon, sets=(), names=()):
    return daemon.control.call("events.explain", events=[*(f"@{s}" for s in sets), *names])


def configs(reply):
    """By key, of the events that have an encoding. Every box has the same."""
    found = {}
    for event in reply["events"]:
        if event.get("encodings"):
            (found[event["name"]],) = {int(each["config"], 16) for each in event["encodings"]}
    return found


def libpfm_codes(cpu, names):
    spelt = {name: ":".join(SYNONYMS.get(word, word) for word in name.split(".")) for name in names}
    tables = (libpfm.encode(pmu, spelt.values()) for pmu in cpu.pmus.split())
    table = next(filter(None, tables), {})
    return {name: table[spelt[name]] for name in names if spelt[name] in table}


@pytest.mark.needs("x86")
@pytest.mark.parametrize("name", [name for name, cpu in CPUS.items() if cpu.codes])
def test_codes_agree_with_libpfm4_and_perf(rig, name):
    cpu = CPUS[name]
    lines = [line for line in shipped_lines() if line.vendor_names and matches(cpu.id, line.cpus)]
    assert len(lines) == len({line.key for line in lines}) == cpu.codes
    theirs = libpfm_codes(cpu, {each for line in lines for each in line.vendor_names})
    table = FROM_PERF.get(name, {}) | theirs

    daemon = start(rig, cpu.id)
    ours = configs(explain(daemon, cpu.sets)) | configs(explain(daemon, names=K_LEB.split()))
    for line in lines:
        expected = 0
        for each in line.vendor_names:
            expected |= table[each]
        assert hex(ours[line.key]) == hex(expected), line
    assert sum(set(line.vendor_names) <= set(theirs) for line in lines) >= cpu.known


@pytest.mark.parametrize("cpu", CPUS.values(), ids=CPUS)
def test_sets_combine_and_every_k_leb_name_resolves(rig, cpu):
    daemon = start(rig, cpu.id)
    reply = explain(daemon, XEON)
    assert reply["cpu"] == cpu.id
    absent = {event["name"][1:] for event in reply["events"] if event["name"].startswith("@")}
    assert absent == set(XEON) - set(cpu.sets)
    assert max(Counter(event["name"] for event in reply["events"]).values()) == 1

    reply = explain(daemon, names=K_LEB.split())
    assert [event["name"] for event in reply["events"]] == K_LEB.split()
    counted = configs(reply)
    assert len(counted) == cpu.names
    assert all(event["name"] in counted or event["unavailable"] for event in reply["events"])


@pytest.mark.parametrize(
    ("cpu", "meanings"),
    [
        ("other", {"BR_RET": "branches", "BR_MISP_RET": "branch-misses"}),
        ("other-arm", {"BR_RET": "branches", "MISP_BR_ANY": "branch-misses"}),
        ("other-intel", {"LLC": "cache-references", "MISS_LLC": "cache-misses"}),
    ],
)
def test_k_leb_names_that_are_generic_events(rig, cpu, meanings):
    daemon = start(rig, CPUS[cpu].id)
    ours, theirs = (
        [event["encodings"] for event in explain(daemon, names=names)["events"]]
        for names in (meanings, meanings.values())
    )
    assert ours == theirs


def test_every_section_is_for_one_of_the_cpus_above():
    lines = list(shipped_lines())
    assert len(lines) > 200
    for line in lines:
        assert any(matches(cpu.id, line.cpus) for cpu in CPUS.values()), line


@pytest.mark.parametrize(
    ("cpu_id", "like"),
    [
        ("GenuineIntel-6-1F-5", "nehalem"),
        ("GenuineIntel-6-25-5", "westmere"),
        ("GenuineIntel-6-2D-7", "other-intel"),
        ("GenuineIntel-6-55-B", "skylake"),
        ("GenuineIntel-6-6C-1", "ice-lake"),
        ("GenuineIntel-6-AE-1", "granite-rapids"),
        ("GenuineIntel-6-9A-3", "other-intel"),
        ("AuthenticAMD-23-2F-0", "other-amd"),
        ("AuthenticAMD-23-50-0", "other-amd"),
        ("AuthenticAMD-23-71-0", "rome"),
        ("AuthenticAMD-23-90-0", "rome"),
        ("AuthenticAMD-25-0F-0", "milan"),
        ("AuthenticAMD-25-10-0", "genoa"),
        ("AuthenticAMD-25-21-0", "milan"),
        ("AuthenticAMD-25-5F-0", "milan"),
        ("AuthenticAMD-25-61-2", "genoa"),
        ("AuthenticAMD-25-A0-2", "genoa"),
        ("AuthenticAMD-26-11-0", "turin"),
        ("AuthenticAMD-26-44-0", "turin"),
        ("AuthenticAMD-26-80-0", "zen6"),
        ("ARM-41-D49", "neoverse-v2"),
        ("ARM-41-D83", "neoverse-v3"),
        ("ARM-41-D8E", "neoverse-v3"),
    ],
)
def test_a_model_has_the_core_events_of_its_generation(rig, cpu_id, like):
    def core_events(daemon):
        sets = explain(daemon, set(XEON) - {"memory"})
        return configs(sets) | configs(explain(daemon, names=K_LEB.split()))

    assert core_events(start(rig, cpu_id)) == core_events(start(rig, CPUS[like].id))


def evaluate(reply, values):
    """The metrics over two seconds. `values` is by key, or for raw events by code."""
    known = {"seconds": 2}
    for key, code in configs(reply).items():
        known[key] = values.get(key, values.get(code))
    metrics = {}
    for formula in reply["formulas"]:
        text = re.sub(r"\b[A-Za-z_][\w.-]*", lambda m: str(known[m[0]]), formula["formula"])
        known[formula["name"]] = metrics[formula["name"]] = eval(text, {})
    return metrics


MIB = 2**20
RATIOS = {"l1d_miss_ratio": 0.2, "l2_miss_ratio": 0.25, "llc_miss_ratio": 0.1}
WALKS = {"dtlb_walks_pki": 3, "itlb_walks_pki": 0.5}
BRANCHES = {"branch_miss_ratio": 0.04, "branch_misses_pki": 8}
INSTRUCTIONS = {"instructions": 10_000}
SVE = {0x80C1: 600, 0x80C0: 20}


def traffic(read, write):
    return {"memory_read": read, "memory_write": write, "memory_bandwidth": read + write}


# The values for flops are powers of 100, so that each weight has its own digits in the answer.
KNOWN_ANSWERS = [
    (
        "other basic",
        {"cycles": 5000, "task-clock": 2000, **INSTRUCTIONS},
        {"ipc": 2, "ghz": 2.5},
    ),
    ("other branch", {"branches": 2000, "branch-misses": 80, **INSTRUCTIONS}, BRANCHES),
    ("neoverse-n1 branch", {0x21: 2000, 0x22: 80, **INSTRUCTIONS}, BRANCHES),
    (
        "other cache",
        {"L1-dcache-loads": 50, "L1-dcache-load-misses": 10, "LLC-loads": 20, "LLC-load-misses": 2},
        {"l1d_miss_ratio": 0.2, "llc_miss_ratio": 0.1},
    ),
    ("ice-lake cache", {0x81D0: 1000, 0x08D1: 200, 0x10D1: 50, 0x20D1: 5}, RATIOS),
    ("sierra-forest cache", {0x81D0: 1000, 0x40D1: 200, 0x80D1: 50, 0xFFD3: 5}, RATIOS),
    ("rome cache", {0x0729: 1000, 0x5B43: 200, 0x5A43: 50, 0x5843: 5}, RATIOS),
    ("milan cache", {0x0729: 1000, 0x5F43: 200, 0x5E43: 50, 0x5C43: 5}, RATIOS),
    ("genoa cache", {0x0729: 1000, 0xDF43: 200, 0xDE43: 50, 0xDC43: 5}, RATIOS),
    ("neoverse-n1 cache", {4: 1000, 3: 200, 0x16: 400, 0x17: 100, 0x36: 70, 0x37: 7}, RATIOS),
    (
        "other tlb",
        {"dTLB-load-misses": 30, "iTLB-load-misses": 5, **INSTRUCTIONS},
        {"dtlb_misses_pki": 3, "itlb_misses_pki": 0.5},
    ),
    ("skylake tlb", {0x0E08: 20, 0x0E49: 10, 0x0E85: 5, **INSTRUCTIONS}, WALKS),
    ("sapphire-rapids tlb", {0x0E12: 20, 0x0E13: 10, 0x0E11: 5, **INSTRUCTIONS}, WALKS),
    ("rome tlb", {0xF045: 30, 0x0785: 5, **INSTRUCTIONS}, WALKS),
    ("turin tlb", {0xF045: 30, 0x0F85: 5, **INSTRUCTIONS}, WALKS),
    ("neoverse-v2 tlb", {0x34: 30, 0x35: 5, **INSTRUCTIONS}, WALKS),
    (
        "skylake flops",
        {0x03C7: 2, 0x04C7: 2e2, 0x18C7: 2e4, 0x60C7: 2e6, 0x80C7: 2e8},
        {"flops": 16_08_04_02_01},
    ),
    (
        "ice-lake flops_dp",
        {0x01C7: 2, 0x04C7: 2e2, 0x10C7: 2e4, 0x40C7: 2e6},
        {"flops_dp": 8_04_02_01},
    ),
    (
        "granite-rapids flops_sp",
        {0x02C7: 2, 0x08C7: 2e2, 0x20C7: 2e4, 0x80C7: 2e6},
        {"flops_sp": 16_08_04_01},
    ),
    ("sierra-forest flops", {0x03C8: 14}, {"flops": 7}),
    ("sierra-forest flops_dp", {0x01C8: 14}, {"flops_dp": 7}),
    ("sierra-forest flops_sp", {0x02C8: 14}, {"flops_sp": 7}),
    ("milan flops", {0x0F03: 14}, {"flops": 7}),
    ("genoa flops", {0x1F03: 14}, {"flops": 7}),
    ("turin flops_dp", {0x8F03: 4, 0xAF03: 10}, {"flops_dp": 7}),
    ("turin flops_sp", {0x4F03: 4, 0x6F03: 10}, {"flops_sp": 7}),
    ("a64fx flops_dp", {0x80C7: 600, 0x80C6: 20}, {"flops_dp": 340}),
    ("a64fx flops_sp", {0x80C5: 600, 0x80C4: 20}, {"flops_sp": 340}),
    ("a64fx branch", {0x12: 2000, 0x10: 80, **INSTRUCTIONS}, BRANCHES),
    ("a64fx tlb", {0x2D: 30, 0x2E: 5, **INSTRUCTIONS}, WALKS),
    ("neoverse-v2 flops", SVE, {"flops": 310}),
    ("neoverse-v1 flops", SVE, {"flops": 320}),
    ("ice-lake memory", {0x0F04: 6, 0x3004: 2}, traffic(3 * MIB, MIB)),
    ("granite-rapids memory", {0xCF05: 8, 0xCF06: 12, 0xF005: 1, 0xF006: 3}, traffic(640, 128)),
    (
        "milan memory",
        {code: 2**n for n, code in enumerate(_FABRIC.values())},
        {"memory_bandwidth": 255 * 32},
    ),
    ("genoa memory", {0x10A: 20, 0x20A: 4}, traffic(640, 128)),
    ("ice-lake energy", {2: 500, 3: 60}, {"pkg_power": 250, "ram_power": 30}),
    ("genoa energy", {2: 500}, {"pkg_power": 250}),
]


@pytest.mark.parametrize(
    ("which", "values", "expected"), KNOWN_ANSWERS, ids=[row[0] for row in KNOWN_ANSWERS]
)
def test_formulas_give_known_answers(rig, which, values, expected):
    cpu, name = which.split()
    assert evaluate(explain(start(rig, CPUS[cpu].id), [name]), values) == expected


def test_a_watch_computes_the_metrics_from_its_own_counts(rig):
    daemon = start(rig, CPUS["ice-lake"].id, "counter_budget = 100%\n")
    watch = daemon.watch(system=True, events="@flops,@memory,@energy", interval_ns=0)
    rig.run(rig.binaries.workload, "loop=1000")
    summary = watch.stop().summary
    totals, seconds = summary["totals"], summary["elapsed_ns"] / 1e9
    assert all(totals.values())
    operations = sum(n * totals[f"fp_x{n}"] for n in (1, 2, 4, 8, 16))
    assert summary["metrics"] == pytest.approx(
        {
            "flops": operations / seconds,
            **traffic(64 * totals["dram_reads"] / seconds, 64 * totals["dram_writes"] / seconds),
            "pkg_power": totals["pkg_energy"] / 2**32 / seconds,
            "ram_power": totals["ram_energy"] / 2**32 / seconds,
        }
    )


def test_the_manual_s_example_is_a_valid_file(rig):
    page = (TOP / "docs/reference/sets.md").read_text()
    (example,) = re.findall(r"```ini\n(.*?)```", page, re.DOTALL)
    (rig.folder / "site.sets").write_text(example)
    daemon = start(rig, CPUS["ice-lake"].id, f"sets_dir = {rig.folder}\n")
    values = {0x82D0: 400, 0x42D0: 100, **INSTRUCTIONS}
    expected = {"store_rate": 200, "split_ratio": 0.25, "stores_pki": 40}
    assert evaluate(explain(daemon, ["stores"]), values) == expected
    assert configs(explain(daemon, names=["LOCKED_LOADS"])) == {"LOCKED_LOADS": 0x21D0}
