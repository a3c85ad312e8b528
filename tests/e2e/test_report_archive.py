"""hpcctl report on a login node: the archive, Slurm's stand-ins, and this node's daemon."""

import csv
import json
import os
import sys
import time

import pytest
from harness import ALICE, BOB, MS, SECOND, stalled_fuse
from harness.archive import Archive, as_lines, compressed, part
from harness.cluster import START_US, Reporter, job_stream, names, write_log
from harness.process import User
from harness.slurm import Slurm, job

ME = os.geteuid()
START = START_US // 10**6
ADMIN = User(59103, 59103, (59200,))
# Of a part with the defaults: four CPUs, busy for a minute.
NODE_NS = 240 * SECOND


@pytest.fixture
def archive(rig):
    return Archive(rig.folder / "archive", admin_gid=ADMIN.groups[0])


@pytest.fixture
def slurm(rig):
    return Slurm(rig.folder / "slurm")


@pytest.fixture
def ask(rig, archive):
    """With no Slurm, unless its `env` is given."""

    def run(*args, env=None, **options):
        found = {"HPCD_ARCHIVE": str(archive.path), "PATH": "/absent"}
        return Reporter(rig)(*args, env=found | (env or {}), **options)

    return run


def mine(host="n1", **options):
    return part(host, **{"owner": ME} | options)


def bloated(host, values):
    """A sound part. No report keeps the member that they are in, so they cost a test little."""
    padding = b'"padding":[' + b"0," * values + b'0],"totals"'
    return compressed(as_lines(mine(host)).replace(b'"totals"', padding))


def of(ask, *args, **options):
    (report,) = ask("-f", "json", *args, **options).records
    return report


def words(process):
    return " ".join(process.out.split())


def test_the_nodes_are_merged_and_the_missing_are_named(rig, archive, ask):
    given = {"allocated": {"nodes": 4, "cpus": 4}, "labels": {"nodelist": "n[08-10],gpu1"}}
    for host in ("n08", "n10.example.org", "gpu1"):
        archive.add(mine(host, job="123456", **given), plain=host == "gpu1")
    report = of(ask, "--job", "123456")
    assert report["totals"]["task-clock"] == 3 * NODE_NS
    assert (report["complete"], report["nodes_missing"]) == (False, ["n09"])
    said = "3 of 4 nodes have reported. Missing: n09."
    assert said in words(ask("--job", "123456"))
    page = ask("--job", "123456", "--html", "-").out
    assert said in page and 'aria-label="heat map"' in page

    archive.add(mine("n09", job="123456", **given))
    (rig.folder / "hpcd.conf").write_text(f"archive_dir = {archive.path}\n")
    site = {"HPCD_ARCHIVE": "", "HPCD_CONFIG": "hpcd.conf"}
    whole = of(ask, "--job", "123456", env=site)
    assert (whole["complete"], whole["nodes_missing"]) == (True, [])
    assert whole == of(ask, "--job", "123456", "--archive", archive.path, env={"HPCD_ARCHIVE": "x"})
    assert whole == of(ask, archive.folder("123456", ME))


