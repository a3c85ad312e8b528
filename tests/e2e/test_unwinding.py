"""The callers of a program that has no frame pointers, in samples and in hpcctl threads."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import ALICE, BOB, LONG_QUEUE, User, host, until
from harness.slurm import Slurm, job
from harness.stacks import check_stacks, of_type, report

pytestmark = pytest.mark.needs("system", "symbols")

COPIES = {"stacks": "cpu-clock", "stack_copies": True}
# As tests/callers.c has them on its stack.
LIKE_AN_ADDRESS, NO_ADDRESS = "5ec2e75ec2e7", "7e577e577e577e57"
OWN = {"_start", "main", "handler", "call_through_made_code", "outer", "compare", "inner"}


@pytest.fixture
def daemon(rig):
    return rig.daemon(LONG_QUEUE)


@pytest.fixture(scope="module")
def programs():
    """A folder with tests/callers.c as `bare`, as `stripped`, and with frame pointers, `linked`."""
    host.require("cc")
    folder, source = host.public_folder(), Path(__file__).parents[1] / "callers.c"
    common = ["cc", "-O1", "-pthread", "-fno-optimize-sibling-calls", source]
    for name, *flags in (
        ("bare", "-fomit-frame-pointer"),
        ("stripped", "-fomit-frame-pointer", "-s"),
        ("linked", "-O0"),
    ):
        subprocess.run([*common, *flags, "-o", folder / name], check=True)
        (folder / name).chmod(0o755)
    yield folder
    shutil.rmtree(folder)


def start(rig, program, how, **options):
    process = rig.spawn(program, how, **options)
    process.wait_for("ready")
    return process


def sample(daemon, process, *options, user=None):
    watch = ("watch", "--pid", process.pid, "--stacks", "cpu-clock:u", "-fjson", *options)
    ctl = daemon.spawn_ctl(*watch, user=user)
    ctl.wait_for('"type":"stack"', 40)
    ctl.signal(signal.SIGINT)
    stream = ctl.stream()
    check_stacks(stream)
    assert '"copy"' not in ctl.out and LIKE_AN_ADDRESS not in ctl.out
    return stream.records


def chains(rig, records, *options):
    lines = report(rig, records, "--folded", *options).out.splitlines()
    return [line.rsplit(" ", 1)[0].split(";") for line in lines]


def own_calls(rig, records):
    return {" ".join(name for name in chain if name in OWN) for chain in chains(rig, records)}


@pytest.mark.parametrize(
    ("how", "calls"),
    [
        ("plain", "_start main outer compare inner"),
        ("thread", "outer compare inner"),
        ("signal", "_start main handler outer compare inner"),
    ],
)
def test_every_chain_is_whole(rig, daemon, programs, how, calls):
    records = sample(daemon, start(rig, programs / "bare", how, user=ALICE), user=ALICE)
    assert {stack["whole"] for stack in of_type(records, "stack")} == {True}
    assert own_calls(rig, records) == {calls}
    assert "broken" not in report(rig, records, "--functions").err


def test_a_command_is_unwound_with_no_service(rig, programs):
    log = rig.new_path("log")
    script = f"{programs}/bare plain &"
    script += f' until [ $(grep -c "stack.*pid.:$!," {log}) -gt 200 ]; do sleep .1; done; kill $!'
    options = ("--stacks", "cpu-clock", "-fjson", "-o", log)
    rig.private_ctl("run", *options, "--", "sh", "-c", script)
    records = [json.loads(line) for line in log.read_text().splitlines()]
    assert "_start main outer compare inner" in own_calls(rig, records)


@pytest.mark.needs("cgroup2")
def test_a_jobs_ranks_are_unwound_for_its_owner_across_a_restart(rig, programs):
    daemon, cgroup = rig.daemon(LONG_QUEUE, store=True), rig.cgroup("job", ALICE)
    ranks = [{"PMI_RANK": str(rank), "PMI_SIZE": "2"} for rank in range(2)]
    for marks in ranks:
        cgroup.add(start(rig, programs / "bare", "plain", user=ALICE, env=marks).pid)
    daemon.jobs.start("7", cgroup, uid=ALICE.uid)
    options = ("--stacks", "cpu-clock", "--stack-rate", 100, "-fjson")
    ctl = daemon.spawn_ctl("watch", "--job", "7", *options, user=ALICE)
    ctl.wait_for('"whole":true')
    daemon.wait_until_saved()
    daemon.restart()
    ctl.wait_for('"reason":"restart","stacks":true')
    for rank in range(2):
        unwound = f'"rank":{rank},"whole":true'
        ctl.wait_for(unwound, ctl.out.count(unwound) + 1)
    ctl.signal(signal.SIGINT)
    records = ctl.stream().records
    assert '"copy"' not in ctl.out and LIKE_AN_ADDRESS not in daemon.saved()
    assert "_start main outer compare inner" in own_calls(rig, records)
    assert "Mostly in" in report(rig, records, "--html", "-").out


def test_chains_that_are_broken_are_counted_in_every_view(rig, daemon, programs):
    cut = sample(daemon, start(rig, programs / "bare", "deep"))
    assert {chain[1] for chain in chains(rig, cut)} == {"[broken]"}
    assert own_calls(rig, cut) == {"outer compare inner"}
    for view in ("--folded", "--functions", "--libraries"):
        assert "(100.0%) are broken" in report(rig, cut, view).err
    assert "(100.0%) are broken" in report(rig, cut, "--html", "-").out
    assert {row["broken"] for row in report(rig, cut, "--functions", "-fjson").records} == {1}


def test_frame_pointers_go_on_where_the_copy_ends(rig, daemon, programs):
    process = start(rig, programs / "linked", "thread")
    assert "whole" not in of_type(sample(daemon, process, "--no-unwind"), "stack")[0]
    process.kill()
    records = sample(daemon, start(rig, programs / "linked", "recursion"))
    assert {(chain.count("recurse"), "main" in chain) for chain in chains(rig, records)} == {
        (61, True)
    }


def test_nameless_code_is_summed_by_file_and_ranks_are_told_apart(rig, daemon, programs):
    records = []
    for rank in (10, 9):
        marks = {"PMI_RANK": str(rank), "PMI_SIZE": "11"}
        process = start(rig, programs / "stripped", "plain", env=marks)
        records += sample(daemon, process)
        process.kill()
    assert {chain[1] for chain in chains(rig, records)} == {"_start"}
    rows = report(rig, records, "--functions", "-fjson").records
    own = {row["function"]: row["total"] for row in rows if "stripped" in (row["file"] or "")}
    assert own == {"_start": 1, "[stripped]": 1}
    assert ";stripped+0x" in report(rig, records, "--folded", "--offsets").out
    rows = report(rig, records, "--libraries", "--per-rank", "-fjson").records
    totals = [(row["rank"], row["total"]) for row in rows if row["library"] == "stripped"]
    assert totals == [(9, 1), (10, 1)]
    assert sum(row["self"] for row in rows) == pytest.approx(2, abs=1e-4)
    assert {c[0] for c in chains(rig, records, "--per-rank", "--rank", 9)} == {"[rank 9]"}
    assert "no stacks of that rank" in report(rig, records, "--folded", "--rank", 0, status=1).err


def test_code_that_a_program_made_is_named_by_its_own_perf_map(rig, daemon, programs):
    process = start(rig, programs / "bare", "made", user=ALICE)
    records = sample(daemon, process, user=ALICE)
    assert own_calls(rig, records) == {"_start main call_through_made_code outer compare inner"}
    listing = Path(f"/tmp/perf-{process.pid}.map")
    try:
        listing.write_text(process.out.splitlines()[0] + "\n")
        listing.chmod(0o644)
        for owner, name in ((BOB, "[anonymous]"), (ALICE, "py::solve:/home/a@b/x.py")):
            os.chown(listing, owner.uid, 0)
            assert {chain[chain.index("outer") - 1] for chain in chains(rig, records)} == {name}
    finally:
        listing.unlink()


def first_stack(watch):
    return watch.wait_for(lambda found: found["type"] == "stack", "a stack")


def test_only_who_asked_gets_a_copy_and_it_has_only_addresses(rig, programs):
    daemon = rig.daemon(LONG_QUEUE + "admin_group = 59200")
    pid = start(rig, programs / "bare", "plain", user=ALICE).pid
    watch = daemon.watch(ALICE, pid=pid, **COPIES)
    copy = first_stack(watch)["copy"]
    assert LIKE_AN_ADDRESS in copy and NO_ADDRESS not in copy
    for user in (None, ALICE):
        assert "copy" not in first_stack(daemon.connect(user).subscribe(watch.id))
    watch.stop()
    error = daemon.connect(ALICE).refused("watch.start", pid=pid, detach=True, **COPIES)
    assert "never logged" in error.message
    for admin, copied in (
        (User(BOB.uid, 59200), False),
        (User(ALICE.uid, ALICE.gid, (59200,)), True),
    ):
        watch = daemon.watch(admin, pid=pid, **COPIES)
        assert ("copy" in first_stack(watch)) == ("copy_bytes" in watch.header["stacks"]) == copied
        watch.stop()
    whole_node = daemon.watch(User(BOB.uid, 59200), system=True, **COPIES)
    assert "copy" not in first_stack(whole_node)
    assert all(LIKE_AN_ADDRESS not in json.dumps(kept) for kept in (daemon.log(), daemon.saved()))


def test_the_rate_and_then_the_copy_give_way_to_the_quota(rig):
    cpu = str(host.usable_cpus()[0])
    # Half is for rings: one of 512 KiB, and small ones on the CPUs that are only followed.
    daemon = rig.daemon(f"user_max_stack_memory = {2 * (600 + 192 * (os.cpu_count() - 1))}K")
    pid = rig.workload("gate", user=ALICE).pid
    for asked, rate, size in ((None, 127, 32768), (250, 250, 16384), (1000, 1000, None)):
        params = {"stack_rate": asked} if asked else {}
        watch = daemon.watch(ALICE, pid=pid, cpus=cpu, **COPIES, **params)
        assert (watch.header["stacks"]["rate"], watch.header["stacks"].get("copy_bytes")) == (
            rate,
            size,
        )
        watch.stop()


def hang(rig, programs, **options):
    process = start(rig, programs / "bare", "hang", **options)

    def settled():
        tasks = list(Path(f"/proc/{process.pid}/task").iterdir())
        calls = [(task / "syscall").read_text().split()[0] for task in tasks]
        children = [pid for task in tasks for pid in (task / "children").read_text().split()]
        waits = [Path(f"/proc/{pid}/syscall").read_text().split()[0] for pid in children]
        paused = waits and waits[0].isdigit() and calls.count(waits[0]) == 3
        return paused and "D" in process.states()

    until(settled, "its threads to wait")
    return process


def traceable(user):
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    return user if not scope.exists() or scope.read_text() == "0\n" else None


def places(done):
    """The number of threads, by their state and the program's own innermost function."""
    names = {"sleeper", "MPI_Recv", "inner"}
    found = {}
    for group in done.records[0]["groups"]:
        key = group["state"], [None, *(name for name in group["frames"] if name in names)][-1]
        found[key] = max(found.get(key, 0), len(group["threads"]))
    return found


