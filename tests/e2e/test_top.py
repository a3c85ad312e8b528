"""hpcctl top in batch mode, and the method that it polls."""

import json
import re
import socket
import threading

import pytest
from harness import ALICE, BOB, INTEL, MS, SECOND, Machine, RpcError, host, until

pytestmark = pytest.mark.needs("cgroup2")

FAST = ("top", "-I", "100ms")


def counts(client):
    jobs, replies = [], 0
    while True:
        reply = client.call("job.counts", after=jobs[-1]["job"] if jobs else None)
        jobs += reply["jobs"]
        replies += 1
        if not reply["more"]:
            return {job["job"]: job for job in jobs}, replies


def rows(frame):
    """Each line's cells by its first one, without the pictures."""
    lines = (re.sub("[━╸·▁-▇]", " ", line).strip() for line in frame.splitlines()[1:])
    return {cells[0]: cells[1:] for cells in (re.split("  +", line) for line in lines if line)}


@pytest.mark.engines
def test_counts_are_exact_at_once_and_leave_the_stream_alone(daemon, cgroup, hit):
    daemon.jobs.start("7", cgroup, events=hit, interval_ns=0)
    for total in (1000, 2000):
        daemon.jobs.work(cgroup, 1000)
        job = counts(daemon.control)[0]["7"]
        assert job["totals"] == {hit: total}
        assert job["cpu_ns"] == cgroup.stat("cpu.stat")["usage_usec"] * 1000
    summary = daemon.jobs.stop("7")
    assert summary["totals"] == {hit: 2000}
    assert len(daemon.logged_stream(summary["watch"]).samples) == 1


def test_a_real_jobs_memory_and_processes(rig, daemon, cgroup):
    daemon.jobs.start("7", cgroup, uid=ALICE.uid)
    cpu = host.online_cpus()[0]
    pid = rig.workload(f"pin={cpu}", "hold=8", "gate", cgroup=cgroup).pid
    until(
        lambda: "memory.needed_bytes" in counts(daemon.control)[0]["7"].get("measured", {}),
        "a look",
    )
    assert "MEMORY" in daemon.ctl(*FAST, "-n1").out

    def process():
        return rows(daemon.ctl(*FAST, "-n1", "-j", "7", user=ALICE).out)[str(pid)][:5]

    until(lambda: process() == ["workload", "sleeping", str(cpu), str(cpu), "1"], "its row")


def test_many_jobs_come_in_pieces_and_a_user_needs_no_quota(rig):
    daemon = rig.daemon("user_max_watches = 1\n")
    names = [str(n) for n in range(40)]
    for name in names:
        labels = dict.fromkeys("abcd", "x" * 1000)
        daemon.jobs.start(name, rig.subtree / name, uid=ALICE.uid, labels=labels)
    daemon.jobs.start("bob", rig.subtree / "bob", uid=BOB.uid)
    alice = daemon.connect(ALICE)
    jobs, replies = counts(alice)
    assert (list(jobs), replies > 2) == (names, True)
    with pytest.raises(RpcError, match="no job 'bob' of yours"):
        alice.call("job.counts", after="bob")

    shown = daemon.ctl(*FAST, "-n1", "--sort", "-id", user=ALICE).out
    assert "40 jobs of yours" in shown
    assert list(rows(shown)) == ["JOB", *reversed(names)]
    assert rows(shown)["0"][2:6] == ["?", "?", "?", "waiting"]
    assert "admin" in daemon.ctl(*FAST, "--per-cpu", user=ALICE, status=1).err
    assert "no job 'bob' of yours" in daemon.ctl(*FAST, "-j", "bob", user=ALICE, status=1).err


def test_a_busy_job_and_a_sleeping_one(rig, daemon):
    for name, steps in (("asleep", ["gate"]), ("busy", ["gate", "spin=60000"])):
        cgroup = rig.cgroup(name)
        daemon.jobs.start(name, cgroup)
        workload = rig.workload(*steps, cgroup=cgroup)
    workload.release()
    # A delay can spoil any one frame, so the middle one is judged.
    frames = map(rows, daemon.ctl(*FAST, "-n5").out.split("\n\n"))
    shown = sorted(frames, key=lambda frame: float(frame["busy"][1]))[2]
    assert list(shown) == ["JOB", "busy", "asleep"]
    assert shown["asleep"][1:4] == ["0.00", str(len(host.online_cpus())), "0%"]
    assert 0 < float(shown["busy"][1]) < 1.1
    cpus = rows(daemon.ctl(*FAST, "-n1", "--per-cpu").out)
    assert list(cpus) == ["CPU", *map(str, host.online_cpus())]
    assert max(int(cpus[str(cpu)][0].rstrip("%")) for cpu in host.online_cpus()) >= 30


