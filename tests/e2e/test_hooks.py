"""The schedulers' hooks, run as a scheduler runs them: with its variables, and no PATH."""

import csv
import os
import shutil
from decimal import Decimal

import pytest
from harness import ALICE, BOB, SECOND, host, parse_lines, until

pytestmark = pytest.mark.needs("cgroup2", "hooks")

SLURM = {"SLURM_JOB_ID": "7", "SLURM_JOB_UID": ALICE.uid, "SLURM_JOB_USER": "alice"}
FLUX = {"FLUX_JOB_ID": "ƒ2Ab", "FLUX_JOB_USERID": ALICE.uid, "FLUX_OWNER_USERID": 990}
CALLS = {
    "slurm-prolog": SLURM,
    "slurm-epilog": SLURM,
    "slurm-task-epilog": SLURM,
    "flux-prolog": FLUX,
    "flux-epilog": FLUX,
}

# A loaded machine can exhaust the real limits, which have tests of their own.
LONGER_TIMEOUT = f"""#!/bin/sh
signal="$1 $2"
shift 3
if [ "$1 $2" = "hpcctl --timeout" ]; then shift 3; set -- hpcctl --timeout 20s "$@"; fi
exec {shutil.which("timeout")} $signal 25 "$@"
"""

# Runs nothing. Each call notes its limit, and ends as the next of $ENDINGS says.
SCRIPTED_TIMEOUT = """#!/bin/sh
echo "$1 $2 $3 $4" >>"$CALLS"
program=$4
set -- $ENDINGS
while read -r line; do ending=$1; shift $(($# > 0)); done <"$CALLS"
case $ending in
killed) exit 137 ;;
refused) [ "$program" != hpcctl ] || echo "too many cpus, or a bad exit" >&2; exit 1 ;;
esac
[ "$program" != id ] || echo 990
"""


class Hooks:
    """Copies whose PATH is rewritten as 'make install' does, to a folder with stand-ins."""

    def __init__(self, rig, daemon):
        self.rig, self.daemon = rig, daemon
        self.folder = rig.folder / "bin"
        self.folder.mkdir()
        self.folder.chmod(0o755)
        self.journal = self.folder / "journal"
        self.journal.touch()
        self.journal.chmod(0o666)
        (self.folder / "hpcctl").symlink_to(rig.binaries.hpcctl)
        self.install("logger", f'#!/bin/sh\nprintf "%s\\n" "$*" >>{self.journal}\n')
        self.install("timeout", LONGER_TIMEOUT)
        for name in CALLS:
            text = (host.HOOKS / name).read_text()
            assert "\nPATH=/usr/local/bin:" in text
            text = text.replace("/sys/fs/cgroup", str(host.cgroup_mount()))
            text = text.replace("/sys/module/nvidia", str(self.folder / "nvidia"))
            self.install(name, text.replace("\nPATH=/usr/local/bin:", f"\nPATH={self.folder}:"))

    def install(self, name, text):
        (self.folder / name).unlink(missing_ok=True)
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)

    def spawn(self, name, user=None, cgroup=None, **more):
        variables = {"HPCD_SOCKET": self.daemon.socket, **CALLS[name], **more}
        words = [f"{key}={value}" for key, value in variables.items()]
        enter = (
            ("sh", "-ec", 'echo $$ >"$0/cgroup.procs"; exec "$@"', cgroup.path) if cgroup else ()
        )
        return self.rig.spawn(*enter, "env", "-i", *words, self.folder / name, user=user)

    def run(self, name, **options):
        """Also returns what it logged."""
        self.journal.write_text("")
        process = self.spawn(name, **options)
        assert (process.wait(), process.out) == (0, ""), process
        return process, self.journal.read_text()

    def succeed(self, name, **options):
        process, complaint = self.run(name, **options)
        assert not complaint
        return process

    def complaint(self, name, **options):
        _, said = self.run(name, **options)
        assert said.startswith("-t hpcd-hook"), (name, said)
        return said

    def assert_all_complain(self, text, user=None):
        for name in CALLS:
            assert text in self.complaint(name, user=user), name


@pytest.fixture
def daemon(rig, hit):
    return rig.daemon(f"job_events = {hit}\njob_cgroups = {rig.subtree.name}/%j\n")


@pytest.fixture
def hooks(rig, daemon):
    return Hooks(rig, daemon)


def test_every_shipped_hook_is_tested():
    assert {path.name for path in host.HOOKS.iterdir()} == set(CALLS)


