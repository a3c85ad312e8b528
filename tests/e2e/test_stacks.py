"""Stack samples: what they show, who may have them, and what is said of those that are missing."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from harness import ALICE, BOB, LONG_QUEUE, MS, host, until
from harness.stacks import check_split, check_stacks, of_type, report, shares

pytestmark = pytest.mark.needs("system")

KERNEL = 1 << 63
# 4,000 samples put 3 points at over four standard deviations.
FAST = {"stacks": "cpu-clock:u", "stack_rate": 9973}
FAST_OPTIONS = ("--stacks", "cpu-clock:u", "--stack-rate", 9973)
EACH_FAULT = {"stacks": "page-faults", "stack_period": 1}


@pytest.fixture
def daemon(rig):
    return rig.daemon(LONG_QUEUE)


@pytest.fixture(scope="module")
def split():
    """A folder with tests/split.c built as `pie`, as `fixed`, and as `shared` with a library."""
    host.require("cc")
    folder, source = host.public_folder(), Path(__file__).parents[1] / "split.c"
    for name, *flags in (
        ("pie", "-fPIE", "-pie"),
        ("fixed", "-no-pie"),
        ("libminor.so", "-DLIBRARY", "-fPIC", "-shared"),
        ("shared", "-DWITHOUT_MINOR", folder / "libminor.so"),
    ):
        common = ["cc", "-O0", "-pthread", "-Wl,--build-id", "-o", folder / name, source]
        subprocess.run([*common, *flags], check=True)
        (folder / name).chmod(0o755)
    yield folder
    shutil.rmtree(folder)


def record(daemon, *args, **options):
    return daemon.ctl("run", "-f", "json", "-o", "-", *args, **options).stream()


def wait_for_stack(watch, pid=None, start=0):
    def wanted(found):
        return found["type"] == "stack" and pid in (None, found["pid"])

    return watch.wait_for(wanted, "a stack", start)


def leaves(rig, records):
    return set(shares(rig, records))


@pytest.mark.needs("symbols")
@pytest.mark.parametrize(
    ("program", "how"), [("pie", "threads"), ("fixed", "child"), ("shared", "plain")]
)
def test_a_three_to_one_split_is_reported(rig, daemon, split, program, how):
    interval = "500us" if how == "plain" else "0"
    stream = record(daemon, *FAST_OPTIONS, "-I", interval, "--", split / program, how, 400)
    stacks = check_stacks(stream)
    check_split(shares(rig, stream.records))
    folded = dict(
        line.rsplit(" ", 1) for line in report(rig, stream.records, "--folded").out.splitlines()
    )
    assert sum(map(int, folded.values())) == sum(stack["period"] for stack in stacks)
    roots = {line.split(";")[0] for line in folded if line.endswith(";alternate;major")}
    assert roots == ({"one", "two"} if how == "threads" else {program})
    if how == "threads":
        log = "".join(json.dumps(found) + "\n" for found in stream.records).encode()
        kept = rig.run(rig.binaries.hpcctl, "filter", "-T", "two", stdin=log).out
        piped = rig.run(rig.binaries.hpcctl, "report", "--folded", stdin=kept.encode()).out
        assert piped.splitlines() == [f"{k} {n}" for k, n in folded.items() if k[:4] == "two;"]
    if how == "child":
        (fork,) = of_type(stream.records, "fork")
        assert fork["ppid"] == fork["target_pid"] == stream.header["pid"] != fork["pid"]
        assert {e["pid"] for e in of_type(stream.records, "exit")} == {fork["pid"], fork["ppid"]}


@pytest.mark.needs("symbols")
def test_a_process_that_was_already_running_is_reported_to_its_owner(rig, split):
    daemon = rig.daemon(LONG_QUEUE + "user_max_stack_rate = 10000")
    process = rig.spawn(split / "shared", "wait", 400, user=ALICE)
    process.wait_for("ready")
    watch = daemon.watch(ALICE, pid=process.pid, **FAST)
    process.write(b"\n")
    stream = watch.end()
    check_stacks(stream)
    assert [task["comm"] for task in of_type(stream.records, "task")][0] == "shared"
    check_split(shares(rig, stream.records))


@pytest.mark.needs("symbols", "cgroup2")
@pytest.mark.parametrize("target", ["system", "cgroup", "job"])
def test_a_wider_target_has_the_tasks_that_were_there(rig, daemon, split, cgroup, target):
    inside, outside = (rig.spawn(split / "pie", "wait", ms) for ms in (60_000, 150))
    inside.wait_for("ready")
    outside.wait_for("ready")
    cgroup.add(inside.pid)
    daemon.jobs.start("7", cgroup)
    where = {"system": True, "cgroup": str(cgroup.path), "job": "7"}[target]
    watch = daemon.watch(**{target: where}, stacks="cpu-clock:u")
    for process in (inside, outside):
        process.write(b"\n")
    # Its mappings may be looked up only after its first stacks, so it must live until then.
    watch.wait_for(lambda found: (found["type"], found.get("pid")) == ("map", inside.pid), "a map")
    for _ in range(150):
        wait_for_stack(watch, inside.pid, len(watch.records))
    assert outside.wait() == 0
    stream = watch.stop()
    pids = {stack["pid"] for stack in check_stacks(stream)}
    assert (outside.pid in pids) == (target == "system")
    own = [found for found in stream.records if found.get("pid", inside.pid) == inside.pid]
    assert {"major", "minor"} <= leaves(rig, own)


@pytest.mark.needs("cgroup2")
def test_a_job_is_sampled_in_each_cgroup_that_it_comes_to_have(rig, daemon):
    cgroup = rig.subtree / "job"
    daemon.jobs.start("7", cgroup)
    watch = daemon.watch(job="7", stacks="cpu-clock")
    for _ in range(2):
        cgroup.make()
        workload = rig.workload("gate", "spin=60000", cgroup=cgroup)
        workload.release()
        wait_for_stack(watch, workload.pid)
        workload.kill()
        cgroup.remove()
    daemon.jobs.stop("7")
    assert watch.end().summary["stacks"]["gaps"] == ["late-attach"]


def test_a_period_takes_every_nth_event_and_two_events_are_told_apart(rig, daemon):
    workload = rig.workload("gate", "faults=1", "gate", "faults=1000", "trickle=30", "gate")
    workload.advance()
    first = daemon.watch(pid=workload.pid, stacks="cs")  # starts a thread, which stays
    first.stop()
    before = {fd: to for fd, to in daemon.descriptors().items() if "perf_event" not in to}
    watch = daemon.watch(pid=workload.pid, stacks="page-faults,cs", stack_period=10)
    workload.advance()
    stream = watch.stop()
    events = [stack["event"] for stack in check_stacks(stream) if stack["period"] == 10]
    # Each CPU counts its own way to ten.
    short = len(host.usable_cpus())
    for event, counted in (("page-faults", "page-faults"), ("cs", "context-switches")):
        assert 0 <= stream.totals[counted] // 10 - events.count(event) < short
    assert "-e gives those of cs" in report(rig, stream.records, "--folded").err
    assert "choose with -e among" in report(rig, stream.records, "--folded", "-ex", status=1).err
    watch.client.close()
    daemon.settle(before)


@pytest.mark.needs("symbols")
def test_a_program_that_starts_on_a_cpu_that_is_not_sampled_is_known(rig, daemon, split):
    if len(host.usable_cpus()) < 2:
        pytest.skip("needs two CPUs")
    first, second = host.usable_cpus()[:2]
    workload = rig.workload(f"pin={first}", "gate", "exec", split / "pie", "wait", 100)
    watch = daemon.watch(pid=workload.pid, cpus=str(second), **FAST)
    workload.advance()
    os.sched_setaffinity(workload.pid, {second})
    workload.write(b"\n")
    stream = watch.end()
    assert {stack["cpu"] for stack in check_stacks(stream)} == {second}
    lines = report(rig, stream.records, "--folded").out.splitlines()
    assert any(line.startswith("pie;") and ";alternate;major " in line for line in lines)


def test_cpus_that_are_not_sampled_are_left_alone_where_the_quota_is_short(rig):
    if len(host.usable_cpus()) < 2:
        pytest.skip("needs two CPUs")
    first, second = host.usable_cpus()[:2]
    daemon = rig.daemon("user_max_descriptors = 4")
    steps = [f"pin={first}", "gate", "exec", sys.executable, "-Sc"]
    code = f"import os\nos.sched_setaffinity(0, [{second}])\nwhile True: pass"
    workload = rig.workload(*steps, code, user=ALICE)
    options = {"events": "task-clock", "cpus": str(second), "stacks": "cpu-clock"}
    watch = daemon.watch(ALICE, pid=workload.pid, **options)
    workload.release()
    watch.wait_for(lambda found: "python" in found.get("path", ""), "the new program's mapping")
    assert watch.stop().summary["stacks"]["gaps"] == ["unfollowed"]


def test_a_process_with_huge_paths_cannot_flood_its_readers(rig, daemon):
    code = """
