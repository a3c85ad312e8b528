"""Settings that are well formed, and that this node cannot meet now. hpcd does what it can."""

import os
import signal

import pytest
from harness import ALICE, TRACEPOINT, User, host, until
from harness.metrics import Endpoint

pytestmark = pytest.mark.needs("cgroup2", "namespaces")

FOREIGN = "NOT_ON_THIS_CPU.ANY"
STAFF = User(ALICE.uid, ALICE.gid, (59200,))


def after(script):
    """A wrapper that first runs the script, in a mount namespace of its own."""
    return ("unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh")


def doctor(daemon, name):
    process = daemon.spawn_ctl("doctor", "-f", "json")
    process.wait()
    return next(finding for finding in process.records if finding["check"] == name)


def assert_says(daemon, key, word):
    """In the journal, the status and the doctor's findings."""
    assert any(item["key"] == key and word in item["reason"] for item in daemon.status()["unmet"])
    finding = doctor(daemon, "settings")
    assert finding["verdict"] == "warning"
    for text in (daemon.process.err, daemon.ctl("status").out, finding["finding"]):
        assert key in text and word in text, text


def unavailable(record):
    return [event["name"] for event in record["events"] if event.get("unavailable")]


@pytest.mark.engines
@pytest.mark.parametrize("discovery", ["yes", "no"])
def test_names_that_mean_nothing_here_leave_the_rest_counted(rig, hit, discovery):
    foreign = [FOREIGN, "nosuch/event=1/", "software/nosuch=1/", "nosuch:point", "@nosuch"]
    config = f"""node_watch = yes
        node_events = {FOREIGN},page-faults
        job_discovery = {discovery}
        job_cgroups = {rig.subtree.name}/job_%j
        job_events = {",".join(foreign)},{hit}
    """
    daemon = rig.daemon(config, store=True)
    assert_says(daemon, "node_events", FOREIGN)
    assert_says(daemon, "job_events", "@nosuch")
    places = [item["where"] for item in daemon.status()["unmet"]]
    assert places == [f"{daemon.config}:{line}" for line in (2, 5, 5, 5, 5, 5)]
    if discovery == "no":
        daemon.jobs.start("7")
    cgroup = daemon.jobs.make(rig.subtree / "job_7")
    daemon.jobs.work(cgroup, 100)
    daemon.wait_until_saved()
    with daemon.down(signal.SIGKILL):
        daemon.jobs.work(cgroup, 23)
    summary = daemon.jobs.stop("7")
    assert summary["totals"] == dict.fromkeys(foreign) | {hit: 123}
    assert unavailable(summary) == foreign

    rig.run(rig.binaries.workload, "faults=2000")
    node = daemon.control.call("watch.stop", watch=daemon.node_watch()["watch"])
    assert node["totals"]["page-faults"] >= 2000 and unavailable(node) == [FOREIGN]
    assert FOREIGN in daemon.ctl("run", "-e", f"cs,{FOREIGN}", "true", status=1).err


def test_with_no_event_that_counts_there_are_still_records(rig, cgroup):
    daemon = rig.daemon(f"node_watch = yes\nnode_events = {FOREIGN}\njob_events = {FOREIGN}\n")
    assert_says(daemon, "job_events", "none of the events")
    assert unavailable(daemon.node_watch()) == [FOREIGN]
    daemon.jobs.start("7", cgroup)
    rig.workload("gate", "spin=20", cgroup=cgroup).finish()
    summary = daemon.jobs.stop("7")
    assert unavailable(summary) == [FOREIGN] and summary["totals"]["task-clock"] > 0


@pytest.mark.engines
@pytest.mark.needs("tracepoints")
def test_an_event_that_comes_with_a_restart_is_counted_only_for_new_jobs(rig, cgroup):
    hidden = after("mount -t tmpfs none /sys/kernel/tracing; mkdir /sys/kernel/tracing/events")
    daemon = rig.daemon(f"job_events = {TRACEPOINT},faults\n", wrapper=hidden, store=True)
    daemon.jobs.start("7", cgroup)
    daemon.jobs.work(cgroup, 100)
    with daemon.down():
        del daemon.argv[: len(hidden)]
    assert daemon.status()["unmet"] == []
    daemon.jobs.start("8", cgroup)
    daemon.jobs.work(cgroup, 23)
    assert daemon.jobs.stop("8")["totals"][TRACEPOINT] == 23
    summary = daemon.jobs.stop("7")
    assert (summary["totals"][TRACEPOINT], unavailable(summary)) == (None, [TRACEPOINT])


