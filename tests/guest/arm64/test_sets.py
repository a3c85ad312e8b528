"""The shipped sets for Neoverse, against this libpfm4's Arm tables and on the kernel's driver."""

import re
from pathlib import Path

import pytest
from harness import check_stream, libpfm, parse_lines

pytestmark = pytest.mark.needs("arm64-guest")

RAW_TYPE = 4
SETS = ["@basic", "@branch", "@cache", "@tlb", "@flops"]
# Arm's name for what each key is to count.
IN_SETS = {
    "branches_retired": "BR_RETIRED",
    "branches_mispredicted": "BR_MIS_PRED_RETIRED",
    "l1d_accesses": "L1D_CACHE",
    "l1d_misses": "L1D_CACHE_REFILL",
    "l2_accesses": "L2D_CACHE",
    "l2_misses": "L2D_CACHE_REFILL",
    "llc_accesses": "LL_CACHE_RD",
    "llc_misses": "LL_CACHE_MISS_RD",
    "dtlb_walks": "DTLB_WALK",
    "itlb_walks": "ITLB_WALK",
    "fp_fixed_ops": "FP_FIXED_OPS_SPEC",
    "fp_scalable_ops": "FP_SCALE_OPS_SPEC",
}
K_LEB = {
    "BR_RET": "BR_RETIRED",
    "BR_MISP_RET": "BR_MIS_PRED_RETIRED",
    "BR_EXEC": "BR_PRED",
    "LOAD": "LD_SPEC",
    "STORE": "ST_SPEC",
    "L1_ICACHE_REF": "L1I_CACHE",
    "L1_ICACHE_MISS": "L1I_CACHE_REFILL",
    "L1_ICACHE_STALL": "STALL_FRONTEND_L1I",
    "L1_DCACHE_REF": "L1D_CACHE",
    "L1_DCACHE_MISS": "L1D_CACHE_REFILL",
    "L2_DATA_REF": "L2D_CACHE",
    "LLC": "LL_CACHE_RD",
    "MISS_LLC": "LL_CACHE_MISS_RD",
    "MISS_ITLB": "ITLB_WALK",
    "MISS_DTLB": "DTLB_WALK",
}
# What libpfm4 4.13 lacks, from tools/perf/pmu-events in Linux 7.2.
FROM_PERF = {"STALL_FRONTEND_L1I": 0x8159}


# It has no table for N3 or V3 either, but all these codes are the architecture's.
@pytest.mark.parametrize(
    ("part", "pmu", "codes"),
    [
        ("D0C", "arm_n1", 24),
        ("D40", "arm_v1", 26),
        ("D49", "arm_n2", 26),
        ("D4F", "arm_v2", 26),
        ("D84", "arm_v2", 27),
        ("D8E", "arm_n2", 27),
    ],
)
def test_codes_agree_with_libpfm4(rig, part, pmu, codes):
    cpuinfo = rig.folder / "cpuinfo"
    real = Path("/proc/cpuinfo").read_text()
    cpuinfo.write_text(re.sub(r"(CPU part\s*: 0x)\w+", rf"\g<1>{part.lower()}", real))
    script = 'mount --bind "$0" /proc/cpuinfo && exec "$@"'
    daemon = rig.daemon(wrapper=["unshare", "--mount", "sh", "-c", script, cpuinfo])

    ours = {}
    for events in (SETS, list(K_LEB)):
        reply = daemon.control.call("events.explain", events=events)
        assert reply["cpu"] == f"ARM-41-{part}"
        for event in reply["events"]:
            for encoding in event.get("encodings", ()):
                if encoding["type"] >= RAW_TYPE:
                    ours[event["name"]] = int(encoding["config"], 16)

    names = IN_SETS | K_LEB
    # Some of its tables say L2D_CACHE_ACCESS for L2D_CACHE.
    found = libpfm.encode(pmu, [name + end for name in names.values() for end in ("", "_ACCESS")])
    theirs = FROM_PERF | {name.removesuffix("_ACCESS"): code for name, code in found.items()}
    assert ours == {key: theirs[names[key]] for key in ours}
    assert len(ours) == codes


@pytest.mark.needs("exact-guest")
def test_basic_gives_the_emulated_cpu_s_speed(rig, daemon):
    # It runs one instruction in each cycle, and one cycle in each nanosecond.
    command = [rig.binaries.workload, "loop=100000000"]
    ctl = daemon.ctl("run", "-f", "json", "-e", "@basic", "--", *command)
    metrics = check_stream(parse_lines(ctl.err)).summary["metrics"]
    assert metrics == pytest.approx({"ipc": 1, "ghz": 1}, rel=0.01)


def test_events_that_the_emulated_cpu_lacks_are_null(rig, daemon):
    command = [rig.binaries.workload, "loop=1000"]
    ctl = daemon.ctl("run", "-f", "json", "-e", "@cache,r4005,r8", "--", *command)
    stream = check_stream(parse_lines(ctl.err))
    assert [name for name, total in stream.totals.items() if total is not None] == ["r8"]
    assert stream.events["l1d_misses"]["unavailable"] == "this CPU's PMU has no such event"