def test_an_absent_daemon_fails_no_hook(daemon, hooks):
    daemon.stop()
    hooks.assert_all_complain(str(daemon.socket))


def test_a_refusing_daemon_fails_no_hook(daemon, hooks):
    daemon.reload("user_targets = pid\n")
    hooks.assert_all_complain("only admins", BOB)


def test_a_broken_hpcctl_fails_no_hook(hooks):
    hooks.install("hpcctl", "#!/bin/sh\nexit 127\n")
    hooks.assert_all_complain("hpcctl did not finish")


def test_every_path_through_a_hook_has_limits_that_add_up_to_under_a_second(hooks):
    # Any program that is run with no limit shows too. awk only computes.
    hooks.install("unlimited", '#!/bin/sh\necho "no limit for ${0##*/}" >>"$CALLS"\n')
    for program in {*os.listdir("/usr/bin"), *os.listdir("/bin"), "hpcctl"} - {"awk"}:
        (hooks.folder / program).unlink(missing_ok=True)
        (hooks.folder / program).symlink_to("unlimited")
    hooks.install("timeout", SCRIPTED_TIMEOUT)
    hooks.install("nvidia", "")
    log = hooks.folder / "calls"
    given = {"FLUX_OWNER_USERID": "", "FLUX_JOB_RANKS": "0-1", "SLURM_JOB_NUM_NODES": 2}
    given |= {"SLURM_JOB_CPUS_PER_NODE": "1,2", "SLURM_NODELIST": "a,b", "SLURMD_NODENAME": "a"}

    def explore(name, endings):
        log.write_text("")
        process = hooks.spawn(name, CALLS=log, ENDINGS=" ".join(endings), **given)
        assert (process.wait(), process.out) == (0, ""), process
        calls = log.read_text().splitlines()
        assert calls and all(call.startswith("-s KILL ") for call in calls), (name, calls)
        limits = [Decimal(call.split()[2]) for call in calls]
        assert min(limits) > 0 and sum(limits) < 1, (name, endings, calls)
        for at in range(len(endings), len(calls)):
            for ending in ("killed", "refused"):
                explore(name, [*endings, *["succeeded"] * (at - len(endings)), ending])

    for name in CALLS:
        explore(name, [])


@pytest.mark.parametrize(
    ("indices", "devices", "given"),
    [
        ("1,3", "1,3", "1,3"),
        ("0,2", "MIG-5c1e,2", "MIG-5c1e,2"),
        ("4", "MIG-GPU-5c1e/9/0", "4"),
        ("", "GPU-5c1e", None),
        ("1 3", "", None),
    ],
)
def test_slurms_prolog_tells_of_the_gpus(daemon, hooks, indices, devices, given):
    hooks.succeed("slurm-prolog", SLURM_JOB_GPUS=indices, CUDA_VISIBLE_DEVICES=devices)
    assert daemon.jobs.show("7").get("allocated", {}).get("gpus") == given


@pytest.mark.parametrize(
    ("children", "given"),
    [("core[0-7],gpu[0-2,5]", "0,1,2,5"), ("core0,gpu3", "3"), ("core[0-7]", None)],
)
def test_fluxs_prolog_asks_for_the_gpus_of_its_rank(daemon, hooks, children, given):
    hooks.install("nvidia", "")
    hooks.install(
        "flux",
        f"""#!/bin/sh
        case $* in
        "getattr rank") echo 2 ;;
        "job info {FLUX["FLUX_JOB_ID"]} R") echo resources ;;
        "R decode --short --include 2") grep -q resources && echo "rank2/{children}" ;;
        esac
        """,
    )
    hooks.succeed("flux-prolog")
    assert daemon.jobs.show("f2Ab").get("allocated", {}).get("gpus") == given


def test_a_frozen_daemon_holds_up_no_hook(daemon, hooks):
    (hooks.folder / "timeout").unlink()
    with daemon.frozen():
        processes = [hooks.spawn(name) for name in CALLS]
        assert [(p.wait(), p.out) for p in processes] == [(0, "")] * len(CALLS)


def test_a_hanging_hpcctl_and_logger_hold_up_no_hook(hooks):
    (hooks.folder / "timeout").unlink()
    for name in ("hpcctl", "logger"):
        hooks.install(name, "#!/bin/sh\nexec sleep 60\n")
    processes = [hooks.spawn(name) for name in CALLS]
    assert [(p.wait(), p.out) for p in processes] == [(0, "")] * len(CALLS)


