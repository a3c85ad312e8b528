"""hpcctl archive: what it writes, as whom, and what it does when it cannot."""

import errno
import os
import shlex
import signal
import stat
from pathlib import Path

import pytest
from harness import ALICE, BOB, MS, User, parse_lines, until
from harness.archiving import Node, parts_in, read_part

pytestmark = pytest.mark.needs("cgroup2", "root", "cc")

ADMINS = 59200


def rights(path):
    status = path.lstat()
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)


def give(path, user=ALICE):
    os.chown(path, user.uid, user.gid, follow_symlinks=False)
    return path


def make_dirs(node, below, user=ALICE):
    path = node.dir
    for name in (str(user.uid), *Path(below).parts):
        path /= name
        path.mkdir(exist_ok=True)
        give(path, user)
    return path


def children(process):
    text = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
    return [int(word) for word in text.split()]


def mounted(*commands):
    """A wrapper, in a mount namespace of its own."""
    script = " && ".join(shlex.join(map(str, ["mount", *words])) for words in commands)
    return ["unshare", "--mount", "sh", "-c", f'{script} && exec "$@"', "sh"]


def test_a_short_job_arrives_whole_once_and_reads_as_a_log(rig, hit):
    node = Node(rig)
    cgroup = rig.cgroup("job")
    node.daemon.jobs.start("123456", cgroup, uid=ALICE.uid, events=hit, interval_ns=250 * MS)
    node.daemon.jobs.work(cgroup, 321)
    assert node.archive().out == f"{node.dir}: 0 parts written, 0 waiting, 0 expired\n"
    summary = node.daemon.jobs.stop("123456")

    result = node.archive()
    assert (result.out, result.err) == (f"{node.dir}: 1 part written, 0 waiting, 0 expired\n", "")
    [[path]] = node.parts().values()
    assert path.parent == node.dir / f"{ALICE.uid}/12/123456"
    assert path.name.removesuffix(".zst") == f"{summary['host']}.{summary['watch']}.jsonl"
    stream = read_part(path)
    assert (stream.totals, stream.summary) == ({hit: 321}, summary)
    assert stream.records == node.daemon.log(summary["watch"])
    assert parse_lines(node.daemon.ctl("filter", path, user=ALICE).out) == stream.records
    assert node.daemon.ctl("report", "-f", "json", path).records[0]["job"] == "123456"
    assert "Permission denied" in rig.run("cat", path, user=BOB, status=1).err

    path.unlink()
    node.daemon.restart()
    assert "0 parts written" in node.archive().out
    assert (node.parts(), node.hidden()) == ({}, [])


@pytest.mark.parametrize(
    ("top", "admins"),
    [((0o755, 0), False), ((0o775, ADMINS), True), ((0o1777, 0), False), ((0o2775, 59201), True)],
)
def test_only_the_owner_and_the_admins_can_read(rig, top, admins):
    node = Node(rig, f"admin_group = {ADMINS}" if admins else "")
    os.chown(node.dir, 0, top[1])
    node.dir.chmod(top[0])
    node.job("7")
    node.job("8", None)
    node.archive(wrapper=["sh", "-c", 'umask 077; exec "$@"', "sh"])
    for job, uid in (("7", ALICE.uid), ("8", 0)):
        [path] = node.parts()[job]
        assert path.parent == node.dir / f"{uid}/0/{job}"
        for level in (path, *path.parents[:3]):
            owner, group, mode = rights(level)
            wanted = (0o750 if admins else 0o700) & (0o666 if level == path else 0o777)
            assert (owner, mode & 0o777) == (uid, wanted)
            assert group == ADMINS or not admins
    for user, status in ((ALICE, 0), (User(59300, 59300, (ADMINS,)), int(not admins)), (BOB, 1)):
        rig.run("test", "-r", node.parts()["7"][0], user=user, status=status)
    assert rights(node.spool) == (0, 0, 0o700)


