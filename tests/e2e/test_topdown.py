"""@topdown, @vector and the recommended job_events, on modelled machines.

Codes and formulas are compared with those in perf's tables. A made-up count goes to perf's formula
by its name, and to hpcd's by its code, so a wrong code finds no count.
"""

import json
import re
import signal
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from harness import Machine, host
from harness.cluster import Reporter, job_stream
from harness.counted import with_counts
from harness.models import GRACE, SERVERS, SKYLAKE

TOP = Path(__file__).resolve().parents[2]
HARDWARE, RAW = 0, 4
CYCLES = 10**11


def neoverse(part, revision=0):
    return replace(GRACE, model=part, stepping=revision, pmus=GRACE.pmus[:1])


MODELS = SERVERS | {
    "skylake-no-smt": replace(SKYLAKE, threads=1),
    "kaby-lake": replace(SKYLAKE, model=0x9E),
    "tiger-lake": replace(SERVERS["ice-lake"], model=0x8C),
    "sierra-forest": replace(SKYLAKE, model=0xAF, threads=1),
    "n1": neoverse(0xD0C),
    "v1": neoverse(0xD40),
    "n2-r0p2": neoverse(0xD49, 2),
    "n2-r0p3": neoverse(0xD49, 3),
    "n3": neoverse(0xD8E),
    "v3": neoverse(0xD84),
}
# Each one's tables, and the slots in a cycle. Those of Linux 6.12 have nothing for N3 and V3, nor
# formulas for Granite Rapids.
TABLES = {
    "skylake": ("x86/skylakex", 4),
    "skylake-no-smt": ("x86/skylakex", 4),
    "ice-lake": ("x86/icelakex", 5),
    "kaby-lake": ("x86/skylake", 4),
    "tiger-lake": ("x86/tigerlake", 5),
    "sierra-forest": ("x86/sierraforest", 6),
    "sapphire-rapids": ("x86/sapphirerapids", 6),
    "granite-rapids": ("x86/sapphirerapids x86/graniterapids", 6),
    "zen4": ("x86/amdzen4", 6),
    "zen5": ("x86/amdzen5", 8),
    "n1": ("arm64 arm64/arm/neoverse-n1", 0),
    "v1": ("arm64 arm64/arm/neoverse-v1", 8),
    "n2-r0p2": ("arm64 arm64/arm/neoverse-n2*", 5),
    "n2-r0p3": ("arm64 arm64/arm/neoverse-n2*", 5),
    "grace": ("arm64 arm64/arm/neoverse-*v2", 8),
    "n3": ("arm64", 5),
    "v3": ("arm64", 10),
    "a64fx": ("arm64 arm64/fujitsu/a64fx", 0),
}

LEVEL_1 = ["retiring", "frontend_bound", "bad_speculation", "backend_bound"]
LEVEL_2 = {  # and the ending of perf's name on AMD
    "light_operations": "fastpath",
    "heavy_operations": "microcode",
    "fetch_latency": "latency",
    "fetch_bandwidth": "bandwidth",
    "branch_mispredicts": "mispredicts",
    "machine_clears": "pipeline_restarts",
    "memory_bound": "memory",
    "core_bound": "cpu",
}

