"""perf's names on the real daemon: libpfm4 held to the tables, the times, and patterns."""

import json
import signal
from dataclasses import replace

import pytest
from harness import ALICE, INTEL, MS, TRACEPOINT, Machine, host, libpfm, models, until

TIMES = ["duration_time", "user_time", "system_time"]
MEASURED = {"user_time": "cpu.user_ns", "system_time": "cpu.system_ns"}


def codes(daemon, names):
    found = {}
    for first in range(0, len(names), 32):
        reply = daemon.control.call("events.explain", events=names[first : first + 32])
        for event in reply["events"]:
            code = event["encodings"][0]
            found[event["name"]] = (int(code["config"], 16), int(code["config1"], 16))
    return found


@pytest.mark.needs("tables", "x86")
@pytest.mark.parametrize(
    ("pmu", "folder", "model"),
    [
        ("bdw_ep", "broadwellx", replace(models.SKYLAKE, model=0x4F)),
        ("skx", "skylakex", models.SKYLAKE),
        ("icx", "icelakex", INTEL),
        ("spr", "sapphirerapids", models.SAPPHIRE_RAPIDS),
    ],
    ids=["bdx", "skx", "icx", "spr"],
)
def test_libpfm4_gives_the_codes_of_the_tables_in_either_spelling(rig, pmu, folder, model):
    files = (host.tables() / "arch/x86" / folder).glob("*.json")
    entries = [e for f in files if "uncore" not in f.name for e in json.loads(f.read_text())]
    names = list(libpfm.encode(pmu, (e["EventName"] for e in entries if "EventName" in e)))
    assert len(names) > 200
    expected = codes(Machine(rig, model).daemon, names)
    bare = Machine(rig, model, env={"LIBPFM_FORCE_PMU": pmu, "HPCD_PMU_EVENTS": ""}).daemon
    assert codes(bare, names) == expected
    own = {name.replace(".", ":"): code for name, code in expected.items()}
    assert codes(bare, list(own)) == own
    if pmu == "spr":
        assert expected["TOPDOWN.BAD_SPEC_SLOTS"] == (0x4A4, 0)
        changed = {
            "ARITH:IDIV_ACTIVE:c=2": (0x20008B0, 0),
            "spr::topdown:bad_spec_slots:u": (0x4A4, 0),
        }
        assert codes(bare, list(changed)) == changed


@pytest.mark.needs("x86")
@pytest.mark.parametrize(
    ("pmu", "name"),
    [("ivb", "MOVE_ELIMINATION.INT_ELIMINATED"), ("skx_unc_cha0", "UNC_C_TOR_INSERTS.IRQ")],
)
def test_without_tables_a_doubtful_name_needs_libpfm4s_own_spelling(rig, pmu, name):
    env = {"LIBPFM_FORCE_PMU": pmu, "HPCD_PMU_EVENTS": ""}
    daemon = Machine(rig, models.SKYLAKE, env=env).daemon
    own = name.replace(".", ":")
    error = daemon.control.refused("events.explain", events=name)
    assert f"install hpcd's event tables, or write {own}" in error.message
    taken = [own, "INST_RETIRED.ANY_P" if pmu == "ivb" else "UNC_C_LLC_VICTIMS.TOTAL_M"]
    assert list(codes(daemon, taken)) == taken


def test_a_watch_keeps_a_site_s_event_when_its_tables_have_gone(rig):
    tables = rig.new_path("tables")
    (tables / "x86/new").mkdir(parents=True)
    (tables / "x86/mapfile.csv").write_text("GenuineIntel-6-6A,v1,new,core\n")
    entry = {"EventName": "NEW.READS", "EventCode": "7", "Unit": "iMC", "ScaleUnit": "32Bytes"}
    (tables / "x86/new/memory.json").write_text(json.dumps([entry]))
    machine = Machine(rig, INTEL, store=True, env={"HPCD_PMU_EVENTS": str(tables)})
    daemon = machine.daemon
    watch = daemon.control.detach(system=True, events="new.reads", interval_ns=50 * MS)
    assert [counter[:3] for counter in machine.counters()] == sorted(
        (INTEL.type(box), 7, cpu) for box in INTEL.boxes("uncore_imc") for cpu in (0, 1)
    )
    daemon.wait_until_saved()
    (tables / "x86/mapfile.csv").unlink()
    daemon.restart(signal.SIGKILL)
    assert "no event tables" in daemon.control.refused("events.explain", events="new.reads").message
    daemon.control.call("watch.stop", watch=watch)
    stream = daemon.logged_stream(watch)
    event = stream.events["new.reads"]
    assert (event["scale"], event["unit"], stream.summary["complete"]) == (32, "Bytes", True)
    assert stream.totals["new.reads"] > 0