@pytest.mark.needs("models")
def test_it_takes_no_hardware_counter_and_a_pause_is_unknown(rig):
    machine = Machine(rig, INTEL)
    daemon = machine.daemon
    cgroup = machine.job("7", [0], events="task-clock,cycles,instructions")
    before = machine.counters()
    top = daemon.spawn_ctl(*FAST, "--per-cpu")
    top.wait_for("BUSY")
    assert machine.counters() == before

    # On the model, both events count page faults.
    script = "while :; do /bin/true; done"
    steps = ["gate", f"pin={machine.host_cpu(0)}", "exec", "/bin/sh", "-c", script]
    rig.workload(*steps, cgroup=cgroup).release()
    top = daemon.spawn_ctl(*FAST)

    def ipc():
        """By its title, since other columns appear once the job has been measured."""
        frame = top.out.rpartition("\n\n")[0].rpartition("\n\n")[2]
        found = re.search(r"^(JOB .* IPC).*\n(7 .*)", frame, re.MULTILINE)
        return found and found[2][: len(found[1])].split()[-1]

    until(lambda: ipc() == "1.00", "an IPC")
    daemon.pause()
    until(lambda: ipc() == "?", "an unknown IPC")


def scripted(rig, replies):
    """A server that gives these answers to job.counts, and the last one to job.show too."""
    server = socket.socket(socket.AF_UNIX)
    server.bind(str(path := rig.new_path("scripted")))
    server.listen()
    status = {"host": "n1", "cpus": "0-7", "admin": True}

    def serve():
        with server, server.accept()[0] as connection, connection.makefile("rw") as stream:
            for request in map(json.loads, stream):
                answers = replies.get(request["method"], [{"result": status}])
                answer = answers.pop(0) if len(answers) > 1 else answers[0]
                print(json.dumps({"id": request["id"], **answer}), file=stream, flush=True)

    threading.Thread(target=serve, daemon=True).start()
    return rig.binaries.hpcctl, "--socket", path, *FAST


def job(name, seconds, cycles, **more):
    totals = {"cycles": cycles, "instructions": seconds * 3000, "page-faults": seconds * 1500}
    return {
        "job": name,
        "watch": name,
        "state": "counting",
        "cpus": "0-3",
        "totals": totals,
        "elapsed_ns": seconds * SECOND,
        "cpu_ns": seconds * 3 * SECOND,
        **more,
    }


def listing(*jobs, more=False, cost_ns=0):
    return {"result": {"jobs": jobs, "more": more, "cost_ns": cost_ns}}


def test_estimates_are_marked_and_nothing_unknown_is_a_number(rig):
    old = {"doubts": {"cycles": {"off_ns": 5, "holes": 1}}}
    then = [job(name, 1, 1000, **old) for name in ("exact", "guess", "hole", "late", "lame")]
    now = [
        job("exact", 3, 5000, **old),
        job("guess", 3, 4000, doubts={"cycles": {"off_ns": 6, "holes": 1}}),
        job("hole", 3, 2000, doubts={"cycles": {"off_ns": 6, "holes": 2}}),
        job("late", 3, 2000, missed_cpu_ns=MS, **old),
        job("lame", 3, 2000, uncounted=True, **old),
        job("new", 3, 2000),
    ]
    gone = {"error": {"code": -32000, "message": "gone", "data": {"name": "no-such-job"}}}
    pieces = [listing(*now[:2], job("ends", 3, 1), more=True), gone, listing(*now[2:])]
    argv = scripted(rig, {"job.counts": [listing(*then), *pieces]})
    shown = rig.run(*argv, "-n1", "--sort", "ipc").out
    assert "6 jobs, using at least 9.0 of 8 CPUs" in shown
    assert [(name, cells[1:]) for name, cells in rows(shown).items()] == [
        ("JOB", ["CPUS", "OF", "USE", "HISTORY", "IPC", "FAULT/s"]),
        ("guess", ["3.00", "4", "75%", "~2.00", "1.50 k"]),
        ("exact", ["3.00", "4", "75%", "1.50", "1.50 k"]),
        ("hole", ["3.00", "4", "75%", "?", "1.50 k"]),
        *[(name, ["?", "4", "?", "?", "?"]) for name in ("lame", "late", "new")],
    ]