# For each cycle. Each is different, and together they keep every share above 0.
RATES = {
    name: float(rate)
    for name, rate in re.findall(
        r"(\S+)=(\S+)",
        """
    cpu_clk_unhalted.thread_any=1.2
    cpu_clk_unhalted.thread=1 inst_retired.any=0.91 idq_uops_not_delivered.core=0.53
    uops_retired.retire_slots=1.03 uops_retired.slots=1.07 uops_issued.any=1.21
    int_misc.recovery_cycles=0.023 int_misc.recovery_cycles_any=0.046 uops_retired.macro_fused=0.11
    idq_uops_not_delivered.cycles_0_uops_deliv.core=0.071 br_misp_retired.all_branches=0.0031
    machine_clears.count=0.0007 cycle_activity.stalls_mem_any=0.29 cycle_activity.stalls_total=0.37
    exe_activity.bound_on_stores=0.041 exe_activity.1_ports_util=0.13 exe_activity.2_ports_util=0.17
    cpu_clk_unhalted.one_thread_active=0.0043 cpu_clk_unhalted.ref_xclk=0.01 topdown.slots=5.1
    topdown-retiring=1.3 topdown-bad-spec=0.47 topdown-fe-bound=0.83 topdown-be-bound=2.3
    topdown-heavy-ops=0.19 topdown-br-mispredict=0.31 topdown-fetch-lat=0.59 topdown-mem-bound=1.7
    int_misc.uop_dropping=0.019 int_misc.clears_count=0.0037 idq.ms_uops=0.061 idq.mite_uops=0.43
    uops_decoded.dec0=0.097 uops_decoded.dec0,cmask=0.079

    cpu_clk_unhalted.core=1 topdown_retiring.all_p=1.7 topdown_be_bound.all_p=2.3
    topdown_fe_bound.all_p=1.3 topdown_fe_bound.frontend_latency=0.89
    topdown_fe_bound.frontend_bandwidth=0.41 topdown_bad_speculation.all_p=0.7
    topdown_bad_speculation.mispredict=0.59 topdown_bad_speculation.machine_clears=0.11

    ls_not_halted_cyc=1 ex_ret_ops=1.51 de_src_op_disp.all=1.79 ex_ret_ucode_ops=0.13
    de_no_dispatch_per_slot.no_ops_from_frontend=1.09 de_no_dispatch_per_slot.backend_stalls=2.9
    de_no_dispatch_per_slot.smt_contention=0.73 ex_ret_brn_misp=0.0029 bp_redirects.resync=0.0011
    de_no_dispatch_per_slot.no_ops_from_frontend,cmask=0.101 resyncs_or_nc_redirects=0.0013
    ex_no_retire.load_not_complete=0.31 ex_no_retire.not_complete=0.47

    cpu_cycles=1 stall_slot=4.1 stall_slot_frontend=1.4 stall_slot_backend=2.7 op_spec=1.9
    op_retired=1.6 br_mis_pred=0.007 stall_frontend_flush=0.03 stall_frontend=0.11 stall_backend=0.4
    """,
    )
}
FLUSH = "stall_frontend_flush / cpu_cycles"
# From Arm's specifications of N3 and V3.
NEWER_NEOVERSE = {
    "retiring": "(1 - stall_slot / (#slots * cpu_cycles)) * op_retired / op_spec",
    "frontend_bound": f"stall_slot_frontend / (#slots * cpu_cycles) - {FLUSH}",
    "bad_speculation": "(1 - stall_slot / (#slots * cpu_cycles)) * (1 - op_retired / op_spec) + "
    + FLUSH,
    "backend_bound": "stall_slot_backend / (#slots * cpu_cycles)",
}
FIELDS = {"UMask": 8, "EdgeDetect": 18, "AnyThread": 21, "Invert": 23, "CounterMask": 24}


@cache
def load(folders):
    """Codes and formulas by their names in lower case. Later folders win."""
    codes, formulas = {}, {}
    for folder in folders.split():
        for path in sorted(host.tables().glob(f"arch/{folder}/*.json")):
            entries = (
                [] if re.match("uncore|metricgroups", path.name) else json.loads(path.read_text())
            )
            for entry in entries:
                name = (
                    entry.get("MetricName") or entry.get("EventName") or entry.get("ArchStdEvent")
                )
                if "MetricExpr" in entry:
                    formulas[name.lower()] = entry["MetricExpr"].lower()
                elif "EventCode" in entry:
                    event = int(entry["EventCode"].split(",")[0], 0)
                    if not folder.startswith("arm64"):
                        event = event >> 8 << 32 | event & 0xFF
                    fields = (int(entry.get(key, "0"), 0) << at for key, at in FIELDS.items())
                    codes[name.lower()] = event + sum(fields)
    assert codes
    return codes, formulas


def evaluate(name, formulas, constants):
    def value(match):
        word = re.sub(r"=\w+$", "", match[0].replace("\\", "").removeprefix("cpu@").rstrip("@"))
        if word in ("if", "else", "max", "d_ratio"):
            return word
        if word in formulas and word not in RATES:
            return f"({evaluate(word, formulas, constants)})"
        return str(constants[word] if word in constants else RATES[word])

    text = re.sub(r"strcmp_cpuid_str\(\w+93\) \| .*? \^ 1", "#mended", formulas[name])
    text = re.sub(r"cpu@.*?@|#?\b[a-z](?:[\w.]|\\-)*", value, text)
    return eval(text, {"d_ratio": lambda a, b: a / b})