def test_each_bad_part_is_named_and_passed_over_whole(rig, archive, ask):
    archive.add(mine())
    lines = as_lines(mine("n2"))
    packed = compressed(lines)
    bad = {
        "cut.jsonl.zst": (packed[:-9], "cut short"),
        "flipped.jsonl.zst": (packed[:4] + b"\xff" * 9 + packed[13:], "damaged"),
        "bomb.jsonl.zst": (compressed(b" " * 2**20) * 10000, "unpacks to over"),
        "many.jsonl.zst": (compressed(lines * 3000), "too many records"),
        "torn.jsonl": (lines.replace(b'"dt_ns"', b"dt_ns", 1), "line 2 is damaged"),
        "open.jsonl": (as_lines(mine("n2")[:-1]), "ends before its summary"),
        "empty.jsonl": (b"", "ends before its summary"),
        "headless.jsonl": (as_lines(mine("n2")[1:]), "does not begin with a header"),
        "heavy.jsonl.zst": (bloated("n2", 2_100_000), "over 128 MiB of memory"),
        "two.jsonl": (lines + as_lines(mine("n3")), "more than one stream"),
        "job.jsonl": (as_lines(mine("n2", job="8")), "not of the job"),
        "owner.jsonl": (as_lines(mine("n2", owner=ME + 1)), "not of the owner"),
        "new.jsonl": (lines.replace(b'"format":1', b'"format":2'), "newer hpcctl"),
        "<b>\x1b[2J.jsonl": (b"?", "damaged"),
        "huge.jsonl": (b"", "is over 16"),
    }
    for name, (data, _) in bad.items():
        archive.put("7", ME, name, data)
    folder = archive.folder("7", ME)
    os.truncate(folder / "huge.jsonl", 2**30)
    os.mkfifo(folder / "fifo.jsonl")
    (folder / "link.jsonl").symlink_to(write_log(rig.folder / "other", mine("n4")))
    (folder / ".temporary.jsonl").write_text("?")
    reasons = {name: why for name, (_, why) in bad.items()}
    reasons |= dict.fromkeys(("fifo.jsonl", "link.jsonl"), "not a plain file")

    asked = ask("--job", "7", "-f", "json")
    (report,) = asked.records
    assert (report["totals"]["task-clock"], report["complete"]) == (NODE_NS, False)
    found = {item["path"].rpartition("/")[2]: item["why"] for item in report["passed_over"]}
    assert found.keys() == reasons.keys()
    assert [name for name in found if reasons[name] not in found[name]] == []
    assert asked.err.count("passed over") == len(reasons)
    text, page = ask("--job", "7"), ask("--job", "7", "--html", "-").out
    assert "(incomplete data)" in text.out and "\x1b" not in text.out + text.err
    assert "(incomplete data)" in page and "&#60;b&#62;\\x1b[2J.jsonl" in page
    (row,) = csv.DictReader(ask("--job", "7", "-f", "csv").out.splitlines())
    assert row["complete"] == "false"

    archive.folder("8", ME).symlink_to(folder)
    refused = ask("--job", "8", status=1).err
    assert "through a link" in refused and "no part of job 8" in refused


def test_many_bloated_parts_of_one_job_have_a_limit_too(archive, ask):
    for n in range(17):
        archive.put("7", ME, f"n{n}.jsonl.zst", bloated(f"n{n}", 2_000_000))
    archive.add(mine("other"))
    report = of(ask, "--job", "7")
    assert (report["totals"]["task-clock"], report["complete"]) == (17 * NODE_NS, False)
    assert ["job would take over 2" in item["why"] for item in report["passed_over"]] == [True]


@pytest.mark.needs("root")
def test_owners_see_their_own_and_admins_all(archive, ask, slurm):
    real = part(owner=ALICE.uid)
    archive.add(real)
    assert of(ask, "--job", "7", user=ALICE) == of(ask, "--job", "7", user=ADMIN)
    refusals = [ask("--job", id, user=BOB, status=1).err.replace(f"'{id}'", "") for id in "78"]
    assert refusals[0] == refusals[1]
    slurm.know(history=[job(7, START, START + 60, UID=ALICE.uid)])
    assert "another user's" in ask("--job", "7", user=BOB, env=slurm.env, status=1).err

    # It has the real stream's watch, and would take its summary's place.
    later = {"owner": BOB.uid, "time_us": real[-1]["time_us"] + 1, "totals": {"task-clock": 1}}
    archive.add([real[-1] | later])
    archive.put("7", BOB.uid, "damaged.jsonl", b"?")
    alices, bobs = ask("--job", "7", "-f", "json", user=ADMIN).records
    assert alices == of(ask, "--job", "7", user=ALICE) and alices["complete"]
    assert (bobs["owner"], bobs["complete"]) == (BOB.uid, False)
    assert alices == of(ask, "--job", "7", "--user", ALICE.uid, user=ADMIN)
    told = of(ask, "--job", "7", user=ADMIN, env=slurm.env)
    assert (told["totals"], told["complete"]) == (alices["totals"], True)

    bait = archive.add(part(job="9", owner=BOB.uid))
    for path in (bait, *bait.parents[:3]):
        path.chmod(0o755)
    assert "has no job '9'" in ask("--job", "9", user=ALICE, status=1).err
    os.chown(archive.add(part(job="10", owner=ALICE.uid)), BOB.uid, -1)
    assert "does not own the job" in ask("--job", "10", user=ADMIN, status=1).err