def test_threads_are_grouped_by_where_they_are_and_none_is_left_stopped(rig, programs):
    user = traceable(ALICE)
    process = hang(rig, programs, user=user, env={"PMI_RANK": "3"})
    threads = (rig.binaries.hpcctl, "threads", "--pid", process.pid)
    found = places(rig.run(*threads, "-fjson", user=user))
    assert found[("spinning", "MPI_Recv")] == 1 and found[("sleeping", "sleeper")] == 3
    text = rig.run(*threads, user=user).out
    assert "1 thread of bare, rank 3: spinning (" in text and "    MPI_Recv\n    main\n" in text
    assert "1 thread of bare, rank 3: blocked in state D" in text
    assert process.states() <= {"R", "S", "D"}
    assert "no stack: it belongs to another user" in rig.run(*threads, user=BOB).out
    assert "no process" in rig.run(*threads[:-1], 1 << 30, status=1).err
    assert "one of --job and --pid" in rig.run(*threads[:2], status=2).err


def test_a_stopped_process_stays_as_it_was(rig, programs):
    process = start(rig, programs / "bare", "plain")
    process.signal(signal.SIGSTOP)
    until(lambda: process.states() == {"T"}, "it to stop")
    done = rig.run(rig.binaries.hpcctl, "threads", "--pid", process.pid, "-fjson")
    assert places(done) == {("stopped", "inner"): 1}
    until(lambda: process.states() == {"T"}, "it to be stopped still")
    process.signal(signal.SIGCONT)
    until(lambda: process.states() == {"R"}, "it to run")


