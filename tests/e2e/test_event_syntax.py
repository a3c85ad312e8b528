"""PMU terms, names and groups on this machine's own PMUs, and what is said of a bad string."""

import pytest
from harness import HYBRID, INTEL, MS, Machine, host


def count(rig, daemon, *steps, **params):
    workload = rig.workload("gate", *steps)
    watch = daemon.watch(pid=workload.pid, **params)
    workload.finish()
    return watch.end()


@pytest.mark.needs("msr")
def test_the_time_stamp_counter_runs_at_one_rate_for_a_process_and_for_each_cpu(rig, daemon):
    events = ["msr/tsc/", "msr/event=0,name=ticks/", "cpu-clock"]
    task = count(rig, daemon, "spin=200", events=events, mode="user")
    assert task.totals["msr/tsc/"] == task.totals["ticks"]
    assert (task.events["ticks"]["pmu"], task.events["ticks"]["mode"]) == ("msr", "all")
    ghz = task.totals["ticks"] / task.totals["cpu-clock"]
    assert 0.5 < ghz < 7

    watch = daemon.watch(system=True, events=events, per_cpu=True, interval_ns=200 * MS, samples=3)
    stream = watch.end()
    ticks, clock = stream.by_cpu("ticks"), stream.by_cpu("cpu-clock")
    rates = {cpu: ticks[cpu] / clock[cpu] for cpu in ticks}
    assert rates == dict.fromkeys(host.online_cpus(), pytest.approx(ghz, rel=0.1))


def test_a_name_is_the_key_and_one_counter_may_have_two(rig, daemon):
    events = "software/config=2,name=touched/,software/config=0x2,name=Pages.again/u,faults:u"
    stream = count(rig, daemon, "faults=500", events=events, mode="user")
    assert list(stream.totals) == ["touched", "Pages.again", "faults:u"]
    assert set(stream.totals.values()) == {stream.totals["faults:u"]}
    assert stream.totals["touched"] >= 500


def test_a_groups_members_are_keyed_one_by_one(rig, daemon, hit):
    stream = count(rig, daemon, "hits=77", events=f"task-clock,{{{hit},faults}},{{cycles,r11}}")
    assert list(stream.totals) == ["task-clock", hit, "faults", "cycles", "r11"]
    assert stream.totals[hit] == 77


@pytest.mark.needs("system")
def test_a_groups_modifier_reaches_its_members(rig, daemon):
    stream = count(rig, daemon, "faults=500", events="{faults,minor-faults}:k,page-faults")
    assert [event["mode"] for event in stream.events.values()] == ["kernel", "kernel", "all"]
    first, second, third = stream.totals.values()
    assert max(first, second) < 500 <= third


# Each with what its message must hold: the place of the fault, and where there is one, the remedy.
BAD_ON_INTEL = {
    "cpu/evnt=0xc4/": ["evnt", "event"],
    "cpu/event=0x1c4/": ["event=0x1c4", "0xff"],
    "cpu/event=0xc4,umask=256/": ["umask=0x100", "0xff"],
    "cpu/event=zz/": ["zz"],
    "cpu/event=/": ["event"],
    "cpu/event=-1/": ["-1"],
    "cpu/config=0x10000000000000000/": ["0x10000000000000000"],
    "cpu/event=1,event=2/": ["event", "twice"],
    "cpu/event=1,,umask=2/": ["comma"],
    "cpu//": ["what to count"],
    "cpu/event=1/x": ["'x'"],
    "cpu/event=1,name=/": ["name"],
    "cpu/event=1,name=a/,cpu/event=2,name=a/": ["'a'"],
    "cpu/mem-laods/": ["mem-laods", "mem-loads"],
    "cpu/../": [".."],
    "uncor_imc/cas_count_read/": ["uncor_imc", "uncore_imc"],
    "uncore_imk/cas_count_read/": ["no PMU 'uncore_imk'", "uncore_imc"],
    "uncore_imc/cas_count_reed/": ["cas_count_reed", "cas_count_read"],
    "uncore_imc/cas_count_read.scale/": ["no event 'cas_count_read.scale'"],
    "uncore_ubox/event=1,thresh=32/": ["thresh=0x20", "0x1f"],
    "power/energy-gpu/": ["energy-gpu"],
    "core/name=NOTHING/": ["what to count"],
    "core/config=0x30203,nme=X/": ["no term 'nme'"],
    "core/fixed,config=0/": ["fixed"],
    "cha/fixed/": ["fixed"],
    "imc/config=12x/": ["12x"],
    "{cycles,instructions": ["}"],
    "cycles,instructions}": ["}"],
    "{cycles,{r1,r2}}": ["group"],
    "{}": ["empty"],
    "{cycles}:z": [":z"],
    "@flopz": ["flopz", "flops"],
    "@": ["@"],
    "BR_RETT": ["BR_RETT", "BR_RET"],
}
BAD_ON_A_HYBRID = {
    "cpu_atom/slots/": ["slots"],
    "cpu_atom/event=1,frontend=1/": ["frontend"],
}


@pytest.mark.parametrize(
    ("model", "table"), [(INTEL, BAD_ON_INTEL), (HYBRID, BAD_ON_A_HYBRID)], ids=["intel", "hybrid"]
)
def test_a_bad_string_is_refused_with_its_fault(rig, model, table):
    control = Machine(rig, model).daemon.control
    for typed, words in table.items():
        error = control.refused("watch.start", system=True, events=["faults", typed])
        assert error.name == "bad-event", (typed, error)
        # Not in the mere echo of the string.
        fault = error.message.removeprefix(f"in '{typed}': ")
        assert all(word in fault for word in words), (typed, error)
        assert control.refused("events.explain", events=typed).message == error.message


def test_a_group_that_could_never_run_is_split_and_does_not_read_zero(rig):
    machine = Machine(rig, INTEL)
    group = "{" + ",".join(f"r{code}" for code in range(1, 10)) + "}"
    stream = count(rig, machine.daemon, "faults=100", events=group)
    assert len({event["group"] for event in stream.events.values()}) > 1
    assert len(stream.totals) == 9 and min(stream.totals.values()) >= 100


@pytest.mark.parametrize("event", ["ARITH_MULT", "uncore_imc_6/event=4/", "amd_l3/event=4/"])
def test_what_only_other_machines_have_is_unavailable_and_not_zero(rig, event):
    stream = Machine(rig, INTEL).daemon.watch(system=True, events=[event, "BR_RET"]).stop()
    assert stream.events[event]["unavailable"]
    assert stream.totals[event] is None and stream.totals["BR_RET"] is not None