def test_a_hook_that_is_given_nothing_starts_nothing(rig, daemon, hooks):
    for name in CALLS:
        rig.run("env", "-i", f"HPCD_SOCKET={daemon.socket}", hooks.folder / name)
    assert daemon.jobs.running() == {}


@pytest.mark.engines
def test_a_slurm_job_from_prolog_to_epilog(rig, daemon, hooks, hit):
    extras = {"SLURM_JOB_PARTITION": "a b;*", "SLURM_CLUSTER_NAME": "east"}
    extras |= {"SLURM_JOB_RESTART_COUNT": 2, "SLURM_HET_JOB_ID": 6}
    extras |= {"SLURM_JOB_ACCOUNT": "physics", "SLURM_JOB_RESERVATION": "course"}
    hooks.succeed("slurm-prolog", SLURM_JOB_SLUID="s5K1KKYAYG5D00", **extras)
    daemon.jobs.step(rig.subtree / "s5K1KKYAYG5D00", 1234)
    said = hooks.succeed("slurm-task-epilog", user=ALICE).err
    assert said.startswith("hpcd: job 7 ran for") and said.endswith(": hpcctl report --job 7\n")
    hooks.succeed("slurm-epilog")
    summary = daemon.jobs.wait_for_end("7")
    assert (summary["owner"], summary["totals"]) == (ALICE.uid, {hit: 1234})
    assert summary["labels"] == {
        "user": "alice",
        "partition": "a b;*",
        "cluster": "east",
        "restarts": "2",
        "het_leader": "6",
        "account": "physics",
        "reservation": "course",
    }
    assert "allocated" not in summary


def test_the_prolog_passes_this_nodes_cpus_or_none(daemon, hooks):
    for job, (nodes, counts, names, name, cpus) in enumerate(
        [
            (1, "4", "n1", "n1", 4),
            (3, "16(x3)", "n2", "n2", 16),
            (3, "4(x2),8", "n[08-10]", "n09", 4),
            (3, "4(x2),8", "n[08-10]", "n10", 8),
            (4, "1,2,3,4", "n[8-10],n1-ib", "n1-ib", 4),
            (6, "1,2(x2),3,4(x2)", "a,b[1,3-4,007],c", "b4", 3),
            (4, "1,2,3,4", "r[1-2]n[01-02]", "r2n01", 3),
            (9000, "1(x8998),2,1", "n[0001-9000]", "n8999", 2),
            # A step that leaves out some of the job's nodes; a name that is not there; no numbers.
            (3, "4(x2),8", "n[09-10]", "n10", None),
            (3, "4(x2),8", "n[08-10]", "n9", None),
            (3, "4(x2),8", "n[1-999999999]", "n3", None),
            (3, "", "n[08-10]", "n08", None),
        ]
    ):
        given = {"SLURM_JOB_NUM_NODES": nodes, "SLURM_JOB_CPUS_PER_NODE": counts}
        given |= {"SLURM_NODELIST": names, "SLURMD_NODENAME": name}
        hooks.succeed("slurm-prolog", SLURM_JOB_ID=job, **given)
        allocated = {"nodes": nodes} | ({"cpus": cpus} if cpus else {})
        summary = daemon.jobs.stop(str(job))
        assert summary["allocated"] == allocated, given
        whole = cpus and nodes > 1 and names != "n2"
        assert summary["labels"].get("nodelist") == (names if whole else None), given


@pytest.mark.parametrize(
    ("prolog", "job", "too_many"),
    [
        ("slurm-prolog", "7", {"SLURM_JOB_NUM_NODES": 10**9, "SLURM_JOB_CPUS_PER_NODE": 1}),
        ("flux-prolog", "f2Ab", {"FLUX_JOB_RANKS": f"0-{10**9}"}),
    ],
)
def test_a_job_whose_allocation_is_refused_keeps_its_owner(daemon, hooks, prolog, job, too_many):
    hooks.succeed(prolog, **too_many)
    summary = daemon.jobs.stop(job)
    assert (summary["owner"], summary.get("allocated")) == (ALICE.uid, None)


