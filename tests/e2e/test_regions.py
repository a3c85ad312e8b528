"""Regions: known answers, from the program itself and through the daemon."""

import csv
import errno
import io
import json
import os
import signal
import time

import pytest
from harness import ALICE, BOB, MS, SECOND, TRACEPOINT, parse_lines, regions, until
from harness.regions import by_name, check_regions

# Eight threads and a child each run "outer" once, around three calls of "inner".
NEST = "begin=outer hits=10 repeat=3 [ begin=inner hits=100 end=inner ] end=outer"
KNOWN = f"begin=main hits=1 threads=8 [ {NEST} hits=5 ] fork [ {NEST} end=main ] hits=2 end=main"


def watched(rig, daemon, steps, user=None, env=None, **params):
    program = regions.start(rig, daemon, steps, user=user, env=env)
    params = {"events": "task-clock", "interval_ns": 10 * MS} | params
    return program, daemon.watch(user, pid=program.pid, **params)


def finished(program, watch):
    program.finish()
    assert "refused" not in program.out
    stream = watch.end()
    assert "regions_incomplete" not in stream.summary
    return check_regions(stream.records)


def assert_known(found):
    told = {name: (r["calls"], r["threads"], r["totals"][TRACEPOINT]) for name, r in found.items()}
    assert told == {"main": (1, 1, 3), "outer": (9, 9, 9 * 310), "inner": (27, 9, 2700)}
    assert all(region["open"] == 0 and "coverage" not in region for region in found.values())


def printed(program):
    return [json.loads(line) for line in program.out.split("\n") if line.startswith("{")]


def refusals(program):
    lines = [line.split(" ", 2) for line in program.out.split("\n") if line.startswith("refused")]
    return [(int(number), text) for _, number, text in lines]


