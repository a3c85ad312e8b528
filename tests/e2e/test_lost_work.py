"""A pid watch has every descendant, or says which program it lost and how much CPU time."""

import shutil
import signal
from pathlib import Path

import pytest
from harness import ALICE, BOB, MS, check_stream, host, parse_lines, until

pytestmark = pytest.mark.needs("root")

WORK = 200 * MS
SPIN = "spin=200"


@pytest.fixture
def solver(rig):
    """A program that Alice may run and not read."""
    path = rig.folder / "solver"
    shutil.copyfile(rig.binaries.workload, path)
    path.chmod(0o711)
    return path


def run_as_alice(rig, daemon, *arguments):
    """Through the daemon, or a private one if that is None. Returns the summary and stderr."""
    words = ["run", "-f", "json", "-o", "-", *arguments]
    if daemon is None and host.paranoid() > 2:
        pytest.skip("the kernel may not let an ordinary user count")
    ctl = daemon.ctl(*words, user=ALICE) if daemon else rig.private_ctl(*words, user=ALICE)
    return check_stream(parse_lines(ctl.out)).summary, ctl.err


def assert_adds_up(summary, name, *, least=WORK):
    assert (summary["complete"], summary["lost_programs"]) == (False, [name])
    assert least <= (summary["totals"]["task-clock"] or 0) + summary["missed_cpu_ns"]
    assert summary["missed_cpu_ns"] < WORK + 100 * MS


def wait_until_counted_again(daemon, before):
    until(lambda: daemon.status()["descriptors"] > before, "the program to be counted again")


@pytest.mark.parametrize("shell", [True, False])
@pytest.mark.parametrize("service", [True, False])
def test_run_gives_the_cpu_time_of_an_unreadable_program(rig, daemon, solver, shell, service):
    command = (
        ["sh", "-c", f"./solver {SPIN} faults=900; true"] if shell else [solver, SPIN, "faults=900"]
    )
    summary, said = run_as_alice(rig, daemon if service else None, "--", *command)
    assert_adds_up(summary, "solver", least=WORK - 2 * MS)
    assert (summary["end"], summary["incomplete"]) == ("exited", ["lost-program"])
    assert summary["accounting"]["minor_faults"] >= 900
    assert summary["accounting"]["context_switches"] > 0
    assert "solver" in said


@pytest.mark.parametrize("form", ["table", "csv", "pcm", "regions"])
def test_stderr_names_the_program_in_every_format(daemon, solver, form):
    said = daemon.ctl("run", "-f", form, "sh", "-c", "./solver; true", user=ALICE).err
    assert said.count("solver") == 1


@pytest.mark.parametrize("shell", [True, False])
def test_a_setuid_program_is_named_and_timed_but_not_counted_for_a_user(rig, daemon, shell):
    setuid = rig.setuid_workload(BOB, ALICE)
    command = [rig.binaries.workload, "descend", "exec"] if shell else []
    summary, _ = run_as_alice(rig, daemon, *command, setuid, SPIN, "faults=5000")
    assert_adds_up(summary, setuid.name, least=WORK - 2 * MS)
    assert summary["missed_cpu_ns"] > WORK / 2
    assert summary["totals"]["page-faults"] < 1000


def test_a_program_that_is_too_brief_for_the_accounting_is_still_named(rig, daemon):
    setuid = rig.setuid_workload(BOB, ALICE)
    parent = rig.workload("gate", "descend", "exec", setuid, "hits=10", user=ALICE)
    watch = daemon.watch(pid=parent.pid, interval_ns=0)
    with daemon.frozen():
        parent.finish()
    summary = watch.end().summary
    assert (summary["incomplete"], summary["lost_programs"]) == (["lost-program"], [setuid.name])


@pytest.mark.parametrize("options", [{}, {"per_cpu": True}, {"interval_ns": MS}])
@pytest.mark.parametrize("kind", ["unreadable", "setuid"])
def test_an_admin_counts_it_again_and_its_earlier_child_only_once(
    rig, daemon, solver, hit, kind, options
):
    program = solver if kind == "unreadable" else rig.setuid_workload(BOB, ALICE)
    steps = ["gate", "hits=1", "sibling=20", "exec", program, "gate", "hits=300", "forks=7", "reap"]
    workload = rig.workload(*steps, user=ALICE)
    watch = daemon.watch(pid=workload.pid, events=hit, **options)
    before = daemon.status()["descriptors"]
    workload.advance()
    wait_until_counted_again(daemon, before)
    workload.finish()
    stream = watch.end()
    assert (stream.totals[hit], stream.summary["lost_programs"]) == (328, [program.name])