def perf_shares(cpu):
    folders, slots = TABLES[cpu]
    formulas = load(folders)[1]
    smt = MODELS[cpu].threads > 1
    constants = {
        "#slots": slots,
        "#smt_on": smt,
        "#core_wide": not smt,
        "#mended": cpu != "n2-r0p2",
    }
    if cpu in ("n3", "v3"):
        return {name: evaluate(name, NEWER_NEOVERSE, constants) for name in LEVEL_1}
    if not slots:
        return {f"{end}_stalls": RATES[f"stall_{end}"] for end in ("frontend", "backend")}
    if folders.startswith("arm64"):
        return {name: evaluate(name, formulas, constants) / 100 for name in LEVEL_1}
    names = {name: f"tma_{name}" for name in [*LEVEL_1, *LEVEL_2]}
    if cpu == "sierra-forest":
        names = {name: names[name] for name in [*LEVEL_1, "branch_mispredicts", "machine_clears"]}
        names |= {name: f"tma_i{name}" for name in ("fetch_latency", "fetch_bandwidth")}
    if cpu.startswith("zen"):
        names = {name: name for name in [*LEVEL_1, "smt_contention"]}
        for ours, ending in LEVEL_2.items():
            pattern = f"({'|'.join(LEVEL_1)})_(by_|from_)?{ending}"
            (names[ours],) = (name for name in formulas if re.fullmatch(pattern, name))
    return {ours: evaluate(theirs, formulas, constants) for ours, theirs in names.items()}


def rates_by_code(cpu):
    folders, slots = TABLES[cpu]
    codes = dict(load(folders)[0])
    if cpu.startswith("zen"):
        undelivered = "de_no_dispatch_per_slot.no_ops_from_frontend"
        codes[f"{undelivered},cmask"] = codes[undelivered] | slots << 24
    if cpu in ("ice-lake", "tiger-lake"):
        codes["uops_decoded.dec0,cmask"] = codes["uops_decoded.dec0"] | 1 << 24
    codes.setdefault("stall_frontend_flush", 0x8162)
    # The kernel's own, from arch/x86/include/asm/perf_event.h.
    kinds = "retiring bad-spec fe-bound be-bound heavy-ops br-mispredict fetch-lat mem-bound"
    codes |= {f"topdown-{kind}": 0x8000 + 0x100 * i for i, kind in enumerate(kinds.split())}
    codes["topdown.slots"] = 0x400
    rates = {(RAW, code): RATES[name] for name, code in codes.items() if name in RATES}
    return rates | {(HARDWARE, 0): 1, (HARDWARE, 1): RATES["inst_retired.any"]}


def explain(machine, *events):
    return machine.daemon.control.call("events.explain", events=events, target="job")


def code_of(event):
    encoding = event["encodings"][0]
    return encoding["type"], int(encoding["config"], 16)


@pytest.mark.needs("tables")
@pytest.mark.parametrize("cpu", TABLES)
def test_the_shares_are_those_of_perf(rig, cpu):
    plan = explain(Machine(rig, MODELS[cpu]), "@topdown")
    rates, expected = rates_by_code(cpu), perf_shares(cpu)
    assert all(0 < share < 1 for share in expected.values()), expected
    assert not any("unavailable" in event or "denied" in event for event in plan["events"])

    def shares(error):
        counts = {e["name"]: CYCLES * rates[code_of(e)] * error(e["group"]) for e in plan["events"]}
        metrics = Reporter(rig).json(with_counts(job_stream(), plan, counts))["metrics"]
        return {name[8:]: share for name, share in metrics.items() if name.startswith("topdown_")}

    assert shares(lambda _: 1) == pytest.approx(expected, rel=1e-5)
    # Each group's turns may have met another clock rate. Where slots are counted, they always are.
    if "all_slots" not in {event["name"] for event in plan["events"]}:
        skewed = shares(lambda group: 1 + group / 10)
        first = expected.keys() - LEVEL_2.keys()
        assert [skewed[name] for name in first] == pytest.approx([expected[n] for n in first], 1e-5)


@pytest.mark.needs("tables")
@pytest.mark.parametrize(
    ("cpu", "sets", "n"),
    [
        ("granite-rapids", "vector", 5),
        ("zen4", "vector", 2),
        ("zen5", "vector flops_dp flops_sp", 6),
        ("n1", "vector", 2),
        ("grace", "vector", 3),
        ("a64fx", "branch cache tlb flops flops_dp flops_sp memory", 17),
    ],
)
def test_the_other_codes_are_those_of_perf(rig, cpu, sets, n):
    codes = load(TABLES[cpu][0])[0]
    text = "".join(path.read_text() for path in TOP.glob("etc/sets/*.sets"))
    lines = re.findall(r"^(?:# (\S+)\n)?event (\S+) = r(\w+)(?: +# (\S+))?", text, re.M)
    names = {(key, int(code, 16)): beside or above for above, key, code, beside in lines}
    plan = explain(Machine(rig, MODELS[cpu]), *(f"@{name}" for name in sets.split()))
    raw = {e["name"]: code_of(e)[1] for e in plan["events"] if code_of(e)[0] == RAW}
    assert len(raw) == n
    for key, code in raw.items():
        event, dot, masks = names[key, code].lower().partition(".")
        expected = 0
        for mask in masks.split("+"):
            expected |= codes[event + dot + mask]
        assert hex(code) == hex(expected), key


