"""I/O, time blocked and programs. The known answers are dd's, and the kernel's own for a zombie."""

import os
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
from harness import ALICE, BOB, MS, check_stream, host, parse_lines, stalled_fuse, until

pytestmark = pytest.mark.needs("cgroup2")

CONFIG = "job_events = task-clock\njob_interval = 20ms\nmeasure_interval = 20ms\nlog_delay = 0\n"
IO = {
    "io.read_bytes": "rchar",
    "io.write_bytes": "wchar",
    "io.read_calls": "syscr",
    "io.write_calls": "syscw",
    "io.storage_read_bytes": "read_bytes",
    "io.storage_write_bytes": "write_bytes",
}
WRITTEN, BLOCKED = "io.write_bytes", "io.blocked_ns"
DD = "dd if=/dev/zero of=/dev/null bs=1001 count=7 status=none"
# Thirty brief processes, ten of them below a shell that is itself brief.
SCRIPT = f"for i in 1 2 3 4 5 6 7 8 9 10; do {DD}; {DD}; ({DD}; :); done"
SCRIPT_BYTES, SCRIPT_CALLS = 30 * 7007, 30 * 7

on_bpf = pytest.mark.engines("bpf")


@pytest.fixture
def daemon(rig):
    return rig.daemon(CONFIG, store=True)


def kernels(pid):
    fields = dict(line.split(": ") for line in Path(f"/proc/{pid}/io").read_text().splitlines())
    return {name: int(fields[key]) for name, key in IO.items()}


def io_of(summary):
    return {name: summary["measured"][name] for name in IO}


def inexact(summary):
    return {*summary.get("measured_at_least", []), *summary.get("measured_estimates", [])} & {*IO}


def programs(summary):
    return {row["name"]: row for row in summary["programs"]}


def shell(rig, script, cgroup=None, user=None):
    """It is moved only once its "ready" has been counted."""
    workload = rig.workload("gate", "exec", "sh", "-c", script, user=user)
    workload.wait_until_asleep()
    if cgroup:
        cgroup.add(workload.pid)
    return workload


def run_to_end(workload):
    """Returns what it has done from its gate on, and leaves it a zombie."""
    before = kernels(workload.pid)
    workload.close_input()
    os.waitid(os.P_PID, workload.pid, os.WEXITED | os.WNOWAIT)
    return {name: count - before[name] for name, count in kernels(workload.pid).items()}


def wait_for_look(watch):
    watch.wait_for(lambda record: {WRITTEN, BLOCKED} & {*record.get("measured", {})}, "a look")


def written_so_far(watch):
    return sum(record.get("measured", {}).get(WRITTEN, 0) for record in watch.records)


def wait_for_written(daemon, n):
    """The summary so far. That of a stop has lower bounds if its look takes over half a second."""

    def reached():
        summary = daemon.jobs.show("7")
        return (summary.get("measured", {}).get(WRITTEN) or 0) >= n and summary

    return until(reached, f"{n} bytes")


@on_bpf
def test_a_jobs_brief_processes_count_once_and_by_name(rig, daemon, cgroup):
    daemon.jobs.start("7", cgroup)
    with daemon.frozen():
        truth = run_to_end(shell(rig, SCRIPT, cgroup=cgroup.child("step").child("task")))
        cgroup.remove()
    until(lambda: daemon.jobs.running()["7"]["state"] == "idle", "the removal to be seen")
    summary = wait_for_written(daemon, SCRIPT_BYTES)
    assert io_of(daemon.jobs.stop("7")) == truth
    assert (truth[WRITTEN], truth["io.write_calls"]) == (SCRIPT_BYTES, SCRIPT_CALLS)
    assert (io_of(summary), inexact(summary)) == (truth, set())
    table = programs(summary)
    assert not summary["programs_sampled"]
    assert {name: row["write_bytes"] for name, row in table.items() if row["write_bytes"]} == {
        "dd": SCRIPT_BYTES
    }
    assert (table["dd"]["processes"], table["dd"]["threads"], table["sh"]["processes"]) == (
        30,
        30,
        11,
    )
    assert sum(row["read_bytes"] for row in table.values()) == truth["io.read_bytes"]
    times = [row["cpu_ns"] for row in summary["programs"]]
    assert times == sorted(times, reverse=True)
    assert 0 < table["dd"]["cpu_ns"] <= summary["usage"]["cpu_ns"]