def test_a_user_gets_its_software_events_but_nothing_that_proc_would_not_tell(
    rig, solver, breakpoint_event
):
    daemon = rig.daemon("user_events = software breakpoint")
    steps = ["gate", "descend", "exec", solver, "gate", "faults=5000", "hits=77"]
    workload = rig.workload(*steps, user=ALICE)
    plain = daemon.watch(ALICE, pid=workload.pid, events="faults")
    prying = daemon.watch(ALICE, pid=workload.pid, events=["faults", breakpoint_event])
    before = daemon.status()["descriptors"]
    workload.advance()
    wait_until_counted_again(daemon, before)
    workload.finish()
    assert 5000 <= plain.end().totals["faults"] < 5500
    assert prying.end().totals[breakpoint_event] == 0
    assert prying.end().summary["lost_programs"] == ["solver"]


def test_the_accounting_finds_a_hole_that_nothing_else_saw(rig, solver):
    daemon = rig.daemon("user_max_descriptors = 2")  # so no exec is followed
    workload = rig.workload("gate", "descend", "exec", solver, SPIN, "gate", user=ALICE)
    watch = daemon.watch(ALICE, pid=workload.pid, events="task-clock", interval_ns=0)
    workload.advance()
    stream = watch.stop()
    assert_adds_up(stream.summary, "solver", least=WORK - 25 * MS)
    assert stream.summary["incomplete"] == [gap["reason"] for gap in stream.gaps] == ["missed-work"]


def test_one_that_is_running_already_is_counted_or_else_named_and_timed(
    rig, solver, breakpoint_event
):
    daemon = rig.daemon("user_events = software breakpoint")
    workload = rig.workload("descend", "exec", solver, "gate", SPIN, "hits=7", "gate", user=ALICE)
    plain = daemon.watch(ALICE, pid=workload.pid, events="task-clock")
    prying = daemon.watch(ALICE, pid=workload.pid, events=["task-clock", breakpoint_event])
    workload.advance()
    counted, left_out = plain.stop().summary, prying.stop().summary
    assert counted["complete"]
    assert counted["totals"]["task-clock"] > WORK - 50 * MS
    assert_adds_up(left_out, "solver", least=WORK - 50 * MS)
    assert left_out["incomplete"] == ["not-permitted"]
    assert not left_out["totals"][breakpoint_event]