def test_a_sites_set_counts_what_it_can(rig, cgroup, hit):
    file = rig.folder / "site.sets"
    file.write_text(f"""[mine]
        event hits = ALSO_NOT_HERE | {hit}
        event other = {FOREIGN}
        metric twice = 2 * hits
        metric unknown = hits + other
        [names]
        event UNUSED = software/nosuch=1/
    """)
    daemon = rig.daemon(f"sets_dir = {rig.folder}\njob_events = @mine\n")
    assert_says(daemon, "sets_dir", FOREIGN)
    places = [item["where"] for item in daemon.status()["unmet"]]
    assert places == [f"{file}:{line}" for line in (2, 3, 7)]
    daemon.jobs.start("7", cgroup)
    daemon.jobs.work(cgroup, 21)
    summary = daemon.jobs.stop("7")
    assert (summary["totals"], unavailable(summary)) == ({"hits": 21, "other": None}, ["other"])
    assert (summary["metrics"]["twice"], summary["metrics"].get("unknown")) == (42, None)


def test_sets_that_cannot_be_read_are_done_without(rig):
    (rig.folder / "site.sets").symlink_to("not-mounted-yet")
    daemon = rig.daemon(f"sets_dir = {rig.folder}\nnode_watch = yes\nnode_events = @mine,cs\n")
    assert_says(daemon, "sets_dir", "site.sets")
    assert unavailable(daemon.node_watch()) == ["@mine"]


def test_a_check_and_a_reload_refuse_a_typing_error(rig):
    config = f"node_watch = yes\nnode_events = cs,{FOREIGN}"
    daemon = rig.daemon(config)
    reload = (rig.binaries.hpcd, "--reload", daemon.process.pid)

    daemon.config.write_text(f"{config},fautls\nnode_interval = 1s")
    said = rig.run(*daemon.argv, "--check-config", status=1).err
    assert FOREIGN in said and "did you mean faults" in said
    assert "refused" in rig.run(*reload, status=1).err
    assert f"{daemon.config}:2: node_events: unknown event 'fautls'" in daemon.process.err
    assert daemon.node_watch()["interval_ns"] == 10**10

    # What it already does without is in the way of no other change.
    daemon.config.write_text(f"job_interval = 1s\n{config}\nlog_keep_size = 5M")
    rig.run(*reload)
    status = daemon.status()
    assert status["log"]["keep_bytes"] == 5 << 20
    assert [item["where"] for item in status["unmet"]] == [f"{daemon.config}:3"]

    daemon.config.write_text("node_watch = yes\nnode_events = ?cs,ALSO_NOT_HERE")
    rig.run(*daemon.argv, "--check-config")
    rig.run(*reload)
    assert doctor(daemon, "settings")["verdict"] == "ok"
    until(lambda: unavailable(daemon.node_watch()) == ["ALSO_NOT_HERE"], "the new list")
    daemon.stop()
    assert "No such process" in rig.run(*reload, status=1).err
    assert "pid" in rig.run(rig.binaries.hpcd, "--reload", 0, status=2).err


def with_groups(rig, groups):
    """The daemon's only source of groups is that file."""
    (rig.folder / "nsswitch.conf").write_text("group: files\n")
    script = f"mount --bind {groups} /etc/group; mount --bind nsswitch.conf /etc/nsswitch.conf"
    return rig.daemon("admin_group = hpcd-test-staff\nnode_watch = yes", wrapper=after(script))


def test_an_admin_group_works_once_it_can_be_found(rig):
    groups = rig.folder / "group"
    groups.touch()
    daemon = with_groups(rig, groups)
    assert_says(daemon, "admin_group", "hpcd-test-staff")
    member = daemon.connect(STAFF)
    assert daemon.node_watch() and not member.call("status")["admin"]

    groups.write_text(f"hpcd-test-staff:x:{STAFF.groups[0]}:\n")
    until(lambda: member.call("status")["admin"], "the group to be found")
    assert daemon.status()["unmet"] == [] and not daemon.connect(ALICE).call("status")["admin"]
    assert "old settings stay" in daemon.reload("admin_group = hpcd-test-stuff")
    assert member.call("status")["admin"]


def test_a_look_up_that_hangs_holds_up_neither_the_start_nor_the_stop(rig):
    os.mkfifo(rig.folder / "group")
    daemon = with_groups(rig, rig.folder / "group")
    assert_says(daemon, "admin_group", "no answer")
    assert daemon.node_watch()
    daemon.stop()


