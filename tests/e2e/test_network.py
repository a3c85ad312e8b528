"""The node's traffic, from made-up files. The guests have real interfaces and NFS."""

import json
import re
import signal
from contextlib import closing

import pytest
from harness import ALICE, BOB, MS, check_stream, parse_lines, until
from harness.node_files import INFINIBAND, LOOPBACK, NodeFiles

pytestmark = pytest.mark.needs("cgroup2")

CONFIG = "job_events = task-clock\njob_interval = 20ms\nmeasure_interval = 20ms\nlog_delay = 0\n"
RECEIVED, SENT = "network.ethernet_received_bytes", "network.ethernet_sent_bytes"
WORDS, ALONE = "network.infiniband_sent_bytes", "network.alone_ns"
NFS, LUSTRE = "network.nfs_read_bytes", "network.lustre_read_bytes"
SHARED = "another job was on the node"


@pytest.fixture
def node(rig):
    with closing(NodeFiles(rig)) as made:
        made.interface("eth0", 1000, 2000)
        yield made


def start(rig, node, config=CONFIG):
    return rig.daemon(config, wrapper=node.wrapper, store=True)


def traffic(summary):
    """Lower bounds are in a list."""
    return {
        name: [value] if name in summary.get("measured_at_least", []) else value
        for name, value in summary.get("measured", {}).items()
        if name.startswith("network.") and name != ALONE and value is not None
    }


def wait_for(daemon, job, expected, why=None):
    """Return its summary once it has that traffic, and those words in its reasons.

    A job's last look may be given up on a busy machine, so the tests judge it before that.
    """

    def probe():
        summary = daemon.jobs.show(job)
        reasons = summary.get("unmeasured", {})
        told = all(re.search(words, reasons.get(name, "")) for name, words in (why or {}).items())
        return summary if told and expected.items() <= traffic(summary).items() else None

    return until(probe, f"{expected} and {why}")


def wait_until_alone(daemon, job):
    """Wait for a reading from now on. A look that is under way may be older."""
    times = set()

    def has_grown():
        times.add(daemon.jobs.show(job).get("measured", {}).get(ALONE))
        return len(times) > 2

    until(has_grown, "the job to be found alone")


def report(daemon):
    return json.loads(daemon.ctl("report", "--job", "7", "-f", "json", *daemon.log_files()).out)


def test_a_job_that_is_alone_has_all_of_it_once(rig, node, cgroup):
    def count(n):
        node.interface("eth0", 1000 + 11 * n, 2000 + 12 * n)
        node.interface("eth1", 2**40 + 100 * n, 200 * n)
        node.interface("vf0", 5 * n, 5 * n)
        node.interface("ib0", n, n, INFINIBAND)
        node.interface("lo", n, n, LOOPBACK, physical=False)
        for name in ("bond0", "bond0.7", "br0"):
            node.interface(name, 111 * n, 212 * n, physical=False)
        node.port("mlx5_0", 2**33 + 3 * n, 4 * n)
        node.port("mlx5_1", 30 * n, 40 * n)
        home = (50, 9000, 7 + 500 * n, 600 * n)
        node.nfs(90 + 70 * n, ("/home", *home), ("/a\\040b", 51, 9000, n, n), ("/bound", *home))
        node.lustre("scratch-ffff1", 800 * n, 900 * n, 2 * n)
        node.lustre("work-ffff2", 5 + 8 * n, 5 + 9 * n, 5 + n)

    count(0)
    for name, master in (("eth0", "bond0"), ("eth1", "bond0"), ("vf0", "eth1")):
        (node.folder / f"sys/class/net/{name}/master").symlink_to(f"../{master}")
    daemon = start(rig, node)
    daemon.jobs.start("7", cgroup)
    wait_for(daemon, "7", dict.fromkeys([SENT, WORDS, NFS, LUSTRE], 0))
    count(1)
    expected = {
        "ethernet": {"received_bytes": 111, "sent_bytes": 212},
        "infiniband": {"received_bytes": 132, "sent_bytes": 176},
        "nfs": {"read_bytes": 501, "write_bytes": 601, "calls": 70},
        "lustre": {"read_bytes": 808, "write_bytes": 909, "calls": 9},
    }
    named = {f"network.{kind}_{key}": n for kind in expected for key, n in expected[kind].items()}
    wait_for(daemon, "7", named)
    summary = daemon.jobs.stop("7")
    assert 0 < summary["measured"][ALONE] <= summary["elapsed_ns"]
    assert {item["name"]: item.get("of") for item in summary["measurements"]}[SENT] == "node"
    network = report(daemon)["network"]
    assert 0 < network["alone"] <= 1
    assert (network["basis"], network["at_least"]) == ("measured", traffic(summary) != named)
    for kind, figures in expected.items():
        assert figures.items() <= network[kind].items()