@on_bpf
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_a_job_is_exact_across_a_restart_in_which_its_cgroup_goes(rig, daemon, cgroup, how):
    daemon.jobs.start("7", cgroup)
    daemon.wait_until_saved()
    run_to_end(shell(rig, SCRIPT, cgroup=cgroup))
    wait_for_written(daemon, SCRIPT_BYTES)
    with daemon.down(how):
        run_to_end(shell(rig, SCRIPT, cgroup=cgroup))
        cgroup.remove()
    summary = wait_for_written(daemon, 2 * SCRIPT_BYTES)
    assert daemon.jobs.stop("7")["measured"][WRITTEN] == 2 * SCRIPT_BYTES
    assert (summary["measured"][WRITTEN], inexact(summary)) == (2 * SCRIPT_BYTES, set())
    dd = programs(summary)["dd"]
    assert (dd["write_bytes"], dd["processes"]) == (2 * SCRIPT_BYTES, 60)


@on_bpf
def test_a_restart_with_no_store_gives_lower_bounds(rig, cgroup):
    daemon = rig.daemon(CONFIG)
    daemon.jobs.start("7", cgroup)
    run_to_end(shell(rig, SCRIPT, cgroup=cgroup))
    wait_for_written(daemon, SCRIPT_BYTES)
    with daemon.down():
        run_to_end(shell(rig, DD, cgroup=cgroup))
    until(lambda: daemon.jobs.show("7")["programs_sampled"], "a look")
    summary = daemon.jobs.show("7")
    assert (summary["measured"][WRITTEN], WRITTEN in inexact(summary)) == (SCRIPT_BYTES, True)


THREADS = """
import os, sys, threading
null, turn = os.open("/dev/null", os.O_WRONLY), threading.Barrier(4)
def write():
    for size in (1, 100, 10000):
        turn.wait(), os.write(null, bytes(size)), turn.wait()
threads = [threading.Thread(target=write) for _ in range(3)]
for thread in threads:
    thread.start()
for _ in range(3):
    turn.wait(), turn.wait(), os.write(1, b"."), sys.stdin.read(1)
"""


@on_bpf
def test_threads_count_only_while_their_process_is_in_the_cgroup(rig, daemon, cgroup):
    watch = daemon.watch(cgroup=cgroup.name, events="task-clock", interval_ns=20 * MS)
    wait_for_look(watch)
    process = rig.spawn(sys.executable, "-c", THREADS)
    for n, place in enumerate([cgroup, rig.cgroup("elsewhere")], 1):
        process.wait_for("." * n)
        until(lambda n=n: kernels(process.pid)["io.write_calls"] == 4 * n, "its write to return")
        place.add(process.pid)
        process.write(b"x")
    process.wait_for("...")
    measured = watch.stop().summary["measured"]
    assert (measured[WRITTEN], measured["io.write_calls"]) == (301, 4)


@on_bpf
def test_a_watch_of_a_cgroup_has_only_its_own_stretch(rig, daemon, cgroup):
    run_to_end(shell(rig, SCRIPT, cgroup=cgroup))
    later = shell(rig, DD, cgroup=cgroup)
    watch = daemon.watch(cgroup=cgroup.name, events="task-clock", interval_ns=20 * MS)
    wait_for_look(watch)
    truth = run_to_end(later)
    summary = watch.stop().summary
    assert (io_of(summary), inexact(summary)) == (truth, set())
    assert programs(summary)["dd"]["processes"] == 1


@on_bpf
def test_many_programs_leave_the_table_bounded_and_room_for_a_heavy_one(rig, daemon, cgroup):
    daemon.jobs.start("7", cgroup)
    for i in range(50):
        (rig.folder / f"tool{i}").symlink_to(shutil.which("dd"))
    heavy = rig.folder / 'heavy "\x1b'
    heavy.symlink_to(rig.binaries.workload)
    script = f"for tool in ./tool*; do $tool {DD[3:]}; done"
    run_to_end(shell(rig, script, cgroup=cgroup))
    spinner = rig.workload("gate", "exec", heavy, "spin=100000", cgroup=cgroup)
    spinner.release()
    until(lambda: [*programs(daemon.jobs.show("7"))][:1] == [heavy.name], "it to lead")
    summary = daemon.jobs.show("7")
    assert (len(summary["programs"]), summary["programs"][-1]["name"]) == (13, None)
    assert summary["programs_sampled"]
    assert sum(row["write_bytes"] for row in summary["programs"]) == 50 * 7007
    assert (summary["measured"][WRITTEN], inexact(summary)) == (50 * 7007, set())