@pytest.mark.needs("metrics")
def test_metrics_without_their_library(rig):
    (rig.folder / "libmicrohttpd.so.12").touch()
    config = f"{Endpoint().config}\nnode_watch = yes"
    daemon = rig.daemon(config, env={"LD_LIBRARY_PATH": str(rig.folder)})
    assert_says(daemon, "metrics", "libmicrohttpd")
    assert daemon.node_watch()


@pytest.mark.needs("bpf")
def test_a_file_that_asks_for_bpf_where_that_cannot_run(rig):
    daemon = rig.daemon("engine = bpf\nnode_watch = yes", wrapper=("unshare", "-C"), start=False)
    del daemon.argv[daemon.argv.index("--engine") : daemon.argv.index("--config")]
    assert "BPF engine cannot run" in rig.run(*daemon.argv, "--check-config", status=1).err
    daemon.start()
    assert daemon.node_watch() and "cgroup namespace" in daemon.process.err
    assert (daemon.status()["engine"], doctor(daemon, "engine")["verdict"]) == ("perf", "warning")


def test_directories_that_cannot_be_written_give_way_to_the_services_own(rig, cgroup, hit):
    site = rig.folder / "site"
    site.mkdir()
    config = f"job_events = {hit}\nlog_dir = {site}/log\nstate_dir = {site}/state\n"
    daemon = rig.daemon(config, start=False, wrapper=after(f"mount -t tmpfs -o ro none {site}"))
    del daemon.argv[daemon.argv.index("--state-dir") :]
    said = rig.run(*daemon.argv, "--check-config", status=1).err
    assert f":2: log_dir: cannot write to {site}/log" in said and ":3: state_dir" in said

    own = (f"LOGS_DIRECTORY={daemon.log_dir}", f"STATE_DIRECTORY={daemon.state_dir}")
    daemon.argv[:0] = ("env", *own)
    daemon.start()
    assert "not reloaded" not in daemon.reload(config)
    assert_says(daemon, "log_dir", "ReadWritePaths")
    assert_says(daemon, "state_dir", "ReadWritePaths")
    daemon.jobs.start("7", cgroup)
    daemon.jobs.work(cgroup, 100)
    daemon.restart()
    assert daemon.jobs.stop("7")["totals"] == {hit: 100}


def test_a_log_in_memory_is_kept_small_unless_the_site_says_otherwise(rig):
    daemon = rig.daemon(start=False)
    daemon.log_dir.mkdir()
    # Sparse, so that they take nothing. The first is the older.
    files = [f"{daemon.log_dir}/hpcd-2099010{day}T000000.000000Z.jsonl.zst" for day in (1, 2)]
    mount = f"mount -t tmpfs -o mode=750 none {daemon.log_dir}"
    daemon.argv[:0] = after(f"{mount}; truncate -s 40M {' '.join(files)}")
    daemon.start()
    seen = [f"/proc/{daemon.process.pid}/root{file}" for file in files]
    until(lambda: list(map(os.path.exists, seen)) == [False, True], "the older file to go")
    assert "in memory" in doctor(daemon, "log-space")["finding"]
    daemon.reload("log_keep_size = 2G")
    finding = doctor(daemon, "log-space")
    assert (finding["verdict"], "GiB from jobs" in finding["finding"]) == ("warning", True), finding


def test_the_doctor_knows_when_the_kernel_keeps_no_stall_times(rig):
    def verdict(*wrapper):
        process = rig.spawn(*wrapper, rig.binaries.hpcctl, "doctor", "-f", "json")
        process.wait()
        return next(item for item in process.records if item["check"] == "pressure")

    assert (verdict()["verdict"] == "ok") == host.meets("pressure")
    hidden = after("[ ! -d /proc/pressure ] || mount -t tmpfs none /proc/pressure")
    assert "psi=1" in verdict(*hidden)["remedy"]


def test_the_doctor_knows_of_a_job_whose_cpus_are_not_known(daemon, rig):
    daemon.ctl("job", "start", "told", "--cpus", 1, "--cgroup", rig.cgroup("told").name)
    assert doctor(daemon, "allocations")["verdict"] == "ok"
    daemon.jobs.start("untold", rig.cgroup("untold"))
    finding = doctor(daemon, "allocations")
    assert "1 running job has" in finding["finding"] and "ConstrainCores" in finding["remedy"]