@pytest.mark.needs("cgroup2")
def test_a_jobs_threads_are_asked_of_each_node(rig, programs):
    nodes = []
    for rank in range(2):
        daemon, cgroup = rig.daemon(), rig.cgroup(f"n{rank}")
        daemon.jobs.start("7", cgroup)
        cgroup.add(hang(rig, programs, env={"PMI_RANK": str(rank)}).pid)
        nodes.append({"HPCD_SOCKET": str(daemon.socket)})
    assert "3 threads of bare, rank 1: sleeping" in daemon.ctl("threads", "-j7", "--local").out
    slurm = Slurm(rig.folder / "slurm")
    running = [job(7, int(time.time()), UID=os.getuid(), State="RUNNING", NNodes=2)]
    env = slurm.env | {"PATH": f"{rig.binaries.hpcctl.parent}:{slurm.env['PATH']}"}
    slurm.know(queue=running, nodes=nodes)
    text = rig.run(rig.binaries.hpcctl, "threads", "-j7", env=env).out
    assert "2 threads of bare, ranks 0-1: spinning" in text
    assert "6 threads of bare, ranks 0-1: sleeping" in text
    slurm.know(queue=running, nodes=[nodes[0], {"HPCD_SOCKET": str(rig.folder / "absent")}])
    done = rig.run(rig.binaries.hpcctl, "threads", "-j7", env=env, status=1)
    assert "rank 0: spinning" in done.out and "1 of its 2 nodes" in done.err