def test_what_went_while_another_job_was_there_is_neither_jobs(rig, node, cgroup):
    daemon = start(rig, node)
    daemon.jobs.start("7", cgroup)
    wait_for(daemon, "7", {SENT: 0})
    node.interface("eth0", 1000, 2001)
    wait_for(daemon, "7", {SENT: 1})
    daemon.jobs.start("8", rig.cgroup("other"))
    node.interface("eth0", 1000, 2021)
    wait_for(daemon, "8", {}, {"network": SHARED})
    assert traffic(daemon.jobs.stop("8")) == {}
    wait_until_alone(daemon, "7")
    wait_until_alone(daemon, "7")
    node.interface("eth0", 1000, 2321)
    wait_for(daemon, "7", {SENT: [301]})
    summary = daemon.jobs.stop("7")
    assert (traffic(summary), summary["unmeasured"][RECEIVED]) == ({SENT: [301]}, SHARED)
    assert report(daemon)["network"]["at_least"]


@pytest.mark.engines
def test_a_job_that_comes_and_goes_unseen_counts_too(rig, node, cgroup):
    discovery = f"job_discovery = yes\njob_cgroups = {rig.subtree.name}/job_%j\njob_linger = 0\n"
    daemon = start(rig, node, CONFIG + discovery)
    daemon.jobs.start("7", cgroup)
    wait_for(daemon, "7", {SENT: 0})
    with daemon.frozen():
        node.interface("eth0", 1000, 9999)
        daemon.jobs.brief((rig.subtree / "job_8", 10))
    until(lambda: daemon.jobs.history(job="8"), "the brief job")
    wait_for(daemon, "7", {}, {SENT: SHARED})
    assert traffic(daemon.jobs.stop("7")) == {}


def test_a_reading_that_another_job_overtakes_is_dropped(rig, node, cgroup):
    sent = [2000]
    served = node.serve("sys/class/net/eth0/statistics/tx_bytes", lambda: sent[0])
    daemon = start(rig, node)
    daemon.jobs.start("7", cgroup)
    wait_for(daemon, "7", {SENT: 0})
    served.hang()
    daemon.jobs.start("8", rig.cgroup("other"))
    sent[0] = 9999
    served.answering.set()
    wait_for(daemon, "7", {}, {SENT: f"{SHARED}|does not answer"})
    assert traffic(daemon.jobs.stop("7")) == {}


def test_a_users_watch_has_it_within_their_job_or_with_no_job(rig, node):
    node.lustre("scratch", 0, 0, 0)
    daemon = start(rig, node)
    cgroup = rig.cgroup("job", ALICE)
    total = 0

    def watched(user, place, *expected):
        nonlocal total
        process = rig.workload("gate", user=user, cgroup=place)
        watch = daemon.watch(user, pid=process.pid, events="task-clock", interval_ns=20 * MS)
        for name in expected:
            watch.wait_for(lambda record, name=name: name in record.get("measured", {}), name)
        total += 5
        node.interface("eth0", 1000, 2000 + total)
        node.lustre("scratch", total, 0, 1)
        process.finish()
        summary = watch.end().summary
        got = {name: n for name, n in traffic(summary).items() if name in (SENT, LUSTRE)}
        assert got == dict.fromkeys(expected, 5)
        return summary

    # The kernel keeps Lustre's counters to root.
    summary = watched(BOB, None, SENT)
    assert (
        summary["unmeasured"][LUSTRE] == summary["unmeasured"][ALONE] == "the target is in no job"
    )
    daemon.jobs.start("7", cgroup, uid=ALICE.uid)
    assert watched(ALICE, cgroup, SENT, LUSTRE)["measured"][ALONE] > 0
    for user, place in ((ALICE, None), (BOB, cgroup)):
        assert watched(user, place)["unmeasured"]["network"] == SHARED


@pytest.mark.needs("no-system-daemon")
def test_a_private_daemon_gives_it_as_the_nodes(rig, node):
    served = node.serve("sys/class/net/eth0/statistics/tx_bytes", lambda: 7 * len(served.times))
    log = rig.new_path("run.jsonl")
    run = [rig.binaries.hpcctl, "run", "-f", "json", "-o", log, "-e", "task-clock", "--", "cat"]
    ctl = rig.spawn(*node.wrapper, *run, env={"HPCD_SOCKET": ""})
    until(lambda: served.times, "the first reading")
    ctl.close_input()
    assert ctl.wait() == 0
    sent = 7 * (len(served.times) - 1)
    assert check_stream(parse_lines(log.read_text())).summary["measured"][SENT] == sent > 0
    network = json.loads(rig.run(rig.binaries.hpcctl, "report", "-f", "json", log).out)["network"]
    assert (network["basis"], network["alone"], network["nfs"]) == ("node", None, None)
    assert network["ethernet"]["sent_bytes"] == sent