def test_any_id_is_one_safe_name_and_no_directory_has_too_many(rig):
    node = Node(rig)
    ids = ["9999", "10000", "19999", "20000", "..", ".x", "a b%", "é" * 127, "é" * 126, "1" * 20]
    for job in ids:
        node.job(job)
    node.job("9999")
    node.archive()
    places = {}
    for path in (path for paths in node.parts().values() for path in paths):
        places.setdefault(read_part(path).summary["job"], []).append(path.parts[-3:-1])
    assert [places[job] for job in ids[:4]] == [
        [("0", "9999")] * 2,
        [("1", "10000")],
        [("1", "19999")],
        [("2", "20000")],
    ]
    assert [places[job][0][1] for job in ids[4:7]] == ["%2E.", "%2Ex", "a%20b%25"]
    assert all(places[job][0][0][0] == "x" for job in ids[4:])
    assert len(node.parts()) == len(ids)


def test_another_directory_is_filled_beside_the_sites(rig):
    node = Node(rig)
    others = [rig.new_path("other") for _ in range(2)]
    for other in others:
        other.mkdir()
    node.job("1")
    node.archive(others[0].name)
    node.archive(env={"HPCD_ARCHIVE": str(others[1])})
    assert node.parts() == {}
    assert "1 part written" in node.archive(f"{node.dir}//").out
    assert "0 parts written" in node.archive().out
    assert "0 parts written" in node.archive(others[0]).out
    assert [set(parts_in(folder)) for folder in (node.dir, *others)] == [{"1"}] * 3


def test_a_directory_named_by_hand_is_made_once_and_filled_again_if_emptied(rig):
    node = Node(rig)
    node.dir.rmdir()
    empty, new = rig.new_path("empty"), rig.new_path("new")
    assert "0 parts written" in node.archive(empty).out
    node.job("1")
    assert "1 part written" in node.archive(new).out
    assert rights(empty) == rights(new) == (0, 0, 0o755)
    report = node.daemon.ctl("report", "--job", "1", "--archive", new, "-f", "json", user=ALICE)
    assert report.records[0]["owner"] == ALICE.uid

    new.rename(rig.new_path("away"))
    node.job("2")
    for folder in (new, node.dir):
        assert "does not exist" in node.archive(folder, status=1).err
        assert not folder.exists()
    new.mkdir()
    assert "2 parts written" in node.archive(new).out
    assert "0 parts written" in node.archive(new).out


def test_what_cannot_work_says_why(rig):
    node = Node(rig, "admin_group = no-such-group-here", named=False)
    node.job("1")
    assert "set archive_dir" in node.archive(status=2).err
    assert "only admins" in node.daemon.ctl("archive", node.dir, user=ALICE, status=1).err
    assert "has not found admin_group" in node.archive(node.dir, status=1).err
    assert list(node.dir.iterdir()) == []
    for line, why in (
        ("archive_dir = here", "absolute"),
        ("archive_dir = /a/%H", "%H"),
        ("archive_keep_age = 0", "between"),
        ("archive_keep_age = never", "'forever'"),
    ):
        (rig.folder / "bad.conf").write_text(line)
        check = rig.spawn(rig.binaries.hpcd, "--config", "bad.conf", "--check-config")
        assert check.wait() != 0 and why in check.err


def test_parts_outlast_the_history_the_log_and_a_restart(rig):
    node = Node(rig)
    node.dir.rmdir()
    summaries = [node.job(job) for job in "12"]
    result = node.archive(status=1)
    assert result.out.endswith("0 parts written, 2 waiting, 0 expired\n")
    assert result.err.count("does not exist") == 1 and not node.dir.exists()
    with node.daemon.down():
        for path in (node.daemon.state_file, *node.daemon.log_files()):
            path.unlink()
    assert node.daemon.jobs.history() == []
    node.dir.mkdir()
    assert "2 parts written" in node.archive().out
    assert [read_part(node.parts()[job][0]).summary for job in "12"] == summaries
    for path in node.spool.iterdir():
        assert path.stat().st_size == 0 or path.name == "mount"
    until(lambda: node.archive() and {p.name for p in node.spool.iterdir()} <= {"mount"}, "tidying")


def test_a_full_spool_holds_back_only_who_filled_it(rig):
    node = Node(rig)
    node.dir.rmdir()
    first = node.job("1")["watch"]
    node.archive(status=1)
    path = node.spool / f"{first}.{ALICE.uid}"
    size = path.stat().st_size
    os.truncate(path, 256 << 20)
    node.job("2")
    bobs = node.job("3", BOB)["watch"]
    result = node.archive(status=1)
    assert "spool is full" in result.err and "3 waiting" in result.out
    assert node.waiting() == {first, bobs}
    os.truncate(path, size)
    node.dir.mkdir()
    assert "3 parts written" in node.archive().out