def test_clusters_and_runs_stay_apart(archive, ask, slurm):
    for cluster, start_s, ticks in (("east", 0, 1), ("east", 1000, 2), ("west", 1000, 3)):
        archive.add(mine(labels={"cluster": cluster}, start_s=start_s, ticks=ticks))

    def ticks(*options, **more):
        reports = ask("--job", "7", "-f", "json", *options, **more).records
        return [report["elapsed_ns"] // (10 * SECOND) for report in reports]

    assert ticks() == [1, 2, 3]
    assert ticks("--cluster", "west") == ticks(env={"SLURM_CLUSTER_NAME": "west"}) == [3]
    assert "--cluster '" in ask("--job", "7", "--cluster", "north", status=1).err
    slurm.know(history=[job(7, START + 1000, START + 1020, UID=ME)])
    assert (ticks(env=slurm.env), ticks("--run", 1, env=slurm.env)) == ([2], [1])
    slurm.know(queue=[job(7, START + 2000, UID=ME, State="PENDING")])
    assert "pending again" in words(ask("--job", "7", env=slurm.env))
    slurm.know(history=[job(7, START + 2000, START + 2020, UID=ME)])
    assert "a later run" in words(ask("--job", "7", env=slurm.env))

    slurm.know()
    (slurm.folder / "scontrol").write_text("#!/bin/sh\necho 'ClusterName             = west'\n")
    (slurm.folder / "scontrol").chmod(0o755)
    assert ticks(env=slurm.env) == [3]


def test_a_job_with_no_report_is_explained(ask, slurm):
    now = int(time.time())
    slurm.know(
        history=[
            job(1, now, now + 3600, UID=ME),
            job(2, now - 10**7, now - 10**7, UID=ME),
            job(3, now, now, UID=ME, State="CANCELLED by 0", NodeList="None assigned"),
        ],
        queue=[job(4, now, UID=ME, State="PENDING")],
    )
    answers = ("only just ended", "has expired", "before it had started", "pending", "check the id")
    for id, answer in enumerate(answers, 1):
        assert answer in ask("--job", id, env=slurm.env, status=1).err
    assert "no archive at absent" in ask("--job", 1, "--archive", "absent", status=1).err
    assert "found no job of yours" in ask(status=1).err


def test_no_id_means_the_latest_job_unless_a_log_is_piped(rig, archive, ask, slurm):
    for age, id in enumerate(("5", "20005", "6")):
        os.utime(archive.add(mine(job=id)).parent, (10 - age, 10 - age))
    assert of(ask)["job"] == "5"
    line = f"hpcctl report --archive {archive.path} --job "
    offered = rig.run(rig.binaries.hpcctl, "--complete", line, "").out.split()
    assert sorted(offered) == ["20005", "5", "6", "words"]
    slurm.know(history=[job(6, START, START + 60, UID=ME)])
    assert of(ask, env=slurm.env)["job"] == "6"

    write_log(rig.folder / "log", job_stream(job="piped"))
    command = f"{rig.binaries.hpcctl} report --thresholds /dev/null -f json"
    env = {"HPCD_ARCHIVE": str(archive.path), "SSH_CONNECTION": "a 1 b 22"}
    for line, id in (
        (f"{command} </dev/null", "5"),
        (f"(sleep 1.2; cat log) | {command}", "piped"),
    ):
        assert rig.run("sh", "-c", line, env=env).records[0]["job"] == id
    assert "no counts" in rig.run("sh", "-c", f"true | {command}", env=env, status=1).err
    over_ssh = rig.spawn(*command.split(), env=env)
    assert (over_ssh.wait(), over_ssh.records[0]["job"]) == (0, "5")


def start_on_nodes(rig, hit, n):
    daemons = [rig.daemon() for _ in range(n)]
    for k, daemon in enumerate(daemons):
        cgroup = rig.cgroup(f"node{k}")
        daemon.jobs.start("7", cgroup, uid=ME, events=hit, interval_ns=10 * MS, allocated_nodes=2)
        daemon.jobs.work(cgroup, 10**k)
    return daemons


@pytest.mark.needs("cgroup2")
def test_a_running_job_is_gathered_through_slurm(rig, archive, ask, slurm, hit):
    archive.add(mine(start_s=-(10**9)))
    daemons = start_on_nodes(rig, hit, 2)
    nodes = [{"HPCD_SOCKET": str(daemon.socket)} for daemon in daemons]
    running = [job(7, int(time.time()), UID=ME, State="RUNNING", NNodes=2)]
    env = slurm.env | {"PATH": f"{rig.binaries.hpcctl.parent}:{slurm.env['PATH']}"}
    slurm.know(queue=running, nodes=nodes)
    report = of(ask, "--job", "7", env=env)
    assert (report["state"], report["run"], report["totals"][hit]) == ("running", 2, 11)
    slurm.know(queue=running, nodes=[nodes[0], {}])
    report = of(ask, "--job", "7", env=env)
    assert (report["totals"][hit], report["complete"]) == (1, False)
    assert "1 of its 2 nodes gave no figures" in " ".join(report["notes"])


@pytest.mark.needs("cgroup2")
def test_the_daemon_fills_in_what_is_not_archived(rig, archive, ask, hit):
    here, there = start_on_nodes(rig, hit, 2)
    own, other = here.jobs.stop("7"), there.jobs.stop("7")
    archive.add([other | {"host": "n2"}])
    for _ in ("before it is archived", "after"):
        report = of(ask, "--job", "7", "--socket", here.socket)
        assert (report["totals"][hit], len(report["nodes"])) == (11, 2)
        assert "n2" in ask("--job", "7", "--socket", here.socket, "--html", "-").out
        archive.add([own])
    assert of(ask, "--job", "7", "--socket", here.socket, "--local")["totals"][hit] == 1


@pytest.mark.needs("fuse")
def test_a_hung_archive_is_given_up(rig, ask):
    (rig.folder / "hung").mkdir()
    server = rig.spawn("unshare", "--mount", sys.executable, stalled_fuse.__file__, "hung")
    server.wait_for("\n")
    hung = ("--job", "7", "--archive", f"/proc/{server.pid}/cwd/hung", "--timeout", "2100ms")
    # The leak check would wait for the thread that is left behind.
    err = ask(*hung, env={"ASAN_OPTIONS": "detect_leaks=0"}, status=1).err
    assert "waiting for the file system" in err and "does not answer" in err


def add_array(archive, labelled):
    """Element 4 is the last to start, and so has the array's id. Returns Slurm's word."""
    history = []
    for task, raw, ticks, use in ((1, 9, 1, 1), (2, 10, 2, 0.25), (3, 12, 6, 0.1), (4, 8, 3, 1)):
        labels = {"array_job": "8", "array_task": str(task)} if labelled else {}
        memory = {"memory.needed_bytes": task << 30, "memory.limit_bytes": 5 << 30}
        options = {"labels": labels, "ticks": ticks, "busy": lambda *_, use=use: use}
        archive.add(mine(job=str(raw), measured=memory, **options))
        history.append(job(raw, START, START + 10 * ticks, JobID=f"8_{task}", UID=ME))
    archive.add(mine(job="11"))
    return history


def test_an_array_is_reported_whole(archive, ask, slurm):
    history = add_array(archive, labelled=False)
    failure = {"State": "FAILED", "ExitCode": "3:0", "JobName": "<i>\x1b"}
    history[0] |= failure
    history.append(job(13, START, START + 5, JobID="8_5", UID=ME, State="NODE_FAIL"))
    queue = [
        job(14, START, JobID="8_6", UID=ME, State="RUNNING"),
        job(15, START, JobID="8_[7-20%2]", UID=ME, State="PENDING"),
    ]
    slurm.know(history=history, queue=queue)
    report = of(ask, "--job", "8", env=slurm.env)
    assert (report["type"], report["expected"], report["reported"]) == ("array", 20, 4)
    states = {"failed": 1, "completed": 3, "node-fail": 1, "running": 1, "pending": 14}
    assert (report["states"], report["complete"]) == (states, False)
    spread = {
        key: [figure[rank] for rank in ("least", "median", "most")]
        for key, figure in report["spread"].items()
    }
    assert spread == {
        "elapsed_ns": [10 * SECOND, 25 * SECOND, 60 * SECOND],
        "cpu_use": pytest.approx([0.1, 0.625, 1]),
        "memory_bytes": [2**30, 2.5 * 2**30, 2**32],
    }
    hours = report["hours"]["cpu"]
    assert [hours["given"], hours["used"]] == pytest.approx([480 / 3600, 204 / 3600], 1e-5)
    assert (names(report)[0], report["findings"][0]["elements"]) == ("idle-cpus", 2)
    assert [item["element"] for item in report["worst"][:4]] == ["8_1", "8_5", "8_3", "8_2"]

    text = ask("--job", "8", env=slurm.env).out
    assert "4 of 20 elements have reported" in text and "failed (3)" in text
    assert "hpcctl report --job 8_1" in text and "\x1b" not in text
    page = ask("--job", "8", "--html", "-", env=slurm.env).out
    assert page.count('class="strip"') == 3 and "&#60;i&#62;" in page
    rows = list(csv.DictReader(ask("--job", "8", "-f", "csv", env=slurm.env).out.splitlines()))
    assert [(row["element"], row["job"], row["cpu_use"]) for row in rows[2:5]] == [
        ("8_3", "12", "0.100000"),
        ("8_4", "8", "1.000000"),
        ("8_5", "13", ""),
    ]
    assert of(ask, "--job", "8_4", env=slurm.env)["elapsed_ns"] == 30 * SECOND
    inside = slurm.env | {"SLURM_JOB_ID": "8", "SLURM_ARRAY_TASK_ID": "4"}
    assert of(ask, "--job", "8", env=inside)["elapsed_ns"] == 30 * SECOND
    assert "as in 8_1" in ask("--job", "8", "--run", 1, env=slurm.env, status=2).err


def test_labels_stand_in_for_slurm(archive, ask, slurm):
    history = add_array(archive, labelled=True)
    slurm.know(queue=history[3:])
    for env in (None, slurm.env):
        report = of(ask, "--job", "8", env=env)
        assert [item["element"] for item in report["elements"]] == ["8_1", "8_2", "8_3", "8_4"]
        assert (report["expected"], report["complete"]) == (None, False)
    assert [of(ask, "--job", name)["job"] for name in ("8_3", "8_4.batch")] == ["12", "8"]
    assert "cannot find job 8_9" in ask("--job", "8_9", status=1).err

    for raw in ("29999", "30000"):
        archive.add(mine(job=raw, labels={"het_leader": "29999"}))
    report = of(ask, "--job", "29999")
    assert (report["type"], report["reported"]) == ("heterogeneous", 2)
    assert "29999+1" in ask("--job", "29999").out
    assert of(ask, "--job", "29999+1")["job"] == "30000"


def test_a_thousand_nodes_fit_on_a_screen(archive, ask):
    lines = as_lines(mine("HOST", ticks=1, allocated={"nodes": 1020}))
    watch = json.loads(lines.splitlines()[0])["watch"].encode()
    folder = archive.put("7", ME, "notes", b"").parent
    for n in range(1000):
        own = lines.replace(b"HOST", b"n%d" % n).replace(watch, b"w%d" % n)
        (folder / f"n{n}.jsonl").write_bytes(own)
    text = ask("--job", "7").out
    assert "1,000 of 1,020 nodes have reported" in text and text.count("\n") < 50


@pytest.mark.needs("cgroup2", "root")
def test_a_private_hpcd_conf_leaves_a_user_the_daemon(rig):
    daemon, private = rig.daemon(), rig.new_path("private")
    daemon.jobs.start("7", uid=ALICE.uid)
    daemon.jobs.stop("7")
    private.touch(0o600)
    site = {"HPCD_CONFIG": str(private), "HPCD_ARCHIVE": ""}
    process = daemon.ctl("report", "--job", "7", "-f", "json", user=ALICE, env=site)
    assert process.records[0]["job"] == "7"
    assert f"cannot read {private}" in process.err