import mmap, os, sys
os.chdir(sys.argv[1])
for _ in range(14):
    os.mkdir("\\1" * 250)
    os.chdir("\\1" * 250)
fd = os.open("file", os.O_RDWR | os.O_CREAT)
os.write(fd, b"x")
kept = [mmap.mmap(fd, 1, prot=mmap.PROT_READ | mmap.PROT_EXEC) for _ in range(500)]
print("ready", flush=True)
while True: pass
"""
    process = rig.spawn(sys.executable, "-Sc", code, rig.folder)
    process.wait_for("ready")
    watch = daemon.watch(pid=process.pid, stacks="cpu-clock")
    wait_for_stack(watch)
    records = watch.stop().records
    records = records[: records.index(of_type(records, "stack")[0])]
    assert 256 << 10 < len(json.dumps(of_type(records, "map"))) < 1 << 20
    assert of_type(records, "task")[-1]["maps_missing"]


def test_reading_a_users_mappings_again_and_again_counts_against_their_share(rig):
    daemon = rig.daemon("user_max_stack_memory = 64K")
    code = """
import mmap
kept = [mmap.mmap(-1, 1, prot=mmap.PROT_EXEC if i < 800 else mmap.PROT_READ) for i in range(30000)]
print("ready", flush=True)
while True: pass
"""
    process = rig.spawn(sys.executable, "-Sc", code, user=ALICE)
    process.wait_for("ready")
    cpu = host.usable_cpus()[0]
    os.sched_setaffinity(process.pid, {cpu})
    watch = daemon.watch(ALICE, pid=process.pid, cpus=str(cpu), stacks="cpu-clock", interval_ns=0)
    watch.wait_for(lambda found: found["type"] == "map", "a mapping")
    deadline = time.monotonic() + 2
    while time.monotonic() < deadline:
        watch.client.call("status")  # takes in the records, so that the reader is not waited for
        time.sleep(0.005)
    stream = watch.stop()
    # Nearly all of the cost is look-ups. The first is free, and the last may overdraw the share,
    # which is saved up for a second.
    n = len(of_type(stream.records, "task"))
    charged = stream.summary["cost"]["cpu_ns"] * (n - 2) / (n + 1)
    assert charged <= 1.5 * (stream.summary["elapsed_ns"] + 1000 * MS) / 20


def test_only_an_admin_gets_kernel_addresses(rig):
    daemon = rig.daemon("user_events = software, kernel")
    options = ["--stacks", "cpu-clock,cs", "--mode", "all", "--", rig.binaries.workload]
    for user in (None, ALICE):
        stream = record(daemon, *options, "faults=10000", "trickle=20", user=user)
        stacks = check_stacks(stream)
        assert {stack["event"] for stack in stacks} == {"cpu-clock", "cs"}
        for stack in stacks:
            assert stack.get("kernel", 0) == sum(int(at, 16) >= KERNEL for at in stack["chain"])
        assert any("kernel" in stack for stack in stacks) == (user is None)
        assert all(int(found["start"], 16) < KERNEL for found in of_type(stream.records, "map"))
        assert ("_[k]" in report(rig, stream.records, "--folded").out) == (user is None)


@pytest.mark.needs("cgroup2")
def test_a_user_gets_only_their_own_tasks_in_a_cgroup_as_they_come_and_go(rig, daemon):
    cgroup = rig.cgroup("shared", ALICE)
    setuid = rig.setuid_workload(BOB, ALICE)
    busy = ["gate", "spin=60000"]
    others = [
        rig.workload(*busy, user=BOB, cgroup=cgroup),
        rig.workload("undumpable", *busy, user=ALICE, cgroup=cgroup),
    ]
    turncoat = rig.workload("gate", "exec", setuid, "spin=60000", user=ALICE, cgroup=cgroup)
    watch = daemon.watch(ALICE, cgroup=str(cgroup.path), stacks="cpu-clock")
    for workload in (*others, turncoat):
        workload.release()
    cut = watch.wait_for(lambda found: found["type"] == "exit", "the set-uid program's start")
    late = rig.workload(*busy, user=ALICE, cgroup=cgroup)
    late.release()
    wait_for_stack(watch, late.pid)
    rig.cgroup("elsewhere").add(late.pid)
    left = watch.wait_for(lambda found: found.get("stacks") is True, "a gap", len(watch.records))
    stream = watch.stop()
    assert {r["pid"] for r in stream.records if "pid" in r} == {turncoat.pid, late.pid}
    assert [r for r in stream.records if r.get("pid") == turncoat.pid][-1] == cut
    assert check_stacks(stream)[-1]["seq"] < left["seq"]
    assert str(setuid) not in [found["path"] for found in of_type(stream.records, "map")]


def test_a_descendant_of_another_user_is_left_out_on_the_record(rig, daemon):
    steps = ["descend", "undumpable", "gate", "spin=50", "gate"]
    workload = rig.workload(*steps, user=ALICE)
    watch = daemon.watch(ALICE, pid=workload.pid, stacks="cpu-clock")
    workload.advance()
    stream = watch.stop()
    assert stream.summary["stacks"] == {"samples": 0, "lost": 0, "gaps": ["not-permitted"]}


def test_requests_beyond_a_users_rights_and_quotas_are_refused(rig):
    daemon = rig.daemon("user_targets = pid, system\nuser_max_stack_rate = 100")
    alice, pid = daemon.connect(ALICE), rig.workload("gate", user=ALICE).pid

    def refused(name, words, **params):
        error = alice.refused("watch.start", **{"pid": pid, "stacks": "cpu-clock", **params})
        assert error.name == name and words in error.message, error

    refused("denied", "not yours", pid=rig.workload("gate", user=BOB).pid)
    refused("denied", "stacks of the system", pid=None, system=True)
    refused("denied", "kernel mode", stacks="cpu-clock:k")
    refused("quota", "user_max_stack_rate", stack_rate=101)
    refused("quota", "10000000", stack_period=9_999_999)
    watch = alice.watch(pid=pid, stacks="cpu-clock")
    assert watch.header["stacks"] == {"events": ["cpu-clock"], "rate": 100, "modes": ["user"]}
    assert alice.call("status")["quota"]["stack_memory_bytes_used"] > 0
    watch.stop()
    for config, name in (
        ("user_max_stack_memory = 16K", "quota"),
        ("user_max_descriptors = 1", "quota"),
        ("user_max_stack_rate = 0", "denied"),
    ):
        daemon.reload(config)
        refused(name, config.split()[0])
    status = alice.call("status")
    assert (status["descriptors"], status["quota"]["stack_memory_bytes_used"]) == (0, 0)


def test_bad_requests_say_what_to_do(daemon):
    def said(*options, status=2):
        return daemon.ctl("run", *options, "--", "true", status=status).err

    assert "-f json -o FILE" in said("--stacks", "cpu-clock")
    assert "needs an event" in said("--stack-rate", 10)
    clock = ("-f", "json", "--stacks", "cpu-clock")
    assert "not both" in said(*clock, "--stack-rate", 10, "--stack-period", 10**6)
    assert "between 1 and 100000" in said(*clock, "--stack-rate", 100001)
    assert "at least 10000" in said(*clock, "--stack-period", 1)
    assert "at most 4" in said("-fjson", "--stacks", "cs,cs:u,faults,page-faults,cpu-clock")
    assert "did you mean cpu-clock" in said("-fjson", "--stacks", "cpu-clok", status=1)
    if host.meets("no-pmu"):
        assert "cpu-clock works" in said("-fjson", "--stacks", "cycles", status=1)


def test_a_users_samples_over_the_rate_are_counted_as_throttled(rig):
    daemon = rig.daemon("user_max_stack_rate = 100")
    workload = rig.workload("gate", "faults=2000", "gate", user=ALICE)
    watch = daemon.watch(ALICE, pid=workload.pid, **EACH_FAULT)
    workload.advance()
    stream = watch.stop()
    totals = stream.summary["stacks"]
    allowed = 100 * len(host.usable_cpus()) * (1.02 + stream.summary["elapsed_ns"] / 1e9)
    assert 100 <= len(check_stacks(stream)) <= allowed
    assert totals["samples"] + totals["lost"] == stream.totals["page-faults"]
    assert totals["gaps"] == ["throttled"]


@pytest.mark.parametrize("more", [[], ["gate", "faults=50"]], ids=["at-the-end", "midway"])
def test_what_a_full_ring_drops_is_counted(rig, daemon, more):
    cpu = host.usable_cpus()[0]
    workload = rig.workload(f"pin={cpu}", "gate", "faults=20000", *more, "gate")
    watch = daemon.watch(pid=workload.pid, mode="user", **EACH_FAULT)
    with daemon.frozen():
        workload.advance()
    if more:
        wait_for_stack(watch)
        workload.advance()
    stream = watch.stop()
    check_stacks(stream)
    totals = stream.summary["stacks"]
    assert totals["lost"] > 0 and totals["gaps"] == ["lost"]
    assert totals["samples"] + totals["lost"] == stream.totals["page-faults"]
    assert "records are missing (lost" in report(rig, stream.records, "--folded").err


@pytest.mark.needs("symbols")
def test_slow_and_late_readers_can_read_what_they_get(rig, split):
    daemon = rig.daemon("subscriber_queue = 4K")
    process = rig.spawn(split / "pie", "plain", 60000)
    slow = daemon.watch(pid=process.pid, interval_ns=0, **FAST)
    late = daemon.connect().subscribe(slow.id)
    late.wait_for(lambda _: True, "more than a socket holds", 2500)
    gap = slow.wait_for(lambda found: found.get("reason") == "slow-reader", "a gap")
    slow.wait_for(lambda _: True, "what follows", slow.records.index(gap) + 300)
    stream = slow.stop()
    check_stacks(stream)
    assert gap["lost"] > 0
    for records in (late.records, stream.records[stream.records.index(gap) :]):
        assert {"major", "minor"} <= leaves(rig, records)


@pytest.mark.needs("symbols")
def test_every_log_file_stands_alone(rig, split):
    daemon = rig.daemon("log_rotate_size = 64K")
    process = rig.spawn(split / "shared", "plain", 60000)
    watch = daemon.control.detach(pid=process.pid, **FAST)
    until(lambda: len(daemon.log_files()) > 3, "three rotations")
    daemon.control.call("watch.stop", watch=watch)
    check_stacks(daemon.logged_stream(watch))
    daemon.stop()
    for file in daemon.log_files()[1:3]:
        done = rig.run(rig.binaries.hpcctl, "report", "--folded", file)
        assert ";alternate;minor " in done.out and "no mapping" not in done.err


def test_stacks_count_against_a_users_share_of_the_log(rig):
    daemon = rig.daemon("user_max_log_size = 16K")
    workload = rig.workload("gate", "spin=60000", user=ALICE)
    watch = daemon.connect(ALICE).detach(pid=workload.pid, stacks="cpu-clock", interval_ns=0)
    workload.release()
    assert daemon.logged_stream(watch).summary["end"] == "log-quota"


@pytest.mark.needs("symbols", "cgroup2")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_a_restart_is_a_gap_and_sampling_goes_on(rig, split, number):
    daemon = rig.daemon(store=True)
    process = rig.spawn(split / "pie", "plain", 60000)
    logged = daemon.control.detach(pid=process.pid, stacks="cpu-clock")
    options = ("--stacks", "cpu-clock", "--no-unwind", "-f", "json")
    ctl = daemon.spawn_ctl("watch", "--pid", process.pid, *options)
    ctl.wait_for('"stack"')
    daemon.wait_until_saved()
    until(lambda: len(of_type(daemon.log(logged), "stack")) > 50, "stacks in the log")
    with daemon.down(number):
        time.sleep(0.05)

    def resumed(records):
        gaps = [gap for gap in of_type(records, "gap") if gap.get("stacks")]
        after = records[records.index(gaps[0]) :] if gaps else []
        return after if len(of_type(after, "stack")) > 50 else None

    for read in (lambda: ctl.records, lambda: daemon.log(logged)):
        after = until(lambda read=read: resumed(read()), "stacks after the restart")
        assert after[0]["reason"] == "restart" and after[0]["dt_ns"] >= 50 * MS
        assert "major" in leaves(rig, after)
    process.kill()
    assert ctl.stream().summary["stacks"]["gaps"] == ["restart"]
    check_stacks(daemon.logged_stream(logged))


@pytest.mark.needs("symbols")
@pytest.mark.parametrize("target", [[], ["--system"]], ids=["by-build-id", "by-inode"])
def test_a_changed_or_missing_file_gives_no_names_and_a_note(rig, daemon, split, target):
    program = rig.folder / "solver"
    program.write_bytes((split / "pie").read_bytes())
    program.chmod(0o755)
    records = record(daemon, *target, *FAST_OPTIONS, "--", program, "plain", 20).records
    assert "major" in leaves(rig, records)
    for change, note in (
        (lambda: program.write_bytes((split / "shared").read_bytes()), "has changed"),
        (lambda: program.write_text("text"), "ELF"),
        (program.unlink, "is missing"),
        (lambda: os.mkfifo(program), "not a regular file"),
    ):
        change()
        done = report(rig, records, "--folded")
        assert ";[solver]" in done.out and ";major" not in done.out
        assert [note in line for line in done.err.split("\n") if str(program) in line] == [True]


def test_names_stay_text(rig, daemon, split):
    name = "=a;b 1\n\x1b[2J\udcff"
    records = record(daemon, *FAST_OPTIONS, "--", split / "pie", "plain", 20, name).records
    assert of_type(records, "rename")[0]["comm"] == name[:-1] + "\ufffd"
    lines = report(rig, records, "--folded").out.splitlines()
    assert {line.split(";")[0] for line in lines} - {"pie"} == {"=a\\x3bb 1\\x0a\\x1b[2J\ufffd"}


def test_report_follows_forks_execs_and_recursion(rig):
    def stack(pid, period, *chain):
        return {
            "type": "stack",
            "pid": pid,
            "tid": pid,
            "event": "e",
            "period": period,
            "chain": chain,
        }

    def mapped(pid, path):
        return {
            "type": "map",
            "pid": pid,
            "start": "0x1000",
            "end": "0x2000",
            "offset": "0x10",
            "path": path,
        }

    records = [
        {"type": "task", "pid": 1, "tid": 1, "comm": "sh"},
        mapped(1, "/absent/=sh"),
        {"type": "fork", "pid": 2, "tid": 2, "ppid": 1, "ptid": 1},
        mapped(1, "/absent/later"),
        stack(2, 6, "0x1005", "0x1005", "0x2000"),
        {"type": "exec", "pid": 2, "tid": 2, "comm": "ls"},
        stack(2, 1, "0x1005"),
        stack(1, 2, "0x1000"),
        stack(3, 1),
    ]
    records = [{"watch": "w", "seq": i, **found} for i, found in enumerate(records)]
    assert report(rig, records, "--folded").out.splitlines()[2:] == ["sh;[=sh] 6", "sh;[later] 2"]
    assert report(rig, records, "--folded", "--offsets").out.splitlines() == [
        "[pid 3] 1",
        "ls;[unknown] 1",
        "sh;=sh+0x1010;=sh+0x15;=sh+0x15 6",
        "sh;later+0x10 2",
    ]
    assert report(rig, records, "--functions", "--offsets", "-f", "csv").out.splitlines()[:2] == [
        "event,self,total,samples,self_count,total_count,file,function",
        "e,0.600000,0.600000,1,6,6,/absent/=sh,'=sh+0x15",
    ]
    assert "no stacks" in report(rig, records[:2], "--folded", status=1).err
    assert "no stacks of that" in report(rig, records, "--folded", "--id", "x", status=1).err
    assert "one of --folded" in report(rig, records, "--folded", "--functions", status=2).err