@pytest.mark.parametrize(("call", "number"), [("fsync", errno.EDQUOT), ("close", errno.EIO)])
def test_a_late_error_delays_only_that_owner(rig, call, number):
    node = Node(rig)
    hers = node.job("1")
    node.job("2", BOB)
    with node.mishaps.failing(node.dir / str(ALICE.uid), call, number):
        result = node.archive(status=1)
    assert os.strerror(number) in result.err and "1 part written, 1 waiting" in result.out
    assert (set(node.parts()), node.hidden()) == ({"2"}, [])
    assert "1 part written" in node.archive().out
    assert read_part(node.parts()["1"][0]).summary == hers


@pytest.mark.needs("namespaces")
def test_a_full_disk_delays(rig):
    node = Node(rig)
    node.job("1")
    full = mounted(["-t", "tmpfs", "-o", "size=4k", "full", node.dir])
    fill = ["sh", "-c", f'echo > {node.dir}/filler && exec "$@"', "sh"]
    assert "No space left" in node.archive(wrapper=full + fill, status=1).err
    assert "1 part written" in node.archive().out


@pytest.mark.needs("namespaces")
def test_the_directory_under_a_mount_point_is_never_filled(rig):
    node = Node(rig)
    real, fstab = rig.new_path("real"), rig.new_path("etc") / "fstab"
    real.mkdir()
    fstab.parent.mkdir()
    fstab.write_text(f"server:/export {node.dir}/ nfs defaults 0 0\n")
    listed, there = ["--bind", fstab.parent, "/etc"], ["--bind", real, node.dir]
    node.job("1")
    assert "is not mounted" in node.archive(wrapper=mounted(listed), status=1).err
    assert "1 part written" in node.archive(wrapper=mounted(there, listed)).out
    node.job("2")
    assert "no longer mounted" in node.archive(status=1).err
    assert "1 part written" in node.archive(wrapper=mounted(there)).out
    assert (set(parts_in(real)), list(node.dir.iterdir())) == ({"1", "2"}, [])


def test_a_pass_gives_up_on_a_hang_and_a_killed_one_loses_nothing(rig):
    node = Node(rig)
    summary = node.job("1")
    with node.mishaps.hung(node.dir):
        killed = node.spawn()
        node.mishaps.wait_for_hanging()
        killed.kill()
        # The limit is for hpcd's answers too, which a busy machine may not give in time.
        until(
            lambda: "archive did not answer" in node.archive("--timeout=300ms", status=1).err, "it"
        )
    assert node.parts() == {}
    node.archive()
    [path] = node.parts()["1"]
    assert read_part(path).summary == summary


def test_the_writer_is_the_owner_and_out_of_their_reach(rig):
    node = Node(rig, f"admin_group = {ADMINS}")
    watch = node.job("1")["watch"]
    with node.mishaps.hung(node.dir):
        writer = node.spawn(user=User(0, 0, (0, 59201)))
        node.mishaps.wait_for_hanging()
        [child] = (Path(f"/proc/{pid}") for pid in children(writer))
        lines = (line.split(":") for line in (child / "status").read_text().splitlines())
        status = {key: rest[0].split() for key, *rest in lines}
        assert (status["Uid"], status["Gid"]) == ([str(ALICE.uid)] * 4, [str(ADMINS)] * 4)
        assert (status["Groups"], int(status["CapPrm"][0], 16)) == ([], 0)
        for link in (child / "fd").iterdir():
            assert os.readlink(link).startswith(("/dev/null", f"{node.dir}/{ALICE.uid}"))
        # With the same group too, it is only that it cannot be dumped.
        for path in (child / "maps", node.spool / f"{watch}.{ALICE.uid}"):
            result = rig.run("cat", path, user=User(ALICE.uid, ADMINS), status=1)
            assert "Permission denied" in result.err
    assert writer.wait() == 0


def snapshot(folder):
    paths = [folder, *folder.rglob("*")]
    return {p: (rights(p), p.stat().st_mtime_ns, p.is_file() and p.read_text()) for p in paths}


