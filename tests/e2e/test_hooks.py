"""The schedulers' hooks, run as a scheduler runs them: with its variables, and no PATH."""

import pytest
from harness import ALICE, BOB, host, until

pytestmark = pytest.mark.needs("cgroup2", "hooks")

SLURM = {"SLURM_JOB_ID": "7", "SLURM_JOB_UID": ALICE.uid, "SLURM_JOB_USER": "alice"}
FLUX = {"FLUX_JOB_ID": "ƒ2Ab", "FLUX_JOB_USERID": ALICE.uid}
PBS = ("12[3].server", "root", "root")
CALLS = {
    "slurm-prolog": ((), SLURM),
    "slurm-epilog": ((), SLURM),
    "slurm-task-epilog": ((), SLURM),
    "pbs-prologue": (PBS, {}),
    "pbs-epilogue": (PBS, {}),
    "flux-prolog": ((), FLUX),
    "flux-epilog": ((), FLUX),
}


class Hooks:
    """Copies whose PATH is rewritten as 'make install' does, to a folder with a fake logger."""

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
        for name in CALLS:
            text = (host.HOOKS / name).read_text()
            assert "\nPATH=/usr/local/bin:" in text
            self.install(name, text.replace("\nPATH=/usr/local/bin:", f"\nPATH={self.folder}:"))

    def install(self, name, text):
        (self.folder / name).unlink(missing_ok=True)
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)

    def spawn(self, name, user=None, **more):
        args, variables = CALLS[name]
        variables = {"HPCD_SOCKET": self.daemon.socket, **variables, **more}
        words = [f"{key}={value}" for key, value in variables.items()]
        return self.rig.spawn("env", "-i", *words, self.folder / name, *args, user=user)

    def succeed(self, name, **options):
        """Run a hook until it has no complaint: a loaded machine can exhaust its time limit."""

        def attempt():
            self.journal.write_text("")
            process = self.spawn(name, **options)
            assert (process.wait(), process.out) == (0, ""), process
            complaint = self.journal.read_text()
            assert not complaint or "not finish" in complaint or "answer" in complaint, complaint
            return None if complaint else process

        return until(attempt, f"{name} to succeed")

    def assert_all_complain(self, text, user=None):
        for name in CALLS:

            def complains(name=name):
                self.journal.write_text("")
                process = self.spawn(name, user)
                assert (process.wait(), process.out) == (0, ""), process
                said = self.journal.read_text()
                return said.startswith("-t hpcd-hook") and text in said

            until(complains, f"{name} to log {text!r}")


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


def test_a_frozen_daemon_holds_up_no_hook(daemon, hooks):
    with daemon.frozen():
        processes = [hooks.spawn(name) for name in CALLS]
        assert [(p.wait(), p.out) for p in processes] == [(0, "")] * len(CALLS)


def test_a_hanging_hpcctl_and_logger_hold_up_no_hook(hooks):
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
    extras = {"SLURM_JOB_PARTITION": "a b;*"}
    hooks.succeed("slurm-prolog", SLURM_JOB_SLUID="s5K1KKYAYG5D00", **extras)
    daemon.jobs.step(rig.subtree / "s5K1KKYAYG5D00", 1234)
    assert f"1,234  {hit}" in hooks.succeed("slurm-task-epilog", user=ALICE).err
    hooks.succeed("slurm-epilog")
    summary = daemon.jobs.wait_for_end("7")
    assert (summary["owner"], summary["totals"]) == (ALICE.uid, {hit: 1234})
    assert summary["labels"] == {"user": "alice", "partition": "a b;*"}


def test_the_task_epilog_speaks_once_a_job(daemon, hooks):
    hooks.succeed("slurm-prolog")
    for variables, speaks in [
        ({"ENVIRONMENT": "BATCH", "SLURM_PROCID": 0}, True),
        ({"ENVIRONMENT": "BATCH", "SLURM_PROCID": 0, "SLURM_STEP_ID": 0}, False),
        ({"SLURM_PROCID": 0, "SLURM_STEP_ID": 0}, True),
        ({"SLURM_PROCID": 1, "SLURM_STEP_ID": 0}, False),
    ]:
        said = hooks.succeed("slurm-task-epilog", user=ALICE, **variables).err
        assert ("job 7" in said) == speaks, variables


@pytest.mark.parametrize(
    ("prolog", "epilog", "job", "owner", "labels"),
    [
        ("pbs-prologue", "pbs-epilogue", PBS[0], 0, {"user": PBS[1]}),
        ("flux-prolog", "flux-epilog", "f2Ab", ALICE.uid, {}),
    ],
)
def test_the_other_schedulers_name_the_job(daemon, hooks, prolog, epilog, job, owner, labels):
    hooks.succeed(prolog)
    assert list(daemon.jobs.running()) == [job]
    hooks.succeed(epilog)
    summary = daemon.jobs.wait_for_end(job)
    assert (summary["end"], summary["owner"], summary["labels"]) == ("stopped", owner, labels)


@pytest.mark.parametrize(("name", "most"), [("SLURM_JOB_PARTITION", 1024), ("SLURM_JOB_UID", 10)])
def test_a_variable_past_its_limit_is_a_complaint_and_no_failure(daemon, hooks, name, most):
    def complaint():
        hooks.journal.write_text("")
        assert hooks.spawn("slurm-prolog", **{name: "1" * (most + 1)}).wait() == 0
        return "may have 32 labels" in (text := hooks.journal.read_text()) or "uid is below" in text

    until(complaint, "the prolog to name the limit")
    assert not daemon.jobs.running()
    hooks.succeed("slurm-prolog", **{name: "1" * most})
    assert list(daemon.jobs.running()) == ["7"]
