"""SIGHUP, and the watch on the node that the configuration asks for."""

import signal

import pytest
from harness import MS, until

NODE = "node_watch = yes\nnode_events = faults\nnode_interval = 5ms\n"


def test_reloads_do_not_disturb_counts(rig, daemon, hit):
    workload = rig.workload("gate", "trickle=100")
    watch = daemon.watch(pid=workload.pid, events=hit, interval_ns=2 * MS)
    detached = daemon.control.detach(pid=workload.pid, events=hit, interval_ns=2 * MS)
    workload.release()
    for size in range(4, 14):
        assert "not reloaded" not in daemon.reload(f"log_rotate_size = {size}K")
        assert "not reloaded" in daemon.reload("nonsense")
    workload.finish()
    for stream in (watch.end(), daemon.logged_stream(detached)):
        assert (stream.totals, stream.gaps, stream.summary["complete"]) == ({hit: 100}, [], True)


def test_paths_stay_until_a_restart(rig):
    daemon = rig.daemon(start=False)
    del daemon.argv[daemon.argv.index("--log-dir") :]
    daemon.config.write_text(f"log_dir = {daemon.log_dir}")
    daemon.start()
    assert "until hpcd is restarted" in daemon.reload(f"log_dir = {rig.folder}/elsewhere")
    assert daemon.status()["log"]["dir"] == str(daemon.log_dir)


@pytest.mark.needs("system")
def test_a_bad_file_is_refused_whole_and_the_old_settings_stay(rig):
    daemon = rig.daemon(NODE)
    node = daemon.node_watch()["watch"]
    said = daemon.reload("node_watch = no\n\nlog_keep_age = soon\n")
    assert f"{daemon.config}:3: log_keep_age" in said
    assert "old settings stay" in said

    daemon.config.unlink()
    daemon.process.signal(signal.SIGHUP)
    daemon.process.wait_for("old settings stay: cannot read", stderr=True)
    assert list(daemon.watches()) == [node]


@pytest.mark.needs("system")
def test_the_node_watch_is_replaced_only_when_its_settings_change(rig):
    daemon = rig.daemon(NODE)
    old = daemon.node_watch()["watch"]
    daemon.reload(NODE + "log_keep_age = 1d")
    assert list(daemon.watches()) == [old]

    daemon.reload(NODE.replace("5ms", "7ms") + "node_per_cpu = yes")
    ended = daemon.logged_stream(old).summary
    new = daemon.node_watch()
    assert (ended["end"], ended["complete"]) == ("reconfigured", True)
    assert (new["interval_ns"], new["per_cpu"]) == (7 * MS, True)
    assert new["start_us"] == ended["time_us"]

    daemon.reload("")
    assert daemon.logged_stream(new["watch"]).summary["end"] == "reconfigured"
    assert daemon.status()["sources"] == 0


@pytest.mark.needs("system")
def test_after_a_volley_of_signals_the_last_file_holds(rig):
    daemon = rig.daemon(NODE)
    draft = rig.folder / "draft"
    for interval in range(10, 41):
        draft.write_text(NODE.replace("5ms", f"{interval}ms"))
        draft.rename(daemon.config)
        daemon.process.signal(signal.SIGHUP)
    until(lambda: daemon.node_watch()["interval_ns"] == 40 * MS, "the last interval")
    assert len(daemon.watches()) == 1


@pytest.mark.needs("system")
def test_the_node_is_logged_from_the_moment_that_hpcd_is_ready(rig):
    daemon = rig.daemon("node_watch = yes")
    rig.run(rig.binaries.workload, "faults=2000")
    (watch,) = daemon.watches()
    daemon.control.call("watch.stop", watch=watch)
    stream = daemon.logged_stream(watch)
    assert (stream.header["system"], stream.header["interval_ns"]) == (True, 10_000 * MS)
    assert {"cycles", "instructions", "context-switches"} <= set(stream.events)
    assert stream.totals["page-faults"] >= 2000