def test_without_bpf_a_job_has_a_lower_bound_with_no_child_twice(rig, daemon, cgroup):
    daemon.jobs.start("7", cgroup)
    step = f"{DD}; read line"
    workload = shell(rig, f"({step}); ({step}); {step}", cgroup=cgroup)
    before = kernels(workload.pid)[WRITTEN]
    until(lambda: daemon.jobs.show("7")["programs"], "a look to find it")
    written = []
    for n in (1, 2, 3):
        workload.write(b"x" if n == 1 else b"\n")
        written.append(wait_for_written(daemon, n * 7007)["measured"][WRITTEN] - n * 7007)
    workload.write(b"\n")
    workload.finish()
    summary = daemon.jobs.stop("7")
    # What it did before it was moved in counts unless a look came between.
    assert {*written, summary["measured"][WRITTEN] - 3 * 7007} in ({0}, {before})
    assert (WRITTEN in inexact(summary), summary["programs_sampled"]) == (True, True)
    assert programs(summary)["sh"]["processes"] >= 2


def run_summary(ctl, *command, user=None):
    done = ctl("run", "-e", "task-clock", "-f", "json", "--", *command, user=user)
    return check_stream(parse_lines(done.err[done.err.index("{") :])).summary


@pytest.mark.parametrize("user", [None, ALICE], ids=["root", "user"])
@pytest.mark.parametrize("service", [True, False], ids=["service", "private"])
def test_run_has_the_whole_trees_io_and_cpu_time(rig, service, user):
    ctl = rig.daemon().ctl if service else rig.private_ctl
    script = f"{SCRIPT}; {rig.binaries.workload} spin=50; :"
    summary = run_summary(ctl, "sh", "-c", script, user=user)
    measured = summary["measured"]
    assert (measured[WRITTEN], measured["io.write_calls"]) == (SCRIPT_BYTES, SCRIPT_CALLS)
    assert not inexact(summary)
    assert sum(row["write_bytes"] for row in summary["programs"]) == SCRIPT_BYTES
    assert summary["programs_sampled"]
    # Each of the children's two times is rounded down to 10 ms.
    assert measured["cpu.user_ns"] + measured["cpu.system_ns"] >= 30 * MS

    summary = run_summary(ctl, *DD.split(), user=user)
    assert summary["measured"][WRITTEN] == programs(summary)["dd"]["write_bytes"] == 7007
    assert "hpcctl" not in programs(summary)


@on_bpf
@pytest.mark.parametrize("user", [None, ALICE], ids=["root", "user"])
def test_run_on_bpf_names_every_process_and_has_orphans(rig, daemon, user):
    summary = run_summary(daemon.ctl, "sh", "-c", SCRIPT, user=user)
    assert {name: row["processes"] for name, row in programs(summary).items()} == {
        "dd": 30,
        "sh": 11,
    }
    assert programs(summary)["dd"]["write_bytes"] == summary["measured"][WRITTEN] == SCRIPT_BYTES
    assert (summary["programs_sampled"], inexact(summary)) == (False, set())

    # The pipe is closed when the orphan has ended.
    summary = run_summary(daemon.ctl, "sh", "-c", f"({DD} 3>&1 &) | cat", user=user)
    assert summary["measured"][WRITTEN] == 7007


@on_bpf
def test_run_on_bpf_tells_nothing_of_a_set_uid_program_but_its_totals(rig, daemon):
    script = f"{DD}; {rig.setuid_workload(BOB, ALICE)} exec {DD}; :"
    summary = run_summary(daemon.ctl, "sh", "-c", script, user=ALICE)
    written = {name: row["write_bytes"] for name, row in programs(summary).items()}
    assert (written, summary["programs_sampled"]) == ({"dd": 7007, "sh": 0, None: 7007}, True)


def test_an_orphan_is_followed_and_leaves_a_lower_bound(rig, daemon):
    fifo = rig.folder / "fifo"
    os.mkfifo(fifo)
    script = f"( (read a; {DD}; read b) <{fifo} & echo $!; read c); echo left; read d"
    workload = shell(rig, script)
    workload.release()
    with fifo.open("w", buffering=1) as pipe:
        workload.wait_for("\n", 2)
        orphan = Path("/proc", workload.out.split()[1])
        watch = daemon.watch(pid=workload.pid, events="task-clock", interval_ns=20 * MS)
        wait_for_look(watch)
        workload.write(b"\n")
        workload.wait_for("left")
        pipe.write("\n")
        until(lambda: watch.take() and written_so_far(watch) >= 7007, "the orphan's I/O")
    until(lambda: not orphan.exists(), "the orphan to be reaped")
    summary = watch.stop().summary
    assert 7007 <= summary["measured"][WRITTEN] <= 7007 + len(workload.out)
    assert WRITTEN in inexact(summary)


