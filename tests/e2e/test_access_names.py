"""Names that could come to mean something else: reused pids, namespaces, paths and files."""

import os
import socket
import stat
import sys
from pathlib import Path

import pytest
from harness import ALICE, BOB, MS, Client, until

pytestmark = pytest.mark.needs("cgroup2", "namespaces")

# Runs a command as a user under a given pid, by clone3() with set_tid.
WITH_PID = """
import ctypes, os, sys
pid, uid = ctypes.c_int32(int(sys.argv[1])), int(sys.argv[2])
how = (ctypes.c_uint64 * 10)(0, 0, 0, 0, 17, 0, 0, 0, ctypes.addressof(pid), 1)
child = ctypes.PyDLL(None).syscall(435, how, ctypes.c_size_t(80))
assert child >= 0, "the pid is taken"
if child == 0:
    os.setgroups([])
    os.setgid(uid)
    os.setuid(uid)
    os.execv(sys.argv[3], sys.argv[3:])
os.waitpid(child, 0)
"""

# The sleep lets /proc's clock, which counts hundredths, move on from the connection's time.
CONNECT = """
import os, socket, sys, time
os.setgid(int(sys.argv[3]))
os.setuid(int(sys.argv[3]))
with socket.socket(fileno=int(sys.argv[1])) as end:
    end.connect(sys.argv[2])
    end.sendall(b'{"jsonrpc":"2.0","id":0,"method":"status"}\\n')
    end.makefile("rb").readline()
time.sleep(0.02)
"""


def heir(rig, pid, user, *argv):
    process = rig.spawn(sys.executable, "-c", WITH_PID, pid, user.uid if user else 0, *argv)
    process.wait_for("ready\n")


def orphaned_connection(rig, daemon, user):
    """A connection whose process has gone, and the pid that it had."""
    end = socket.socket(socket.AF_UNIX)
    argv = [sys.executable, "-c", CONNECT, end.fileno(), daemon.socket, user.uid]
    pid = rig.run(*argv, pass_fds=[end.fileno()]).pid
    return Client(end), pid


def test_a_watch_does_not_pass_to_the_heir_of_its_pid(rig, daemon):
    workload = rig.workload("gate", user=ALICE)
    watch = daemon.watch(ALICE, pid=workload.pid, events="faults", interval_ns=10 * MS)
    with daemon.frozen():
        workload.finish()
        heir(rig, workload.pid, BOB, rig.binaries.workload, "faults=5000", "gate")
    assert watch.end().summary["end"] == "exited"
    assert watch.end().totals["faults"] < 100
    assert daemon.connect(ALICE).refused("watch.start", pid=workload.pid).name == "denied"


def test_nor_does_it_across_a_restart(rig):
    daemon = rig.daemon(store=True)
    workload = rig.workload("gate", user=ALICE)
    watch = daemon.connect(ALICE).detach(pid=workload.pid, events="faults")
    with daemon.down():
        workload.finish()
        heir(rig, workload.pid, BOB, rig.binaries.workload, "faults=5000", "gate")
    stream = daemon.logged_stream(watch)
    assert stream.summary["end"] == "exited"
    assert stream.totals["faults"] < 100


def test_a_connection_does_not_speak_for_the_heir_of_its_pid(rig):
    daemon = rig.daemon("user_counters = yes")
    daemon.jobs.start("hers", rig.cgroup("hers"), uid=ALICE.uid)
    alice, pid = orphaned_connection(rig, daemon, ALICE)
    heir(rig, pid, ALICE, rig.binaries.workload, "gate")
    for method, params in {
        "counters.open": {"events": "faults", "tid": pid},
        "regions.register": {},
        "pause.start": {"job": "hers"},
    }.items():
        assert "has gone" in alice.refused(method, **params).message
    assert alice.call("status")["uid"] == ALICE.uid
    alice.close()


def test_a_user_cannot_end_the_pause_of_an_admin_who_has_their_old_pid(rig, daemon):
    alice, pid = orphaned_connection(rig, daemon, ALICE)
    pause = [rig.binaries.hpcctl, "--socket", daemon.socket, "pause", "--"]
    heir(rig, pid, None, *pause, rig.binaries.workload, "gate")
    assert "has gone" in alice.refused("pause.stop").message
    assert len(daemon.status()["pauses"]) == 1
    alice.close()


def as_root_inside(rig, daemon, *args, status=0):
    ctl = [rig.binaries.hpcctl, "--socket", daemon.socket, *args]
    return rig.run("unshare", "--map-root-user", *ctl, user=ALICE, status=status)


@pytest.mark.needs("user-namespaces")
def test_root_in_a_user_namespace_is_the_user_who_made_it(rig, daemon):
    [status] = as_root_inside(rig, daemon, "status", "-f", "json").records
    assert (status["uid"], status["admin"]) == (ALICE.uid, False)
    assert "only admins" in as_root_inside(rig, daemon, "watch", "--system", status=1).err
    assert "only admins" in as_root_inside(rig, daemon, "job", "start", "x", status=1).err
    command = ["-f", "json", "-o", "-", "--", rig.binaries.workload, "faults=500"]
    assert as_root_inside(rig, daemon, "run", *command).stream().totals["page-faults"] >= 500


