"""The ticks that nobody asked for interrupt a CPU once at most, and a tickless one not at all."""

import json
import signal

import pytest
from harness import preload, regions, tracepoint, until
from harness.state import resealed

COUNT_READS = """
export LD_PRELOAD="$0" HPCD_READS="$1" ASAN_OPTIONS="${ASAN_OPTIONS:-}:verify_asan_link_order=0"
shift
exec "$@"
"""
# With nothing in /proc/stat, no CPU is ever taken to be idle.
ALL_AT_WORK = 'mount --bind /dev/null /proc/stat; exec "$@"'
TICKLESS = """
mkdir -p "$0" "$0/real" "$0/shown"
mount --bind /sys/devices/system/cpu "$0/real"
ln -sfn "$0"/real/* "$0/shown"
cp --remove-destination "$0/real/possible" "$0/shown/nohz_full"
mount --bind "$0/shown" /sys/devices/system/cpu
"""


def records(daemon, watch, kind):
    return [record for record in daemon.log(watch) if record["type"] == kind]


@pytest.mark.needs("bpf", "cc", "root", "namespaces", "tracepoints")
def test_the_node_is_read_from_the_cells_and_stays_exact(rig, cgroup, hit):
    reads = rig.new_path("reads")
    reads.touch()
    wrapper = ["unshare", "--mount", "sh", "-ec", ALL_AT_WORK, "sh"]
    wrapper += ["sh", "-c", COUNT_READS, preload.library("counter_reads"), reads]
    config = f"""
        node_watch = yes
        node_events = {hit}
        node_interval = 1s
        job_discovery = yes
        job_cgroups = {cgroup.name.lstrip("/")}/job_%j
        job_events = task-clock,{hit}
        log_delay = 0
    """
    made = []

    def work(hits):
        daemon.jobs.work(cgroup, hits)
        made.append(hits)

    def logged():
        return sum(sample["counts"][hit] for sample in records(daemon, node, "sample"))

    # A kernel may run no program while some task is on a CPU, and that CPU is then read.
    def hits_arrive_with_no_read():
        before, so_far = reads.stat().st_size, logged()
        assert before > 0
        work(10000)
        until(lambda: logged() >= so_far + 10000, "the hits to be logged")
        return reads.stat().st_size == before

    # Other programs on the machine make that system call too.
    with tracepoint.counted(hit) as all_hits:
        daemon = rig.daemon(config, engine="bpf", wrapper=wrapper, store=True)
        node = daemon.node_watch()["watch"]
        until(lambda: records(daemon, node, "sample"), "a first sample")
        until(hits_arrive_with_no_read, "a tick that reads no counter")
        work(2000)
        daemon.restart(signal.SIGKILL)
        work(3000)
        daemon.reload(config.replace("node_watch = yes", ""))
        total = daemon.logged_stream(node).totals[hit]
    assert sum(made) <= total <= sum(all_hits.values())


@pytest.mark.needs("root", "namespaces")
@pytest.mark.parametrize("engine", ["perf", "bpf"], indirect=True)
def test_a_job_on_tickless_cpus_is_read_only_if_the_site_asks(rig, cgroup, hit):
    wrapper = ["unshare", "--mount", "sh", "-ec", TICKLESS + ALL_AT_WORK, rig.new_path("cpus")]
    config = f"job_events = {hit}\njob_interval = 1s\nmeasure_interval = 200ms\nlog_delay = 0\n"
    daemon = rig.daemon(config, wrapper=wrapper)
    watch = daemon.jobs.start("7", cgroup)["watch"]
    daemon.jobs.work(cgroup, 100)
    # This reading shows the daemon where the job has run.
    assert daemon.jobs.show("7")["totals"] == {hit: 100}
    until(lambda: records(daemon, watch, "measured"), "measurements on their own")
    samples = records(daemon, watch, "sample")
    daemon.jobs.work(cgroup, 20)
    n = len(records(daemon, watch, "measured"))
    until(lambda: len(records(daemon, watch, "measured")) > n, "another tick")
    assert records(daemon, watch, "sample") == samples
    daemon.reload(config + "read_quiet_cpus = yes")
    daemon.wait_for_logged(watch, hit, 120)
    assert daemon.jobs.stop("7")["totals"] == {hit: 120}


@pytest.mark.needs("root", "namespaces")
def test_skipped_ticks_leave_the_time_and_the_regions_in_the_log(rig, cgroup):
    wrapper = ["unshare", "--mount", "sh", "-ec", TICKLESS + ALL_AT_WORK, rig.new_path("cpus")]
    config = "job_events = cs\njob_interval = 1s\nmeasure_interval = 200ms\nlog_delay = 0\n"
    daemon = rig.daemon(config + "read_quiet_cpus = yes", engine="perf", wrapper=wrapper)
    watch = daemon.jobs.start("7", cgroup)["watch"]
    until(lambda: records(daemon, watch, "sample"), "a first sample")
    daemon.reload(config)
    regions.start(rig, daemon, "begin=a end=a", cgroup=cgroup).finish()
    until(lambda: any(r["calls"] for r in records(daemon, watch, "region")), "the region")
    until(lambda: records(daemon, watch, "measured"), "measurements on their own")
    until(lambda: watch in daemon.saved(), "a save")
    with daemon.down(signal.SIGKILL):
        logged = records(daemon, watch, "sample") + records(daemon, watch, "measured")
        first, rest = daemon.saved().split("\n", 1)
        first = json.dumps(json.loads(first) | {"boot": "another"})
        daemon.state_file.write_text(resealed(f"{first}\n{rest}"))
    summary = daemon.jobs.stop("7")
    assert summary["end"] == "reboot"
    assert summary["elapsed_ns"] >= sum(record.get("measured_ns", 0) for record in logged)
    assert regions.by_name(summary)["a"]["calls"] == 1