def test_nothing_that_a_user_prepares_leads_to_another_file(rig):
    node = Node(rig)
    node.dir.chmod(0o1777)
    outside = rig.new_path("outside")
    outside.mkdir()
    outside.chmod(0o777)
    victim = outside / "victim"
    victim.write_text("precious")
    give(victim), give(outside)
    before = snapshot(outside)
    users = [User(59110 + n, 59110 + n) for n in range(3)]
    probe = node.job("0")
    node.archive()
    ending = node.parts()["0"][0].name.partition(probe["watch"])[2]

    def name_of(job):
        summary = node.job(job)
        return make_dirs(node, f"0/{job}") / f"{summary['host']}.{summary['watch']}{ending}"

    name_of("1").symlink_to(victim)
    name_of("2").hardlink_to(victim)
    os.mkfifo(name_of("3"))
    obstacles = [name_of("4"), *(node.dir / f"{ALICE.uid}/{n}" for n in ("0/5", "0/6", "1", "2"))]
    obstacles += [node.dir / str(user.uid) for user in users]
    obstacles[0].mkdir()
    for path, job, user in zip(
        obstacles[1:], ["5", "6", "10000", "20000", *"789"], [ALICE] * 4 + users, strict=True
    ):
        node.job(job, user)
        if job in ("5", "10000", "7"):
            path.symlink_to(outside)
            give(path, user)
        elif job in ("6", "8"):
            os.mkfifo(path)
            give(path, user)
        else:
            path.mkdir()
            give(path, BOB).chmod(0o777)
    closed = name_of("11").parent
    closed.chmod(0o500)
    node.job("12")
    node.job("13", BOB)

    assert "5 parts written, 9 waiting" in node.archive(status=1).out
    assert set(node.parts()) == {"0", "1", "2", "3", "12", "13"}
    assert (snapshot(outside), node.hidden()) == (before, [])
    for path in obstacles:
        path.rmdir() if stat.S_ISDIR(path.lstat().st_mode) else path.unlink()
    closed.chmod(0o700)
    assert "9 parts written" in node.archive().out
    for job, [path] in node.parts().items():
        assert read_part(path).summary["job"] == job


def test_a_rename_in_the_middle_of_a_write_leads_nowhere_else(rig):
    node = Node(rig)
    outside = rig.new_path("outside")
    (outside / "1").mkdir(parents=True)
    give(outside), give(outside / "1")
    before = snapshot(outside)
    node.job("1")
    group = node.dir / f"{ALICE.uid}/0"
    with node.mishaps.hung(node.dir):
        writer = node.spawn()
        node.mishaps.wait_for_hanging()
        assert node.parts() == {}
        group.rename(group.with_name("5"))
        group.symlink_to(outside)
    assert writer.wait() == 0
    assert (node.parts()["1"][0].parts[-3], snapshot(outside)) == ("5", before)


def test_the_unit_is_woken_only_with_an_archive_and_goes_when_it_is_done(rig):
    node = Node(rig, "job_max_idle = 1s", named=False)
    node.daemon.jobs.start("no-epilog", rig.subtree / "none", uid=ALICE.uid)
    node.job("before")
    node.daemon.status()
    assert not node.is_woken()
    node.daemon.reload(f"archive_dir = {node.dir}\njob_max_idle = 1s")
    writer = node.activate()
    for n in range(8):
        node.job(str(n), (ALICE, BOB)[n % 2])
    assert node.daemon.jobs.wait_for_end("no-epilog")["end"] == "expired"
    node.daemon.status()
    while writer.wait() == 0 and node.is_woken():
        writer = node.activate()
    assert (writer.status, writer.err) == (0, "")
    assert [len(paths) for paths in node.parts().values()] == [1] * 10
    node.daemon.restart()
    assert node.is_woken()


def test_a_job_that_ends_while_the_socket_is_down_wakes_the_unit_later(rig):
    node = Node(rig, named=False)
    away = node.wake_path.rename(rig.new_path("away"))
    node.daemon.reload(f"archive_dir = {node.dir}")
    node.job("1")
    node.daemon.process.wait_for("systemctl start hpcd-archive.socket", stderr=True)
    node.daemon.status()
    assert not node.is_woken()
    away.rename(node.wake_path)
    assert (node.activate().wait(), set(node.parts())) == (0, {"1"})


