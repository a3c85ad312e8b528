"""Event names, modes, and what is said of events that this machine cannot count."""

import pytest
from harness import ALICE, TRACEPOINT, host

NO_PMU = "this machine exposes no hardware PMU"
SOFTWARE = ["task-clock", "context-switches", "cpu-migrations", "page-faults"]


def count(rig, daemon, *steps, **params):
    workload = rig.workload("gate", *steps)
    watch = daemon.watch(pid=workload.pid, **params)
    workload.finish()
    return watch.end()


def test_the_defaults_give_a_useful_answer_with_or_without_a_pmu(rig, daemon):
    stream = count(rig, daemon, "spin=20", "faults=100")
    assert list(stream.events) == [*SOFTWARE, "cycles", "instructions"]
    assert stream.events["task-clock"]["unit"] == "ns"
    assert stream.totals["task-clock"] > 0
    assert stream.totals["page-faults"] >= 100
    if host.meets("pmu"):
        assert "unavailable" not in stream.events["cycles"]
    else:
        assert stream.events["cycles"]["unavailable"] == NO_PMU
        assert stream.totals["cycles"] is None
        assert stream.summary["complete"]


@pytest.mark.needs("pmu")
def test_hardware_events_count_for_real(rig, daemon):
    stream = count(rig, daemon, "loop=50000000", events="cycles:u,instructions:u")
    # The loop is steady, so an estimate must be as close as a count.
    assert stream.totals["instructions:u"] == pytest.approx(100_000_000, rel=0.05)
    assert stream.totals["cycles:u"] > 0
    assert stream.summary["metrics"]["ipc"] > 0


def test_counts_are_keyed_as_spelled(rig, daemon):
    stream = count(rig, daemon, "faults=100", events=["faults, page-faults", "faults", "faults:u"])
    assert list(stream.totals) == ["faults", "page-faults", "faults:u"]
    assert stream.totals["faults"] == stream.totals["page-faults"] >= 100


@pytest.mark.needs("system")
def test_user_and_kernel_mode_partition_the_count(rig, daemon):
    # The kernel takes a fault of its own when it writes the new program's stack.
    steps = ["faults=500", "exec", rig.binaries.workload, "exit=0"]
    stream = count(rig, daemon, *steps, events="faults,faults:u,faults:k")
    assert [event["mode"] for event in stream.events.values()] == ["all", "user", "kernel"]
    assert stream.totals["faults:u"] >= 500 > stream.totals["faults:k"] > 0
    assert stream.totals["faults"] == stream.totals["faults:u"] + stream.totals["faults:k"]


@pytest.mark.needs("system")
def test_a_modifier_overrides_the_mode(rig, daemon):
    stream = count(rig, daemon, "faults=500", events="faults,faults:u", mode="kernel")
    assert stream.totals["faults"] < 500 <= stream.totals["faults:u"]


def test_context_switches_never_read_a_false_zero_in_user_mode(rig, daemon):
    stream = count(rig, daemon, "trickle=20", events="task-clock,cs,cs:u", mode="user")
    for name in ("cs", "cs:u"):
        if "unavailable" in stream.events[name]:
            assert not host.meets("system")
            assert stream.totals[name] is None
        else:
            assert stream.events[name]["mode"] == "all"
            assert stream.totals[name] > 0


def test_members_of_a_group_led_by_cpu_clock_count(rig, daemon, hit):
    assert count(rig, daemon, "hits=100", events=["cpu-clock", hit]).totals[hit] == 100


@pytest.mark.needs("no-pmu")
def test_hardware_names_are_known_but_unavailable_without_a_pmu(rig, daemon, hit):
    names = ["cycles", "branch-misses:u", "L1-dcache-load-misses", "LLC-loads", "r00c4", "r0x1b:u"]
    stream = count(rig, daemon, "hits=9", events=[*names, hit])
    assert stream.totals == {**dict.fromkeys(names), hit: 9}
    assert {stream.events[name]["unavailable"] for name in names} == {NO_PMU}


@pytest.mark.needs("no-pmu")
def test_a_list_with_nothing_to_count_is_refused(rig, daemon):
    error = daemon.control.refused("watch.start", pid=rig.workload("gate").pid, events="cycles,r11")
    assert error.name == "unavailable"
    assert NO_PMU in error.message


@pytest.mark.needs("no-pmu", "x86")
def test_libpfm4_names_are_known_without_a_pmu(rig):
    daemon = rig.daemon(env={"LIBPFM_FORCE_PMU": "skl"})
    names = ["INST_RETIRED:ANY_P", "inst_retired.any_p:u", "skl::BR_MISP_RETIRED:ALL_BRANCHES"]
    stream = count(rig, daemon, events=[*names, "task-clock"])
    assert {stream.events[name]["unavailable"] for name in names} == {NO_PMU}

    listed = daemon.control.call("events.list", pattern="INST_RETIRED")["events"]
    assert "INST_RETIRED:ANY_P" in [event["name"] for event in listed]
    pid = rig.workload("gate").pid
    for typed, advice in [
        ("INST_RETIRD:ANY_P", "INST_RETIRED:ANY_P"),
        ("INST_RETIRED:NOTHING", "hpcctl events INST_RETIRED"),
    ]:
        error = daemon.control.refused("watch.start", pid=pid, events=typed)
        assert (error.name, advice in error.message) == ("bad-event", True), error


@pytest.mark.needs("x86", "no-system-daemon")
def test_a_misspelt_libpfm4_name_gets_advice_where_tracefs_is_closed(rig):
    env = {"LIBPFM_FORCE_PMU": "skl", "HPCD_SOCKET": ""}
    command = [rig.binaries.hpcctl, "run", "-e", "INST_RETIRD:ANY_P", "true"]
    assert "INST_RETIRED:ANY_P" in rig.run(*command, env=env, user=ALICE, status=1).err


def test_bad_names_are_refused_with_advice(rig, daemon):
    pid = rig.workload("gate").pid
    cases = {
        "cycels": "cycles",
        "task-clock,instrucions:u": "instructions",
        "page_fault": "page-faults",
        "L1-dcache-load-mises": "L1-dcache-load-misses",
        "zzzzzzzzzzzz": "hpcctl events",
        "cycles:z": "cycles:u",
        "cycles,,cs": "comma",
        "cycles cs": "commas",
        "": "empty",
        "r" + "1" * 17: "16",
        "mem:nowhere": "mem:ADDRESS",
        "mem:0x1000/3:w": "mem:ADDRESS",
        "mem:0x1001:w": "multiple",
        "../../etc:passwd": "unknown event",
    }
    if host.meets("tracepoints"):
        cases["syscalls:sys_enter_getpppid"] = TRACEPOINT
    for typed, advice in cases.items():
        error = daemon.control.refused("watch.start", pid=pid, events=typed)
        assert (error.name, advice in error.message) == ("bad-event", True), (typed, error)


def test_listed_software_events_can_be_counted(rig, daemon):
    listed = daemon.control.call("events.list", pattern="software")["events"]
    names = [e["name"] for e in listed if e["kind"] == "software" and "unavailable" not in e]
    assert {"task-clock", "page-faults"} <= set(names)
    # It outlives the watch: user_time is unknown if the last look comes after the process has gone.
    watch = daemon.watch(pid=rig.workload("gate").pid, events=names)
    assert None not in watch.stop().totals.values()