def test_a_machine_that_hides_the_slots_counts_nothing_in_their_place(rig):
    model = SERVERS["sapphire-rapids"]
    core = replace(model.pmus[0], events="cpu-cycles=event=0x3c")
    plan = explain(Machine(rig, replace(model, pmus=[core])), "@topdown")
    assert [event["name"] for event in plan["events"] if "unavailable" not in event] == ["dropped"]


def counters_taken(group, model, watchdog):
    """Of the general ones. The watchdog holds Intel's counter of cycles."""
    free = {(HARDWARE, 1)} | (set() if watchdog else {(HARDWARE, 0)})
    taken = 0
    for counter in group:
        if model.vendor == "GenuineIntel":
            is_slots = counter.config == 0x400 or counter.config & ~0x700 == 0x8000
            taken += not is_slots and counter[:2] not in free
        else:
            taken += 1 + (model.vendor == "AuthenticAMD" and counter.config & 0xF000000FF == 3)
    return taken


@pytest.mark.parametrize("watchdog", [False, True])
@pytest.mark.parametrize("cpu", SERVERS)
def test_the_recommended_job_events_fit_the_budget(rig, cpu, watchdog):
    guide = (TOP / "docs/admins/configuring.md").read_text()
    (setting,) = re.findall(r"^job_events = .*@topdown.*\n", guide, re.M)
    model = SERVERS[cpu]
    machine = Machine(rig, model, setting, start=False)
    (machine.folder / "nmi_watchdog").write_text(f"{watchdog:d}\n")
    machine.daemon.start()
    machine.job("1", model.cpus)
    summary = machine.daemon.jobs.show("1")
    counted = {event["name"]: event for event in summary["events"] if "unavailable" not in event}
    metrics = {f["name"] for f in summary["formulas"] if set(f["inputs"]) <= counted.keys()}

    wanted = {"ipc", "flops", "memory_bandwidth", "arithmetic_intensity"}
    more = {"zen2": [], "zen3": [], "a64fx": ["topdown_backend_stalls"]}
    shares = LEVEL_1 + ([] if cpu == "grace" else list(LEVEL_2))
    assert metrics >= wanted | set(
        more.get(cpu, ["vector_ratio", *(f"topdown_{s}" for s in shares)])
    )

    groups = [g for g in machine.groups() if g[0].cpu == 0 and g[0].type in (HARDWARE, RAW)]
    general = model.pmus[0].general - (watchdog and not model.pmus[0].fixed)
    assert 0 < max(counters_taken(group, model, watchdog) for group in groups) <= (general + 1) // 2
    assert counted["cycles"]["group"] == counted["instructions"]["group"]
    for name, event in counted.items():
        assert event.get("group") == counted[name.removesuffix(".cycles")].get("group"), name


def test_a_set_includes_what_this_cpu_has_of_another(rig):
    (rig.folder / "site.sets").write_text(
        "[mine]\ninclude basic\ninclude BRANCH\ninclude topdown\n"
        "metric wasted = branch_miss_ratio / ipc\nmetric lost = 1 - topdown_retiring\n"
        "[elsewhere]\ncpus = ARM-*\ninclude flops\nmetric fixed = fp_fixed_ops\n"
    )
    plan = explain(Machine(rig, SERVERS["zen3"], f"sets_dir = {rig.folder}\n"), "@mine")
    assert [(e["name"], "unavailable" in e) for e in plan["events"]] == [
        *((name, False) for name in ("task-clock", "cycles", "instructions")),
        *(("branches", False), ("branch-misses", False), ("topdown", True)),
    ]
    names = [formula["name"] for formula in plan["formulas"]]
    assert names == ["ipc", "ghz", "branch_miss_ratio", "branch_misses_pki", "wasted"]


@pytest.mark.needs("cgroup2")
def test_a_restart_keeps_each_group_s_own_cycles(rig):
    machine = Machine(rig, SERVERS["zen4"], "job_events = task-clock,@topdown\n", store=True)
    machine.job("7", machine.model.cpus)
    before = machine.daemon.jobs.show("7")
    machine.daemon.wait_until_saved()
    with machine.daemon.down(signal.SIGKILL):
        pass
    after = machine.daemon.jobs.show("7")
    assert (after["watch"], after["events"]) == (before["watch"], before["events"])
    assert set(after.get("incomplete", [])) <= {"not-scheduled", *before.get("incomplete", [])}
    assert machine.groups() == []  # it opened none anew