@pytest.mark.needs("tracepoints")
@pytest.mark.parametrize("interval_ns", [0, MS // 2, 10 * MS])
def test_known_answers_with_nesting_eight_threads_and_a_fork(rig, daemon, interval_ns):
    steps = f"events={TRACEPOINT} {KNOWN}"
    assert_known(finished(*watched(rig, daemon, steps, interval_ns=interval_ns)))


@pytest.mark.engines
@pytest.mark.needs("tracepoints", "cgroup2")
def test_a_job_has_the_regions_of_all_its_programs_and_of_no_other(rig, daemon, cgroup):
    watch = daemon.jobs.start("7", cgroup, interval_ns=10 * MS)["watch"]
    env = {"HPCD_REGION_EVENTS": TRACEPOINT}
    regions.start(rig, daemon, KNOWN, cgroup=cgroup.child("step_0"), env=env).finish()
    regions.start(rig, daemon, KNOWN, cgroup=rig.cgroup("job2"), env=env).finish()
    follower = daemon.watch(job="7")
    assert_known(by_name(daemon.jobs.show("7")))
    assert_known(by_name(daemon.jobs.stop("7")))
    assert_known(check_regions(daemon.log(watch)))
    assert_known(check_regions(follower.end().records))


def test_times_are_inclusive_and_recursion_counts_once(rig, daemon):
    inner = "begin=f begin=f begin=f spin=20 end=f end=f end=f begin=nap sleep=30 end=nap"
    program, watch = watched(rig, daemon, f"wall=w begin=all begin=w {inner} end=w end=all")
    found = finished(program, watch)
    f, nap, w, everything = (found[name] for name in ("f", "nap", "w", "all"))
    assert (f["calls"], nap["calls"], w["cpu_ns"]) == (3, 1, None)
    assert 20 * MS <= f["cpu_ns"] < 40 * MS
    assert nap["cpu_ns"] < 15 * MS and nap["wall_ns"] >= 30 * MS
    assert f["wall_ns"] + nap["wall_ns"] <= w["wall_ns"] <= everything["wall_ns"]
    assert everything["wall_ns"] <= watch.records[-1]["elapsed_ns"]
    assert everything["cpu_ns"] >= f["cpu_ns"] + nap["cpu_ns"]


def test_the_daemon_and_the_program_agree_to_the_nanosecond(rig, daemon):
    program, watch = watched(rig, daemon, "threads=3 [ repeat=50 [ begin=a spin=1 end=a ] ] all=a")
    found = finished(program, watch)["a"]
    (own,) = printed(program)
    assert [own[key] for key in ("calls", "cpu_ns")] == [150, found["cpu_ns"]]
    # A tick can fall between a thread's reading of the clock and its store.
    assert own["wall_ns"] <= found["wall_ns"] <= 3 * found["max_wall_ns"]


def test_threads_that_follow_each_other_are_told_apart(rig, daemon):
    steps = "repeat=4 [ threads=1 [ begin=a sleep=20 own=a ] ] all=a"
    program, watch = watched(rig, daemon, steps)
    found = finished(program, watch)["a"]
    *own, total = printed(program)
    assert [(one["calls"], one["open"]) for one in own] == [(1, 1)] * 4
    assert all((one["threads"], one["max_wall_ns"]) == (1, one["wall_ns"]) for one in own)
    assert (total["calls"], total["open"], total["threads"], found["threads"]) == (4, 0, 4, 4)
    assert max(one["wall_ns"] for one in own) <= total["max_wall_ns"] <= found["max_wall_ns"]
    assert sum(one["wall_ns"] for one in own) <= total["wall_ns"]
    assert max(one["wall_ns"] for one in own) <= found["max_wall_ns"] <= total["wall_ns"] - 60 * MS


def test_an_open_region_is_reported_so_far_and_a_killed_process_keeps_it(rig, daemon):
    program, watch = watched(rig, daemon, "repeat=7 [ begin=done end=done ] begin=open spin=60000")
    program.release()
    seen = watch.wait_for(
        lambda r: r.get("region") == "open" and r["cpu_ns"] > 30 * MS, "an open region's CPU time"
    )
    assert (seen["open"], seen["calls"]) == (1, 1)
    program.signal(signal.SIGKILL)
    stream = watch.end()
    found = check_regions(stream.records)
    assert (found["done"]["calls"], found["open"]["open"]) == (7, 1)
    assert (
        found["open"]["cpu_ns"] <= found["open"]["wall_ns"] <= stream.summary["elapsed_ns"] + SECOND
    )
    assert sum(record.get("region") == "done" for record in stream.records) <= 7


def test_a_region_that_is_open_at_exit_ends_there(rig, daemon):
    program, watch = watched(rig, daemon, "connect gate begin=a spin=10 own=a", interval_ns=0)
    program.advance()
    with daemon.frozen():
        began = time.monotonic_ns()
        program.finish()
        lived_ns = time.monotonic_ns() - began
        time.sleep(0.3)
    found = check_regions(watch.end().records)["a"]
    assert found["cpu_ns"] >= 10 * MS
    assert printed(program)[0]["wall_ns"] <= found["wall_ns"] <= lived_ns


def test_a_watch_that_starts_late_has_the_totals_since_the_program_began(rig, daemon):
    program = regions.start(rig, daemon, "begin=a end=a gate begin=a end=a")
    program.advance()
    watch = daemon.watch(pid=program.pid, events="task-clock", interval_ns=10 * MS)
    watch.wait_for(lambda record: record["type"] == "region", "a region")
    late = daemon.connect().subscribe(watch.id)
    assert late.wait_for(lambda record: record["type"] == "region", "a region")["calls"] == 1
    assert finished(program, watch)["a"]["calls"] == 2


def test_with_no_daemon_the_program_runs_on_and_reads_its_own_totals(rig):
    program = regions.start(rig, None, "repeat=2 [ begin=a spin=5 end=a ] own=a connect")
    program.finish()
    (own,) = printed(program)
    assert own["calls"] == 2 and own["wall_ns"] >= own["cpu_ns"] >= 10 * MS
    ((number, text),) = refusals(program)
    assert number == errno.ENOENT and "HPCD_SOCKET" in text
    assert program.err == ""


def test_a_program_lists_its_regions_and_why_an_event_is_not_counted(rig):
    steps = "wall=w begin=a begin=w names"
    lines = rig.run(regions.program(rig), "events=faults", *steps.split()).out.splitlines()
    assert lines == ["region w", "region a", "event faults: counted"]
    env = {"HPCD_REGION_EVENTS": "fualts"}
    assert "event fualts: unknown event" in rig.run(regions.program(rig), "names", env=env).out


def test_a_program_s_own_totals_never_go_backwards(rig):
    (own,) = rig.run(regions.program(rig), "threads=4", "[", "race=15000", "]", "all=race").records
    assert own["calls"] == 4 * 15000 * 20


def test_a_program_that_closes_every_descriptor_keeps_its_own_files(rig, daemon):
    child = "fork [ reopen begin=child end=child reopened ]"
    thread = "threads=1 [ begin=lost reopen own=lost end=lost ] reopened"
    program, watch = watched(rig, daemon, f"events=faults begin=a end=a {child} {thread}")
    found = finished(program, watch)
    assert found["child"]["totals"]["faults"] is not None
    assert found["lost"]["totals"]["faults"] is printed(program)[0]["count"] is None


def test_regions_leave_the_program_some_descriptors_and_say_so(rig, daemon):
    steps = "events=faults begin=main threads=70 [ begin=a meet spare=5 meet ]"
    command = ["prlimit", "--nofile=64", regions.program(rig), *steps.split()]
    assert "ulimit -n" in " ".join(daemon.ctl("run", "--", *command).err.split())


def test_a_private_daemon_that_is_not_there_leaves_the_usual_one(rig, daemon):
    env = {"HPCD_REGION_SOCKET": f"{rig.folder}/gone"}
    assert list(finished(*watched(rig, daemon, "connect begin=a end=a", env=env))) == ["a"]


def test_a_daemon_that_hangs_does_not_stop_the_program_and_says_what_it_missed(rig, daemon):
    program, watch = watched(rig, daemon, "begin=a end=a own=a connect gate")
    with daemon.frozen():
        program.advance()
    assert (printed(program)[0]["calls"], refusals(program)[0][0]) == (1, errno.ETIMEDOUT)
    until(lambda: daemon.status()["programs"] == 1, "the request to be served")
    program.finish()
    until(lambda: daemon.status()["programs"] == 0, "the program to be let go")
    assert watch.end().summary["regions_incomplete"] == ["not-shared"]


def test_mistakes_are_errors_that_change_nothing(rig, daemon):
    long = "x" * 128
    steps = (
        f"end=a begin=a threads=1 [ end=a ] end=a end=a begin= begin={long} wall=a own=b "
        f"events=page-faults begin={long[1:]} end={long[1:]}"
    )
    program, watch = watched(rig, daemon, steps)
    program.finish()
    assert [errno.errorcode[number] for number, _ in refusals(program)] == [
        *("ENOENT", "ENOENT", "ENOENT", "EINVAL", "ENAMETOOLONG", "EEXIST", "ENOENT", "EBUSY")
    ]
    found = check_regions(watch.end().records)
    assert {name: (r["calls"], r["open"]) for name, r in found.items()} == {
        "a": (1, 0),
        long[1:]: (1, 0),
    }


def test_the_limits_of_names_and_threads_are_on_the_record(rig, daemon):
    steps = "many=513 threads=1024 [ begin=r0 meet ]"
    program, watch = watched(rig, daemon, steps, interval_ns=0)
    program.finish()
    assert [number for number, _ in refusals(program)] == [errno.ENOSPC] * 2
    summary = watch.end().summary
    assert (len(summary["regions"]), by_name(summary)["r0"]["calls"]) == (512, 1024)
    assert summary["regions_incomplete"] == ["too-many"]


def test_a_wall_time_region_makes_no_system_call(rig, daemon):
    assert finished(*watched(rig, daemon, "quiet=hot"))["hot"]["calls"] == 1000


def test_events_that_cannot_be_counted_are_null_with_the_reason(rig, daemon):
    env = {"HPCD_REGION_EVENTS": "no-such-event"}
    program, watch = watched(rig, daemon, "begin=a end=a own=a", env=env)
    assert finished(program, watch)["a"]["totals"] == {"no-such-event": None}
    assert printed(program)[0]["count"] is None
    assert "no-such-event" in watch.records[-1]["region_events"][0]["unavailable"]


def test_a_count_that_only_some_programs_made_is_unknown(rig, daemon):
    counting = "fork [ events=page-faults begin=both end=both begin=one end=one ]"
    found = finished(*watched(rig, daemon, f"{counting} begin=both end=both"))
    assert found["both"]["totals"] == {"page-faults": None}
    assert found["one"]["totals"]["page-faults"] is not None


@pytest.mark.needs("root")
def test_a_program_in_other_pid_and_time_namespaces(rig, daemon):
    unshare = ["unshare", "--pid", "--time", "--monotonic=500000", "--fork", regions.program(rig)]
    env = {"HPCD_SOCKET": str(daemon.socket)}
    program = rig.workload("gate", "exec", *unshare, "begin=a", "sleep=20", "gate", env=env)
    watch = daemon.watch(pid=program.pid, events="task-clock", interval_ns=10 * MS)
    program.advance()
    watch.wait_for(lambda record: record.get("wall_ns", 0) > 50 * MS, "the time to grow")
    assert finished(program, watch)["a"]["wall_ns"] <= watch.records[-1]["elapsed_ns"]


def test_users_get_their_own_regions_and_nobody_else_s(rig, daemon):
    program, watch = watched(rig, daemon, "begin=a end=a gate", user=ALICE)
    program.advance()
    regions.start(rig, daemon, "begin=secret end=secret", user=BOB).finish()
    bob = daemon.connect(BOB)
    until(lambda: bob.call("status")["programs"] == 0, "the program to be let go")
    status = daemon.connect(ALICE).call("status")
    assert status["programs"] == 1
    assert status["quota"]["region_memory_bytes_used"] > 0
    assert "64.0 MiB for regions (0 B used)" in daemon.ctl("status", user=BOB).out
    assert list(finished(program, watch)) == ["a"]


def test_a_site_can_keep_users_regions_out(rig):
    daemon = rig.daemon("user_max_region_memory = 0\n")
    program, watch = watched(rig, daemon, "begin=a end=a own=a connect", user=ALICE)
    program.finish()
    assert printed(program)[0]["calls"] == 1
    assert "user_max_region_memory" in refusals(program)[0][1]
    assert "regions" not in watch.end().summary


@pytest.mark.needs("cgroup2")
def test_many_regions_take_turns_in_the_log(rig, daemon, cgroup):
    watch = daemon.jobs.start("7", cgroup, interval_ns=10 * MS)["watch"]
    regions.start(rig, daemon, "many=300", cgroup=cgroup).finish()

    def told():
        return [record for record in daemon.log(watch) if record["type"] == "region"]

    until(lambda: len({record["region"] for record in told()}) == 300, "every region's record")
    times = [record["time_us"] for record in told()]
    assert max(map(times.count, times)) < 100


@pytest.mark.parametrize("private", [False, True])
def test_run_lists_the_regions(rig, daemon, private):
    ctl = rig.private_ctl if private else daemon.ctl
    script = "events=page-faults begin=all threads=2 [ begin=solve end=solve ] sleep=50"
    steps = script.split()
    lines = [
        line.split() for line in ctl("run", "--", regions.program(rig), *steps).err.split("\n")
    ]
    at = lines.index(["region", "calls", "threads", "wall", "max", "thread", "CPU", "page-faults"])
    assert (lines[at + 1][:4], lines[at + 2][:3]) == (["*", "all", "1", "1"], ["solve", "2", "2"])
    assert "counts up to the last begin or end" in " ".join(lines[at + 3])


@pytest.mark.needs("root", "no-system-daemon")
def test_a_private_daemon_serves_only_its_own_user(rig):
    other = ["setpriv", f"--reuid={BOB.uid}", regions.program(rig), "connect"]
    assert "private one" in rig.private_ctl("run", "--", *other).out


NAMES = ["<b>&", 'a "q", b', "two\nlines", "\x1b[2J", "=1+1", os.fsdecode(b"bad\xff"), "\u202e"]


@pytest.mark.needs("cgroup2")
def test_names_stay_text_in_every_format(rig, daemon, cgroup):
    daemon.jobs.start("7", cgroup)
    steps = [f"{verb}={name}" for name in NAMES for verb in ("begin", "end")]
    regions.start(rig, daemon, steps, cgroup=cgroup).finish()
    (summary,) = parse_lines(daemon.ctl("job", "show", "7", "-f", "json").out)
    assert list(by_name(summary)) == [name.replace("\udcff", "\ufffd") for name in NAMES]
    for form in ("table", "regions"):
        text = daemon.ctl("job", "show", "7", "-f", form).out
        assert "two\\x0alines" in text and not {"\x1b", "\u202e"} & set(text)
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["region"] for row in rows[:2] + rows[4:5]] == [*NAMES[:2], "'=1+1"]
    assert {(row["type"], row["calls"], row["target"]) for row in rows} == {
        ("summary", "1", "job:7")
    }


def test_regions_stay_out_of_the_counts_csv_and_pass_through_filter(rig, daemon):
    steps = ["events=page-faults", "begin=a", "gate"]
    command = ["-I", "10ms", "--", regions.program(rig), *steps]
    log = rig.folder / "log.jsonl"
    ctl = daemon.spawn_ctl("run", "-f", "json", "-o", log, *command)
    until(lambda: log.exists() and '"type":"region"' in log.read_text(), "a region's record")
    (watch,) = daemon.watches()
    sheet = daemon.spawn_ctl("watch", "--id", watch, "-f", "csv")
    sheet.wait_for("sample", 3)
    ctl.close_input()
    assert ctl.wait() == sheet.wait() == 0
    assert "region" not in {row["type"] for row in csv.DictReader(io.StringIO(sheet.out))}

    told = [record for record in parse_lines(log.read_text()) if "region" in record]
    rows = csv.DictReader(io.StringIO(daemon.ctl("filter", "-f", "regions", log).out))
    assert [int(row["wall_ns"]) for row in rows if row["type"] == "region"] == [
        record["wall_ns"] for record in told
    ]