@pytest.mark.needs("user-namespaces")
@pytest.mark.parametrize("depth", [1, 2])
def test_a_rootless_container_is_its_makers_to_watch(rig, daemon, depth):
    inside = rig.spawn(*["unshare", "-r"] * depth, rig.binaries.workload, "gate", user=ALICE)
    inside.wait_for("ready\n")
    assert daemon.watch(ALICE, pid=inside.pid).stop().summary["complete"]
    assert daemon.connect(BOB).refused("watch.start", pid=inside.pid).name == "denied"


@pytest.mark.needs("user-namespaces")
def test_a_privileged_process_in_anothers_namespace_is_refused_though_it_has_her_uid(rig, daemon):
    home = rig.spawn("unshare", "--user", rig.binaries.workload, "gate")
    home.wait_for("ready\n")
    for name in ("uid_map", "gid_map"):
        Path(f"/proc/{home.pid}/{name}").write_text(f"0 {ALICE.uid} 1\n")
    inside = rig.spawn("nsenter", "--user", "--target", home.pid, rig.binaries.workload, "gate")
    inside.wait_for("ready\n")
    assert os.stat(f"/proc/{inside.pid}/status").st_uid == ALICE.uid
    # The kernel's own verdict.
    assert "denied" in rig.run("cat", f"/proc/{inside.pid}/environ", user=ALICE, status=1).err
    assert daemon.connect(ALICE).refused("watch.start", pid=inside.pid).name == "denied"


@pytest.mark.needs("user-namespaces")
def test_a_users_own_pid_namespace_names_no_process_outside_it(rig, daemon):
    ctl = [rig.binaries.hpcctl, "--socket", daemon.socket, "watch", "--pid", 1]
    apart = ["unshare", "-r", "--pid", "--fork", "--mount-proc"]
    assert "your pids are not hpcd's" in rig.run(*apart, *ctl, user=ALICE, status=1).err


@pytest.mark.engines
def test_no_spelling_of_a_path_leads_out_of_her_cgroup(rig, daemon):
    hers, his = rig.cgroup("hers", ALICE), rig.cgroup("his", BOB)
    own_folder, link = rig.new_path("folder"), rig.new_path("link")
    own_folder.mkdir()
    link.symlink_to(his.path)
    for path in (own_folder, link):
        os.chown(path, ALICE.uid, ALICE.gid, follow_symlinks=False)
    alice = daemon.connect(ALICE)
    refusals = {
        f"{hers.name}/../his": "invalid-params",
        f"{hers.path}/../his": "invalid-params",
        f"{hers.name}/..": "invalid-params",
        f"/../../../../..{own_folder}": "invalid-params",
        f"{his.name}/./": "denied",
        f"//{his.name}": "denied",
        ".": "denied",
        str(link): "no-such-cgroup",
        str(own_folder): "no-such-cgroup",
        f"/proc/self/root{his.path}": "no-such-cgroup",
        f"{hers.name}/cgroup.procs": "no-such-cgroup",
        f"{rig.subtree.name}/h*": "no-such-cgroup",
    }
    assert {path: alice.refused("watch.start", cgroup=path).name for path in refusals} == refusals
    alice.send("watch.start", cgroup=f"{his.name}\0/../hers")
    assert "error" in alice.reply()
    assert alice.watch(cgroup=f"{hers.path}//./").stop().header["cgroup"] == hers.name


def test_no_event_name_reads_a_file(rig, daemon):
    secret = rig.new_path("secret")
    secret.write_text("config=0x5ec7e7\n")
    secret.chmod(0o600)
    up = "../" * 9 + str(secret).lstrip("/")
    alice = daemon.connect(ALICE)
    for event in (up, f"software/{up}/", f"{up}/x/", f"{up}:x", f"sched:{up}", f"@{up}"):
        error = alice.refused("events.explain", events=event)
        assert "5ec7e7" not in error.message


def test_files_are_closed_to_other_users_whatever_the_umask(rig):
    umask = os.umask(0)
    try:
        daemon = rig.daemon("node_watch = yes\nnode_interval = 1ms\nlog_rotate_size = 4K")
    finally:
        os.umask(umask)
    assert stat.S_IMODE(daemon.socket.stat().st_mode) == 0o666
    until(lambda: len(daemon.log_files()) > 1, "a rotation")
    daemon.stop()
    for folder, modes in ((daemon.log_dir, (0o750, {0o640})), (daemon.state_dir, (0o700, {0o600}))):
        files = {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}
        assert (stat.S_IMODE(folder.stat().st_mode), files) == modes


@pytest.mark.parametrize("which", ["log_dir", "state_dir"])
def test_a_folder_that_anybody_may_write_is_refused(rig, which):
    daemon = rig.daemon(start=False)
    folder = getattr(daemon, which)
    folder.mkdir()
    folder.chmod(0o1777)
    said = rig.run(*daemon.argv, status=1).err
    assert f"anybody may write to {folder}" in said and "chmod o-w" in said
    assert not any(folder.iterdir())


def test_no_link_in_its_folders_is_followed(rig):
    daemon = rig.daemon("node_watch = yes\nnode_interval = 1ms", start=False)
    victim = rig.new_path("victim")
    victim.write_text("half a line")
    for path in (daemon.log_dir / "hpcd.jsonl", daemon.state_file):
        path.parent.mkdir()
        path.symlink_to(victim)
    daemon.start()
    until(lambda: any(map(daemon.status()["log"].get, ("bytes", "error"))), "a write to the log")
    daemon.stop()
    assert victim.read_text() == "half a line"