def test_rates_of_measurements_are_those_between_two_looks(rig):
    def looked(seconds, look_s, read, **more):
        values = {"memory.needed_bytes": look_s << 20, "io.read_bytes": read, "io.write_bytes": 0}
        values |= {"gpu.busy_ns": (look_s - 5) * SECOND, "gpu.given_ns": 2 * look_s * SECOND}
        return job("7", seconds, seconds, measured_ns=look_s * SECOND, measured=values, **more)

    later = {"measured_at_least": ["io.read_bytes"]}
    states = [looked(11, 10, 10240), looked(12, 10, 10240)]
    states += [looked(seconds, 20, 51200, **later) for seconds in (21, 22)]
    argv = scripted(rig, {"job.counts": [*map(listing, states)]})
    frames = [rows(frame)["7"][4:8] for frame in rig.run(*argv, "-n3").out.split("\n\n")]
    assert frames == [
        ["10.0 MiB", "1.00 KiB", "0 B", "25%"],
        *[["20.0 MiB", ">=4.00 KiB", "0 B", "50%"]] * 2,
    ]


def test_a_stalled_job_is_noted_with_how_long_and_in_what(rig):
    def looked(name, seconds, stalled_s):
        values = {"time.stalled_ns": stalled_s * SECOND, "time.mpi_ns": 0, "io.blocked_ns": 0}
        values[name] = seconds * SECOND
        return job(name, seconds, seconds, measured_ns=seconds * SECOND, measured=values)

    stalls = {"time.mpi_ns": 40, "io.blocked_ns": 40, "other": 40, "brief": 2}
    states = [listing(*(looked(name, s, stalls[name]) for name in stalls)) for s in (50, 60)]
    shown = rows(rig.run(*scripted(rig, {"job.counts": states}), "-n1").out)
    assert [shown[name][-1] for name in list(stalls)[:3]] == [
        f"stalled 40.0 s {what}" for what in ("in MPI", "in I/O", "asleep")
    ]
    assert "stalled" not in shown["brief"][-1]


def test_it_slows_down_for_a_daemon_that_it_costs_too_much(rig):
    argv = scripted(rig, {"job.counts": [listing(cost_ns=5 * MS)]})
    assert "every 300ms, to spare hpcd" in rig.run(*argv, "-n1").out


def test_the_detail_has_metrics_cpus_steps_regions_and_flaws(rig):
    def summary(seconds, cycles):
        whole = job("7", seconds, cycles, run=1, complete=False, incomplete=["restart"])
        clocks = [{"task-clock": seconds * SECOND // n} for n in (1, 4)]
        whole["totals"]["task-clock"] = seconds * SECOND
        region = {"calls": 1200, "open": 1, "threads": 8, "max_wall_ns": SECOND, "cpu_ns": None}
        return whole | {
            "events": [{"name": "cycles"}, {"name": "instructions"}],
            "formulas": [
                {
                    "name": "ipc",
                    "formula": "instructions / cycles",
                    "inputs": ["instructions", "cycles"],
                }
            ],
            "metrics": {"ipc": 1.8},
            "coverage": {"cycles": 0.5},
            "usage": {"cpu_ns": 6 * SECOND, "exact": True},
            "cpu_totals": [{"cpu": cpu, "counts": clock} for cpu, clock in enumerate(clocks)],
            "steps": [{"step": "step_0", "elapsed_ns": SECOND, "totals": clocks[1]}],
            "regions": [{"region": "so\x1b[2Jlve", **region}],
        }

    states = [summary(1, 1000), summary(3, 5000)]
    replies = {"job.counts": [*map(listing, states)], "job.show": [{"result": s} for s in states]}
    shown = rig.run(*scripted(rig, replies), "-n1", "-j", "7").out
    assert "incomplete: hpcd was restarted" in shown
    assert "CPU time 6.00 s, 50% of CPUs 0-3" in shown
    cells = rows(shown)
    assert cells["cycles"] == ["2.00 k", ">=1.67 k", "/s", ">=5,000", "50%"]
    assert cells["ipc"] == ["1.50", "~1.80"]
    assert cells["0"] == ["100%", "1", "25%"]
    assert cells["step_0"] == ["0.25", "1.00 s"]
    assert cells["so\\x1b[2Jlve"] == ["1,200", "8", "1", "1.00 s", "?"]


def test_a_script_is_told_of_an_outage_and_not_left_waiting(rig, daemon):
    top = daemon.spawn_ctl(*FAST, "--timeout", "200ms")
    patient = daemon.spawn_ctl(*FAST)
    for process in (top, patient):
        process.wait_for("no job is running")
    with daemon.frozen():
        patient.wait_for("waiting: hpcd does not answer", stderr=True)
        frames = patient.out.count("no job")
        assert top.wait() == 1
    patient.wait_for("no job", frames + 1)
    daemon.stop()
    patient.wait_for("waiting: ", 2, stderr=True)
    assert "cannot reach hpcd" in daemon.ctl(*FAST, status=1).err


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["-I", "0"], "from 100ms to 1h"),
        (["--sort", "size"], "use one of id, user, age"),
        (["-j", "7", "--per-cpu"], "not both"),
    ],
)
def test_wrong_usage(rig, options, words):
    assert words in rig.run(rig.binaries.hpcctl, "top", *options, status=2).err