def interrupted_ns():
    return sum(map(int, Path("/proc/stat").read_text().split()[6:9])) * 10 * MS


def test_an_orphan_that_no_look_finds_leaves_lower_bounds(rig):
    spin = "import time\nwhile time.process_time() < 0.5: pass"
    script = f'{DD}; ("$0" -c "$1" 3>&1 &) | cat'
    before = interrupted_ns()
    summary = run_summary(rig.private_ctl, "sh", "-c", script, sys.executable, spin)
    hidden = interrupted_ns() - before > 400 * MS
    assert summary["totals"]["task-clock"] >= 450 * MS
    assert summary["measured"][WRITTEN] == 7007
    assert WRITTEN in inexact(summary) or hidden


def test_a_user_gets_no_io_of_a_set_uid_child_while_it_runs(rig, daemon):
    other = rig.setuid_workload(BOB, ALICE)
    workload = shell(rig, f"{other} gate; :", user=ALICE)
    watches = [
        daemon.watch(user, pid=workload.pid, events="task-clock", interval_ns=20 * MS)
        for user in (ALICE, None)
    ]
    for watch in watches:
        wait_for_look(watch)
    workload.advance()
    child = int(Path(f"/proc/{workload.pid}/task/{workload.pid}/children").read_text())
    until(lambda: kernels(child)[WRITTEN] == len("ready\n"), "its write to return")
    users, admins = (watch.stop().summary for watch in watches)
    assert (admins["measured"][WRITTEN], inexact(admins)) == (len("ready\n"), set())
    assert users["measured"][WRITTEN] is None
    assert sum(row["write_bytes"] for row in users["programs"]) == 0


@pytest.mark.engines
@pytest.mark.needs("fuse")
def test_a_wait_for_a_stalled_file_system_is_blocked_and_a_sleep_is_not(rig, daemon, cgroup):
    server = rig.spawn("unshare", "--mount", sys.executable, stalled_fuse.__file__, rig.folder)
    server.wait_for("\n")
    client = int(server.out)
    until(lambda: "request_wait" in Path(f"/proc/{client}/wchan").read_text(), "it to wait")
    cgroup.add(client)
    idle = rig.cgroup("idle")
    rig.workload("gate", cgroup=idle).wait_until_asleep()

    began = time.monotonic_ns()
    targets = [{"cgroup": cgroup.name}, {"pid": client}, {"cgroup": idle.name}]
    watches = [daemon.watch(**each, events="task-clock", interval_ns=20 * MS) for each in targets]
    for watch in watches:
        wait_for_look(watch)
    seen = time.monotonic_ns()
    time.sleep(0.1)
    least = time.monotonic_ns() - seen
    *stalled, asleep = (watch.stop().summary for watch in watches)
    for summary in stalled:
        assert least <= summary["measured"][BLOCKED] <= time.monotonic_ns() - began
        assert BLOCKED in summary["measured_estimates"]
    assert asleep["measured"][BLOCKED] == 0


def test_job_processes_are_for_the_owner_and_admins(rig, daemon, cgroup):
    daemon.jobs.start("7", cgroup, uid=ALICE.uid)
    cpu = host.usable_cpus()[-1]
    asleep = rig.workload(f"pin={cpu}", "gate", cgroup=cgroup.child("step"), user=ALICE)
    asleep.wait_until_asleep()
    busy = rig.workload("gate", "spin=100000", cgroup=cgroup)
    busy.release()

    def listed(client):
        reply = client.call("job.processes", job="7")
        assert not reply["more"]
        return {item.pop("pid"): item for item in reply["processes"]}

    owner = daemon.connect(ALICE)
    until(lambda: listed(owner)[busy.pid]["state"] == "R", "it to run")
    found = listed(daemon.control)
    assert found.keys() == {asleep.pid, busy.pid}
    resident = int(Path(f"/proc/{asleep.pid}/statm").read_text().split()[1])
    assert found[asleep.pid] == {
        "name": "workload",
        "state": "S",
        "cpu": cpu,
        "cpus": str(cpu),
        "threads": 1,
        "cpu_ns": int(Path(f"/proc/{asleep.pid}/schedstat").read_text().split()[0]),
        "memory_bytes": resident * os.sysconf("SC_PAGE_SIZE"),
    }
    assert "no job '7' of yours" in daemon.connect(BOB).refused("job.processes", job="7").message