def test_records_that_overflow_accuse_no_program_and_hide_none_from_before(rig, daemon, solver):
    script = (
        "echo ready; read x; ./solver; for i in $(seq 150); do /bin/true; done; echo ready; read x"
    )
    shell = rig.workload("exec", "sh", "-c", script, user=ALICE)
    watch = daemon.watch(pid=shell.pid)
    with daemon.frozen():
        shell.write(b"\n")
        shell.wait_for("ready", 2)
    assert watch.stop().summary["lost_programs"] == ["solver"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("when", ["before", "during", "after"])
def test_across_a_restart(rig, solver, number, when):
    daemon = rig.daemon(store=True)
    steps = ["gate", "descend", "exec", solver, "gate", SPIN, "gate"]
    workload = rig.workload(*steps, user=ALICE)
    params = {"pid": workload.pid, "events": "task-clock", "detach": True}
    watch = daemon.control.call("watch.start", **params)["watch"]
    if when == "before":
        workload.advance()
        until(lambda: "solver" in daemon.saved(), "the loss to be saved")
    daemon.wait_until_saved()
    with daemon.down(number):
        if when == "during":
            workload.advance()
    if when == "after":
        workload.advance()
    workload.advance()
    summary = daemon.control.call("watch.stop", watch=watch)
    assert_adds_up(summary, "solver", least=WORK - 50 * MS)


def test_a_slow_fork_that_is_under_way_is_waited_for(rig, daemon, hit):
    workload = rig.workload("sparse=15000", "gate", "sibling=100", "gate", "reap")
    client = daemon.connect()
    client.watch(pid=workload.pid, events=hit).stop()  # so that the list is planned already
    workload.release()
    watch = client.watch(pid=workload.pid, events=hit)
    workload.finish()
    stream = watch.end()
    assert (stream.totals[hit], stream.summary["complete"]) == (100, True)


@pytest.mark.parametrize(
    "options",
    [["-e", "page-faults"], ["-C", host.usable_cpus()[0]], ["--per-cpu"], ["-I", "1ms"]],
    ids=lambda words: words[0],
)
def test_honest_work_that_counters_partly_miss_raises_no_alarm(rig, daemon, options):
    steps = [f"pin={host.usable_cpus()[-1]}", "spin=60", "forks=300", "blinks=3000", "sparse=3000"]
    ctl = daemon.ctl("run", "-f", "json", "-o", "-", *options, rig.binaries.workload, *steps)
    summary = ctl.stream().summary
    assert summary["complete"]
    assert not {"missed_cpu_ns", "lost_programs", "accounting"} & set(summary)


@pytest.mark.parametrize(
    "steps",
    [["sparse=300", *["sibling=0"] * 250], ["sparse=50000", "sibling=0"]],
    ids=["many", "large"],
)
def test_the_exits_of_processes_from_before_the_attach_raise_no_alarm(rig, daemon, steps):
    """Nobody reaps them, so their system time is read one by one, in whole clock ticks."""
    workload = rig.workload(*steps, "gate", "nap=60000")
    workload.wait_until_asleep()
    children = Path(f"/proc/{workload.pid}/task/{workload.pid}/children").read_text().split()
    watch = daemon.watch(pid=workload.pid, events="task-clock", interval_ns=0)
    workload.close_input()
    for child in children:
        until(lambda child=child: ") Z " in Path(f"/proc/{child}/stat").read_text(), "an exit")
    summary = watch.stop().summary
    assert summary["complete"], summary


@pytest.mark.parametrize("from_exec", [False, True])
def test_work_before_the_attach_or_the_exec_is_not_missed(rig, daemon, from_exec):
    last = ["exec", rig.binaries.workload, "gate"]
    steps = ["gate", "spin=100", *last] if from_exec else ["spin=100", "gate", *last]
    workload = rig.workload(*steps)
    watch = daemon.watch(pid=workload.pid, from_exec=from_exec)
    workload.advance()
    assert watch.stop().summary["complete"]


def test_a_stretch_that_nothing_could_check_is_named(rig, solver):
    daemon = rig.daemon(store=True)
    workload = rig.workload("gate", "descend", "exec", solver, SPIN, user=ALICE)
    watch = daemon.connect(ALICE).detach(pid=workload.pid, events="task-clock")
    with daemon.down():
        workload.finish()
    assert daemon.logged_stream(watch).summary["unchecked_ns"] > WORK
    shown = daemon.ctl("filter", "-f", "table", "--id", watch, daemon.log_dir / "hpcd.jsonl")
    assert "not checked" in shown.out


@pytest.mark.parametrize("readable", [False, True])
def test_run_checks_for_itself_what_ended_while_the_daemon_was_down(rig, solver, readable):
    daemon = rig.daemon(store=True)
    solver.chmod(0o755 if readable else 0o711)
    script = f"echo $$ >&2; read x; ./solver {SPIN}; true"
    ctl = daemon.spawn_ctl("run", "-f", "json", "-o", "-", "sh", "-c", script, user=ALICE)
    ctl.wait_for("\n", stderr=True)
    shell = Path(f"/proc/{ctl.err.split()[0]}/stat")
    with daemon.down():
        ctl.write(b"\n")
        until(lambda: not shell.exists() or ") Z" in shell.read_text(), "the command to end")
    summary = ctl.stream().summary
    assert (summary["complete"], "unchecked_ns" in summary) == (readable, False)
    assert readable or summary["missed_cpu_ns"] >= WORK - 2 * MS


def test_missed_time_that_could_not_be_read_is_not_given_as_0(rig, daemon, solver):
    workload = rig.workload("gate", "exec", solver, SPIN, user=ALICE)
    watch = daemon.watch(ALICE, pid=workload.pid, events="task-clock")
    with daemon.frozen():
        workload.finish()
    summary = watch.end().summary
    assert (summary["lost_programs"], "missed_cpu_ns" in summary) == (["solver"], False)
    assert "cpu_ns" not in summary["accounting"]