@pytest.mark.needs("tables")
def test_the_names_are_searched_and_the_uncore_s_left_out_of_the_overview(rig):
    daemon = Machine(rig, INTEL).daemon
    found = daemon.control.call("events.list", pattern="unc_m_cas_count.rd")["events"]
    (reads,) = [event for event in found if event["name"] == "UNC_M_CAS_COUNT.RD"]
    assert (reads["kind"], "CAS" in reads["description"]) == ("uncore", True)
    overview = daemon.ctl("events")
    assert "CPU_CLK_UNHALTED.THREAD" in overview.out and "UNC_M_CAS_COUNT.RD" not in overview.out
    assert "uncore events; see 'hpcctl events uncore'" in overview.err


def check_times(summary):
    assert summary["totals"]["duration_time"] == summary["elapsed_ns"]
    for name, measurement in MEASURED.items():
        exact = measurement not in summary.get("measured_at_least", [])
        assert summary["totals"][name] == (summary["measured"][measurement] if exact else None)


@pytest.mark.parametrize("more", [[], ["cs"]], ids=["alone", "with-a-counter"])
def test_the_times_are_the_elapsed_time_and_the_accounting(rig, daemon, more):
    workload = rig.workload("gate", "spin=60")
    watch = daemon.watch(pid=workload.pid, events=TIMES + more, interval_ns=20 * MS)
    workload.close_input()
    stream = watch.end()
    workload.finish()
    check_times(stream.summary)
    assert None not in [stream.totals[name] for name in TIMES]
    assert {stream.events[name]["unit"] for name in TIMES} == {"ns"}


def test_a_job_s_times_add_up_across_a_restart(rig):
    daemon, cgroup = rig.daemon(store=True), rig.cgroup("job")
    daemon.jobs.start("7", cgroup, events=[*TIMES, "cs"], interval_ns=20 * MS)
    workload = rig.workload("gate", "spin=40")
    cgroup.add(workload.pid)
    watch = daemon.jobs.show("7")["watch"]
    until(lambda: daemon.jobs.show("7")["seq"] > 2, "the job has samples")
    daemon.wait_until_saved()
    with daemon.down(signal.SIGKILL):
        workload.finish()
    daemon.control.call("job.stop", job="7")
    check_times(daemon.logged_stream(watch).summary)


@pytest.mark.needs("system")
def test_a_time_that_a_watch_cannot_have_says_why(daemon):
    params = {"system": True, "events": [*TIMES, "cs"], "interval_ns": 20 * MS, "samples": 2}
    whole = daemon.watch(**params).end()
    assert whole.totals["duration_time"] == whole.summary["elapsed_ns"]
    assert "not for the system" in whole.events["user_time"]["unavailable"]
    rows = daemon.watch(per_cpu=True, **params).end()
    assert "rows" in rows.events["duration_time"]["unavailable"]
    assert [rows.totals[name] for name in TIMES] == [None] * 3


@pytest.mark.needs("tracepoints")
def test_a_pattern_counts_each_tracepoint_that_it_matches(rig, daemon):
    workload = rig.workload("gate", "hits=77")
    watch = daemon.watch(pid=workload.pid, events="syscalls:sys_e*_getppid")
    workload.finish()
    assert watch.end().totals == {TRACEPOINT: 77, "syscalls:sys_exit_getppid": 77}
    every = daemon.control.call("events.explain", events="syscalls:sys_enter_*")["events"]
    assert len(every) > 256
    error = daemon.control.refused("job.start", job="7", events="syscalls:sys_enter_*")
    assert "may have 256" in error.message


@pytest.mark.needs("tables")
def test_a_user_is_offered_the_tables_of_the_cores_and_not_of_the_uncore(rig):
    listed = Machine(rig, INTEL).daemon.connect(ALICE).call("events.list")["events"]
    kinds = {event["kind"] for event in listed}
    assert {"metric", "group"} <= kinds and not kinds & {"uncore", "tracepoint"}
    assert "CPU_CLK_UNHALTED.THREAD" in {event["name"] for event in listed}