def test_a_counter_that_is_no_good_costs_only_its_own_figures(rig, node):
    daemon = start(rig, node)
    for value, why in (
        ("N/A (no PMA)", "garbled"),
        ("60x", "garbled"),
        (2**64 - 1, "garbled"),
        (2**32 - 1, "stuck at its maximum"),
        (49, "reset"),
        (2**50, "reset"),
        (None, "went|no InfiniBand port"),
    ):
        node.port("mlx5_0", 50, 50)
        node.interface("eth0", 1000, 2000)
        daemon.jobs.start("7", rig.cgroup(rig.new_path("job").name))
        wait_for(daemon, "7", {SENT: 0, WORDS: 0})
        node.interface("eth0", 1000, 2003)
        if value:
            node.port("mlx5_0", 50, value)
        else:
            (node.folder / "sys/class/infiniband/mlx5_0").rename(node.folder / "gone")
        summary = wait_for(daemon, "7", {SENT: 3}, {WORDS: why})
        assert traffic(summary) == {RECEIVED: 0, SENT: 3}
        daemon.jobs.stop("7")


def test_a_new_mount_counts_whole_and_one_that_goes_leaves_a_lower_bound(rig, node, cgroup):
    node.lustre("scratch", 0, 0, 0)
    node.nfs(0, ("/home", 50, 0, 40, 0))
    stats = (node.folder / "proc/1/mountstats").read_text()
    node.write("proc/1/mountstats", "")
    daemon = start(rig, node)
    daemon.jobs.start("7", cgroup)
    wait_for(daemon, "7", {NFS: 0, LUSTRE: 0})
    node.write("proc/1/mountstats", stats)
    wait_for(daemon, "7", {NFS: 40})
    node.write("proc/1/mountstats", "")
    node.write("debug/lustre/llite/scratch/stats", "snapshot_time 1.0\nread_bytes 3 samples [by")
    wait_for(daemon, "7", {NFS: [40]}, {LUSTRE: "garbled"})


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_a_restart_keeps_the_totals_and_leaves_the_outage_out(rig, node, cgroup, number):
    daemon = start(rig, node)
    watch = daemon.jobs.start("7", cgroup)["watch"]
    daemon.wait_until_saved()
    wait_until_alone(daemon, "7")
    wait_until_alone(daemon, "7")
    node.interface("eth0", 1000, 2001)
    until(lambda: sum(check_stream(daemon.log(watch), ended=False).measured(SENT)), "the log")
    with daemon.down(number):
        node.interface("eth0", 1000, 2021)
    wait_until_alone(daemon, "7")
    wait_until_alone(daemon, "7")
    node.interface("eth0", 1000, 2321)
    wait_for(daemon, "7", {SENT: [301]})
    assert traffic(daemon.jobs.stop("7")) == {SENT: [301]}


def test_a_file_that_hangs_holds_up_nothing(rig, node, cgroup):
    node.port("mlx5_0", 0, 0)
    served = node.serve("sys/class/infiniband/mlx5_0/ports/1/counters/port_xmit_data", lambda: 0)
    daemon = start(rig, node)
    daemon.jobs.start("7", cgroup)
    wait_for(daemon, "7", {SENT: 0, WORDS: 0})
    served.hang()
    # Before hpcd has given up on it, and after.
    for sent in (2001, 2002):
        node.interface("eth0", 1000, sent)
        rig.workload("gate", "spin=10", cgroup=cgroup).finish()
        wait_for(daemon, "7", {SENT: 1})
        summary = daemon.jobs.stop("7")
        assert summary["unmeasured"][WORDS] == "its source does not answer"
        assert summary["measured"]["cpu.user_ns"] + summary["measured"]["cpu.system_ns"] > 0
        stream = daemon.watch(cgroup=cgroup.name, events="task-clock").stop()
        assert stream.summary["unmeasured"][WORDS] == "its source does not answer"
        daemon.jobs.start("7", cgroup)
        wait_for(daemon, "7", {SENT: 0})
    node.interface("eth0", 1000, 2003)
    watch = daemon.jobs.show("7")["watch"]
    until(lambda: daemon.log(watch), "the header")
    until(lambda: sum(check_stream(daemon.log(watch), ended=False).measured(SENT)), "a sample")
    served.answering.set()
    wait_for(daemon, "7", {WORDS: 0})
    served.hang()
    daemon.stop()