def test_the_unit_stages_through_a_hang_and_keeps_trying(rig):
    node = Node(rig)
    watches = {node.job("1")["watch"]}
    with node.mishaps.hung(node.dir / str(ALICE.uid)):
        writer = node.activate("--timeout=1h")
        node.mishaps.wait_for_hanging()
        [hanging] = children(writer)
        watches.add(node.job("2")["watch"])
        node.job("3", BOB)
        until(lambda: node.waiting() == watches and set(node.parts()) == {"3"}, "Bob's part")
        os.kill(hanging, signal.SIGKILL)
        writer.wait_for("was killed", stderr=True)
    assert writer.wait() == 0
    assert [len(paths) for paths in node.parts().values()] == [1] * 3
    assert "3 parts written, 0 waiting" in writer.out


def test_the_unit_follows_a_reload(rig):
    node = Node(rig)
    node.daemon.reload(f"archive_dir = {node.dir}/misspelt")
    node.job("1")
    writer = node.activate()
    writer.wait_for("does not exist", stderr=True)
    node.daemon.reload("")
    assert writer.wait() == 0
    node.daemon.reload(node.config)
    assert (node.activate().wait(), set(node.parts())) == (0, {"1"})


def old(path, days):
    time = path.lstat().st_mtime - days * 86400
    os.utime(path, (time, time), follow_symlinks=False)
    return path


def put(node, below, days, user=ALICE):
    path = make_dirs(node, Path(below).parent, user) / Path(below).name
    path.write_text("")
    return old(give(path, user), days)


def test_old_parts_of_any_node_expire_and_nothing_else(rig):
    node = Node(rig, "archive_keep_age = forever")
    node.job("1")
    node.archive()
    gone = [old(node.parts()["1"][0], 31), put(node, "0/2/retired.a.jsonl.zst", 31)]
    gone += [put(node, "3/30000/n.a.jsonl", 31, BOB), put(node, "0/.part-left", 2)]
    gone += [put(node, "x0f/name/n.a.jsonl", 31), old(make_dirs(node, "4/40000"), 2)]
    kept = [put(node, "0/2/retired.b.jsonl.zst", 29), put(node, "0/.part-busy", 0)]
    kept += [make_dirs(node, "0/8")]
    kept += [put(node, "0/3/notes.txt", 99), put(node, "results/a/n.a.jsonl", 99)]
    kept += [put(node, "6/60000/n.a.jsonl", 99), put(node, "0/7/n.a.jsonl", 99)]
    give(kept[-2].parent.parent, BOB).chmod(0o777)
    kept[-1].parent.chmod(0o500)
    outside = rig.new_path("outside")
    kept.append(put(node, "9/90000/n.a.jsonl", 99))
    kept[-1].parent.parent.rename(outside)
    kept[-1].parent.parent.symlink_to(outside)
    (node.dir / f"{ALICE.uid}/0/4").symlink_to(outside / "90000")
    (node.dir / "59110").symlink_to(outside)
    os.mkfifo(node.dir / f"{ALICE.uid}/0/5")
    os.mkfifo(node.dir / f"{ALICE.uid}/0/3/n.b.jsonl")
    assert "0 expired" in node.archive().out
    assert all(path.exists() for path in gone)

    node.daemon.reload(node.config.replace("forever", "30d"))
    assert "0 parts written, 0 waiting, 4 expired" in node.archive().out
    assert [path for path in gone + kept if path.exists()] == kept
    assert {path.name for path in (node.dir / str(ALICE.uid)).iterdir()} == {
        "0",
        "6",
        "9",
        "results",
    }
    assert list((node.dir / str(BOB.uid)).iterdir()) == []
    assert "0 parts written" in node.archive().out
    assert "1" not in node.parts()


def test_one_walk_of_a_large_archive_serves_every_node(rig):
    nodes = [Node(rig) for _ in range(2)]
    first, second = nodes
    folder = make_dirs(first, "0/1")
    for n in range(1000):
        (folder / f"n{n}.a.jsonl").touch()
    put(first, "0/2/n.a.jsonl", 401)
    # Its clock has leapt, and the file server's has not.
    first.mishaps.step_clock(1000 * 86400 * 10**9)
    assert ", 1 expired" in first.archive().out
    put(first, "0/2/n.a.jsonl", 401)
    assert "0 expired" in second.archive(first.dir).out
    old(first.dir / ".expiry", 9)
    assert ", 1 expired" in second.archive(first.dir).out
    # A user cannot stop it with a mark of their own.
    put(first, "0/2/n.a.jsonl", 401)
    give(first.dir / ".expiry")
    assert ", 1 expired" in second.archive(first.dir).out