def test_the_task_epilog_speaks_once_a_job(daemon, hooks):
    hooks.succeed("slurm-prolog")
    for variables, speaks in [
        ({"ENVIRONMENT": "BATCH", "SLURM_PROCID": 0}, True),
        ({"ENVIRONMENT": "BATCH", "SLURM_PROCID": 0, "SLURM_STEP_ID": 0}, False),
        ({"SLURM_PROCID": 0, "SLURM_STEP_ID": 0}, True),
        ({"SLURM_PROCID": 1, "SLURM_STEP_ID": 0}, False),
        ({"ENVIRONMENT": "BATCH", "SLURM_PROCID": 0, "HPCD_TASK_EPILOG": "off"}, False),
    ]:
        said = hooks.succeed("slurm-task-epilog", user=ALICE, **variables).err
        assert ("job 7" in said) == speaks, variables


BATCH = {"ENVIRONMENT": "BATCH"}


@pytest.mark.parametrize(
    ("step", "beside", "variables", "speaks"),
    [
        # A job that was submitted from a step of another, and has inherited its number.
        ("batch", ["extern"], BATCH | {"SLURM_STEP_ID": 3}, True),
        # After --export=NONE, and "srun --jobid --overlap" from outside.
        ("0", ["batch"], {"SLURM_STEP_ID": 0}, False),
        ("0", [], {"SLURM_STEP_ID": 0, "SLURM_EXPORT_ENV": "NONE"}, False),
        ("10", ["9"], {"SLURM_STEP_ID": 10}, False),
        ("9", ["10", "extern"], {"SLURM_STEP_ID": 9, "SLURM_EXPORT_ENV": "ALL"}, True),
        # A component of a heterogeneous job, whose tasks have the leader's id.
        ("0", [], {"SLURM_STEP_ID": 0, "SLURM_JOB_ID": 6}, True),
    ],
)
def test_the_task_epilog_goes_by_its_cgroup(rig, hooks, step, beside, variables, speaks):
    hooks.succeed("slurm-prolog")
    job = rig.cgroup("job_7")
    for other in beside:
        job.child(f"step_{other}")
    own = job.child(f"step_{step}").child("slurm")
    said = hooks.succeed("slurm-task-epilog", cgroup=own, SLURM_PROCID=0, **variables).err
    assert ("job 7" in said, bool(said)) == (speaks, speaks)


def test_the_task_epilog_says_when_it_shows_one_node_of_several(hooks):
    for nodes in (1, 2):
        hooks.succeed("slurm-prolog", SLURM_JOB_NUM_NODES=nodes)
        said = hooks.succeed("slurm-task-epilog").err
        assert ("It has 2 nodes" in said, "of all its nodes" in said) == (nodes > 1,) * 2
        assert "hpcctl:" not in said
        hooks.succeed("slurm-epilog")


def test_a_flux_job_from_prolog_to_epilog(daemon, hooks):
    hooks.succeed("flux-prolog", FLUX_JOB_RANKS="0-3,5,10-11")
    assert list(daemon.jobs.running()) == ["f2Ab"]
    hooks.succeed("flux-epilog")
    summary = daemon.jobs.wait_for_end("f2Ab")
    assert (summary["end"], summary["owner"]) == ("stopped", ALICE.uid)
    assert summary["allocated"] == {"nodes": 7}


def test_hpcctl_takes_a_flux_id_as_flux_prints_it(rig, daemon, hooks):
    hooks.succeed("flux-prolog")
    daemon.ctl("job", "start", "ƒ-of-x")
    assert sorted(daemon.jobs.running()) == ["f2Ab", "ƒ-of-x"]
    for verb in (("job", "show"), ("report", "--job"), ("job", "stop"), ("job", "history")):
        assert '"job":"f2Ab"' in daemon.ctl(*verb, "ƒ2Ab", "-f", "json").out
    log = rig.folder / "summary.jsonl"
    daemon.ctl("job", "show", "f2Ab", "-f", "json", "-o", log)
    assert '"job":"f2Ab"' in daemon.ctl("filter", "--job", "ƒ9z,ƒ2Ab", log).out


def test_the_flux_prolog_complains_if_it_cannot_tell_whose_units_jobs_are(daemon, hooks):
    hooks.install("id", "#!/bin/sh\nexit 1\n")
    assert "id -u flux" in hooks.complaint("flux-prolog", FLUX_OWNER_USERID="")
    assert not daemon.jobs.running()


def test_a_uid_past_its_limit_is_a_complaint_and_no_failure(daemon, hooks):
    assert "uid is below" in hooks.complaint("slurm-prolog", SLURM_JOB_UID="1" * 11)
    assert not daemon.jobs.running()
    hooks.succeed("slurm-prolog", SLURM_JOB_UID="1" * 10)
    assert list(daemon.jobs.running()) == ["7"]


