"""Today's daemon takes the place of the released one, and serves the released clients."""

import json
import shutil
import signal
import subprocess
import threading
from contextlib import contextmanager

import pytest
from harness import ALICE, MS, TRACEPOINT, check_stream, host, parse_lines, until
from harness.regions import check_regions

pytestmark = [pytest.mark.needs("release", "cgroup2", "tracepoints", "zstd"), pytest.mark.engines]

NODE = "syscalls:sys_enter_getitimer"
"""Only this file makes the call, so the whole node's count is known."""
CALLS = "repeat=5 [ begin=solve end=solve ]"


@pytest.fixture(scope="module")
def released():
    """A copy of the release's programs that every user can run, and of its hooks."""
    script = host.SOURCE / "tests/compat/build"
    built = subprocess.run([script], stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
    folder = host.public_folder()
    for name in ("hpcd", "hpcctl", "regions"):
        shutil.copy(f"{built}/{name}", folder)
    shutil.copytree(f"{built}/hooks", folder / "hooks")
    yield folder
    shutil.rmtree(folder)


class Node:
    """A daemon that counts the node and discovers jobs, and the released hooks and hpcctl."""

    def __init__(self, rig, released):
        self.rig, self.released = rig, released
        config = f"""
            node_watch = yes
            node_events = {NODE}
            node_interval = 20ms
            job_discovery = yes
            job_cgroups = {rig.subtree.name}/job_%j
            job_events = {TRACEPOINT},task-clock
            job_interval = 20ms
            user_events = software, tracepoint, kernel
        """
        self.daemon = rig.daemon(config, store=True, start=False)
        self.jobs = self.daemon.jobs
        self.counters = {"perf": 2, "bpf": 1}[rig.engine]

    def start(self, hpcd, hpcctl):
        """The hooks stay the released ones, as a site's own copies would, and call that hpcctl."""
        (self.rig.folder / "hpcctl").unlink(missing_ok=True)
        (self.rig.folder / "hpcctl").symlink_to(hpcctl)
        self.daemon.argv[0] = hpcd
        self.daemon.start()

    def slurm(self, name, job):
        text = (self.released / f"hooks/slurm-{name}").read_text()
        for old, new in {
            "PATH=/usr/local/bin:": f"PATH={self.rig.folder}:",
            "logger -t hpcd-hook -p daemon.warning --": "echo",
            # A loaded machine cannot always meet its time limits.
            "KILL 0.6 hpcctl --timeout 500ms": "KILL 30 hpcctl --timeout 25s",
        }.items():
            assert old in text
            text = text.replace(old, new)
        env = {"SLURM_JOB_ID": job, "SLURM_JOB_UID": str(ALICE.uid), "SLURM_JOB_USER": "alice"}
        process = self.rig.run("sh", "-c", text, env=env | {"HPCD_SOCKET": str(self.daemon.socket)})
        assert process.out == "", "the hook has complained"
        return process

    def ctl(self, *args, **options):
        argv = (self.released / "hpcctl", "--socket", self.daemon.socket, *args)
        return self.rig.spawn(*argv, **options)

    def begin(self, job, hits):
        """A job with those hits in its first step. Those named "hooked..." have a prolog."""
        if job.startswith("hooked"):
            self.slurm("prolog", job)
        cgroup = self.jobs.make(self.rig.subtree / f"job_{job}", self.counters)
        self.jobs.work(cgroup.child("step_0"), hits)
        return cgroup

    def end(self, job):
        self.jobs.remove(self.rig.subtree / f"job_{job}", self.counters)
        if job.startswith("hooked"):
            self.slurm("epilog", job)
        else:
            self.jobs.stop(job)
        (summary,) = self.jobs.history(job=job)
        return summary

    def check_job(self, summary, *steps):
        """The summary, the log, and what today's filter and report make of the log."""
        job, total = summary["job"], sum(steps)
        assert (summary["totals"][TRACEPOINT], summary.get("incomplete")) == (total, None), summary
        assert summary["engine"] == self.rig.engine
        if job.startswith("hooked"):
            assert (summary["owner"], summary["labels"]["user"]) == (ALICE.uid, "alice")
        if self.rig.engine == "bpf":
            found = {step["step"]: step["totals"][TRACEPOINT] for step in summary["steps"]}
            assert found == {f"step_{n}": hits for n, hits in enumerate(steps)}
        assert self.daemon.logged_stream(summary["watch"]).summary == summary

        hpcctl, folder = self.rig.binaries.hpcctl, self.daemon.log_dir
        until(lambda: len(list(folder.glob("*.jsonl"))) == 1, "old logs to be compressed")
        script = 'zstdcat -f "$1"/hpcd*.jsonl* | "$0" filter -j "$2" -e "$3"'
        passed = self.rig.run("sh", "-c", script, hpcctl, folder, job, TRACEPOINT)
        assert (passed.stream().totals, passed.err) == ({TRACEPOINT: total}, "")
        report = json.loads(self.rig.run(hpcctl, "report", "--job", job, "-f", "json", folder).out)
        assert (report["totals"][TRACEPOINT], report["complete"]) == (total, True), report


def call_on_node(n):
    for _ in range(n):
        signal.getitimer(signal.ITIMER_REAL)


@contextmanager
def working(workload):
    """Let it through one gate after another meanwhile."""
    done = threading.Event()

    def push():
        while not done.wait(0.005):
            workload.advance()

    thread = threading.Thread(target=push)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_an_upgrade_keeps_every_count_the_history_and_the_logs(rig, released, number):
    node = Node(rig, released)
    daemon, jobs = node.daemon, node.jobs
    node.start(released / "hpcd", released / "hpcctl")
    call_on_node(1)
    for job in ("hooked-done", "found-done"):
        node.begin(job, 11)
        node.end(job)
    history = jobs.history()
    running = {job: node.begin(job, 100) for job in ("hooked-busy", "found-busy", "hooked-goes")}
    steps = {job: cgroup.child("step_1") for job, cgroup in running.items()}
    ids = {job: jobs.show(job)["watch"] for job in running}
    busy = rig.workload("gate", *["hits=7", "gate"] * 20000, cgroup=steps["hooked-busy"])
    program = rig.workload(
        *f"gate {CALLS} gate {CALLS} gate {CALLS}".split(),
        path=released / "regions",
        env={"HPCD_SOCKET": str(daemon.socket)},
        cgroup=steps["found-busy"],
    )
    program.advance()

    service = rig.cgroup("service")
    process = rig.workload("gate", "hits=1", "gate", "hits=20", "gate", "hits=300", cgroup=service)
    counted = {"events": TRACEPOINT, "interval_ns": 20 * MS}
    by_pid = daemon.control.detach(pid=process.pid, **counted)
    by_cgroup = daemon.control.detach(cgroup=service.name, per_cpu=True, **counted)
    whole_node = daemon.node_watch()["watch"]
    client = node.ctl("watch", "--pid", process.pid, "-e", TRACEPOINT, "-I20ms", "-f", "json")
    client.wait_for('"header"')
    process.advance()
    until(lambda: daemon.store.count_memory() == 1, "the regions' memory to be stored")
    daemon.wait_until_saved()

    with working(busy):
        daemon.stop(number)
        call_on_node(20)
        process.advance()
        program.advance()
        jobs.work(steps["found-busy"], 2000)
        jobs.work(steps["hooked-goes"], 3000)
        running["hooked-goes"].remove()
        node.start(rig.binaries.hpcd, rig.binaries.hpcctl)
        assert "damaged" not in daemon.process.err and "cannot" not in daemon.process.err
    assert [past for past in jobs.history() if past["job"] != "marker"] == history
    assert {job: jobs.show(job)["watch"] for job in running} == ids

    call_on_node(300)
    client.wait_for('"restart"')
    process.finish()
    program.finish()
    service.remove()
    streams = [daemon.logged_stream(by_pid), daemon.logged_stream(by_cgroup), client.stream()]
    for stream in streams:
        assert (stream.totals, stream.summary.get("incomplete")) == ({TRACEPOINT: 321}, None)
    assert daemon.node_watch()["watch"] == whole_node
    daemon.wait_for_logged(whole_node, NODE, 321)

    busy.advance()
    jobs.work(steps["found-busy"], 40000)
    node.slurm("epilog", "hooked-goes")
    node.check_job(jobs.history(job="hooked-goes")[0], 100, 3000)
    node.check_job(node.end("hooked-busy"), 100, 7 * (busy.out.count("ready\n") - 1))
    node.check_job(node.end("found-busy"), 100, 42000)
    assert check_regions(daemon.log(ids["found-busy"]))["solve"]["calls"] == 15
    for summary in history:
        node.check_job(summary, 11)
    for job in ("hooked-after", "found-after"):
        node.begin(job, 5)
        node.check_job(node.end(job), 5)


@pytest.mark.engines("perf")
def test_what_the_release_did_not_read_of_a_cgroup_that_went_is_not_exact(rig, released):
    node = Node(rig, released)
    node.start(released / "hpcd", released / "hpcctl")
    cgroup = node.begin("hooked", 100)
    with node.daemon.frozen():
        node.jobs.work(cgroup / "step_0", 100)
        cgroup.remove()
    until(lambda: node.jobs.running()["hooked"]["state"] == "idle", "the removal to be seen")
    node.daemon.stop()
    node.start(rig.binaries.hpcd, rig.binaries.hpcctl)
    node.jobs.work(cgroup.make(), 100)
    summary = node.jobs.stop("hooked")
    sums = {item["name"] for item in summary["measurements"] if item["kind"] == "sum"}
    known = {name for name in sums if summary["measured"][name] is not None}
    assert known and known <= {*summary.get("measured_at_least", [])}


def test_the_released_hpcctl_hooks_and_library_work_with_todays_daemon(rig, released):
    node = Node(rig, released)
    node.start(rig.binaries.hpcd, released / "hpcctl")

    def said(*args, **options):
        process = node.ctl(*args, **options)
        assert process.wait() == 0, process
        return process

    cgroup = node.begin("hooked", 1234)
    follower = node.ctl("watch", "--job", "hooked", "-e", TRACEPOINT, "-f", "json", user=ALICE)
    follower.wait_for('"header"')
    node.jobs.work(cgroup / "step_0", 1000)
    said("stop", follower.records[0]["watch"], user=ALICE)
    assert follower.stream().totals == {TRACEPOINT: 1000}
    env = {"HPCD_SOCKET": str(node.daemon.socket)}
    steps = ("gate", *CALLS.split())
    rig.workload(*steps, path=released / "regions", env=env, cgroup=cgroup / "step_0").finish()
    assert "2,234" in node.slurm("task-epilog", "hooked").err
    for command in ("job list", "list", "top --batch -n 1"):
        assert "hooked" in said(*command.split()).out
    assert rig.engine in said("status").out
    summary = node.end("hooked")
    node.check_job(summary, 2234)
    assert check_regions(node.daemon.log(summary["watch"]))["solve"]["calls"] == 5
    assert said("job", "history", "-f", "json", user=ALICE).records == [summary]
    assert "2,234" in said("job", "show", "hooked", user=ALICE).out
    report = said("report", "--job", "hooked", "-f", "json", node.daemon.log_dir)
    assert json.loads(report.out)["totals"][TRACEPOINT] == 2234

    run = said("run", "-e", TRACEPOINT, "-f", "json", rig.binaries.workload, "hits=77", user=ALICE)
    assert check_stream(parse_lines(run.err)).totals == {TRACEPOINT: 77}