def test_a_job_of_any_name_keeps_its_owner_and_its_allocation(daemon, hooks):
    for job, (name, kept) in enumerate(
        [
            ("--uid 0\n$(id) `id` *=|%s", "--uid 0\n$(id) `id` *=|%s"),
            ("x" * 5000, "x" * 315),
            (os.fsdecode(b"\xff" * 5000), "\ufffd" * 315),
        ]
    ):
        hooks.succeed("slurm-prolog", SLURM_JOB_ID=job, SLURM_JOB_NAME=name, SLURM_JOB_NUM_NODES=1)
        summary = daemon.jobs.stop(str(job))
        assert (summary["owner"], summary["allocated"]) == (ALICE.uid, {"nodes": 1})
        assert summary["labels"] == {"user": "alice", "name": kept}


def test_the_prolog_passes_a_time_limit_only_if_there_is_one(daemon, hooks):
    for job, (start, end, minutes) in enumerate(
        [
            (1798200000, 1798205400, 90),
            (1798200000, 1798200000 + 365 * 86400, None),
            (1798200000, 1798100000, None),
            (1798200000, "", None),
            ("09", 1798200000, None),
            ("1+", "1:2", None),
            (1, "9" * 40, None),
        ]
    ):
        times = {"SLURM_JOB_START_TIME": start, "SLURM_JOB_END_TIME": end}
        hooks.succeed("slurm-prolog", SLURM_JOB_ID=job, **times)
        allocated = minutes and {"time_limit_ns": minutes * 60 * SECOND}
        assert daemon.jobs.stop(str(job)).get("allocated") == allocated, times


def test_the_epilog_stops_the_job_whatever_it_is_told_of_its_exit(daemon, hooks):
    for job, (told, code, signal) in enumerate(
        [
            ("0:0", 0, None),
            ("137:0", 137, None),
            ("0:125", None, 125),
            ("256:0", None, None),
            ("0:x y", None, None),
            ("", None, None),
        ]
    ):
        daemon.jobs.start(str(job))
        hooks.succeed("slurm-epilog", SLURM_JOB_ID=job, SLURM_JOB_EXIT_CODE2=told)
        summary = daemon.jobs.show(str(job))
        got = (summary["end"], summary.get("exit_code"), summary.get("exit_signal"))
        assert got == ("stopped", code, signal), told


def test_the_epilog_gives_a_job_its_owner_if_the_prolog_was_lost(rig, daemon, hooks, hit):
    daemon.reload(daemon.config.read_text() + "job_discovery = yes\n")
    cgroup = rig.cgroup("7")
    until(lambda: daemon.jobs.running().get("7", {}).get("state") == "counting", "the job")
    daemon.jobs.work(cgroup, 12)
    hooks.succeed("slurm-epilog")
    daemon.ctl("archive", rig.folder / "archive")
    for where in (["--local"], ["--archive", rig.folder / "archive", "--socket", "absent"]):
        (report,) = daemon.ctl("report", "--job", "7", "-f", "json", *where, user=ALICE).records
        assert (report["owner"], report["totals"]) == (ALICE.uid, {hit: 12})
    assert parse_lines(daemon.ctl("job", "records", "7", user=ALICE).out)[0]["type"] == "header"

    daemon.jobs.start("8", uid=BOB.uid)
    hooks.succeed("slurm-epilog", SLURM_JOB_ID=8)
    assert daemon.jobs.wait_for_end("8")["owner"] == BOB.uid


def test_the_limit_and_the_exit_outlive_a_restart_and_are_shown(daemon, hooks):
    hooks.succeed("slurm-prolog", SLURM_JOB_START_TIME=100, SLURM_JOB_END_TIME=7300)
    daemon.restart()
    hooks.succeed("slurm-epilog", SLURM_JOB_EXIT_CODE2="3:0")
    daemon.restart()
    hooks.succeed("slurm-epilog", SLURM_JOB_EXIT_CODE2="4:0")
    shown = " ".join(daemon.ctl("job", "show", "7").out.split())
    assert "failed, with exit code 3" in shown and "time limit 2h 00m" in shown
    assert " failed " in daemon.ctl("job", "history").out
    (row,) = csv.DictReader(daemon.ctl("job", "history", "-f", "csv").out.splitlines())
    assert (row["end"], row["outcome"], row["exit_code"]) == ("stopped", "failed", "3")
