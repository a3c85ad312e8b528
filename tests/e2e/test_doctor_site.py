"""What hpcctl doctor makes of Slurm's settings and the archive, on compute and login nodes."""

import shutil
import sys
from pathlib import Path

import pytest
from harness import ALICE, stalled_fuse, until

pytestmark = pytest.mark.needs("cgroup2")

HOOKS = Path(__file__).resolve().parents[2] / "etc/hooks"
ON_LOGIN_NODES = ["daemon", "slurm", "hooks", "prolog-flags", "slurm-cgroups", "archive"]
SOUND = {
    "Prolog": "{}/hooks/slurm-prolog",
    "Epilog": "{}/hooks/slurm-epilog",
    "PrologFlags": "Alloc,Contain",
    "ProctrackType": "proctrack/cgroup",
    "TaskPlugin": "task/cgroup",
    "TaskEpilog": "(null)",
    "PrologSlurmctld": "(null)",
    "CgroupPlugin": "(null)",
    "ConstrainCores": "yes",
    "ConstrainRAMSpace": "no",
}


class Site:
    """Copies of the hooks, an hpcd.conf, and a stand-in for scontrol."""

    def __init__(self, rig):
        self.rig, self.folder = rig, rig.folder
        shutil.copytree(HOOKS, self.folder / "hooks")
        for hook in (self.folder / "hooks").iterdir():
            hook.chmod(0o755)
        self.config = self.write("hpcd.conf", "")
        self.env = {"PATH": f"{self.folder}/bin:/usr/bin:/bin", "HPCD_CONFIG": str(self.config)}
        self.env["HPCD_SLURM_TIMEOUT"] = "60s"
        self.slurm()

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text.replace("{}", str(self.folder)))
        path.chmod(0o755)
        return path

    def slurm(self, **changes):
        lines = "".join(f"{key:23} = {value}\n" for key, value in (SOUND | changes).items())
        text = f"Configuration data as of 1798761600\n{lines}\nSlurmctld(primary) at c is UP"
        self.write("bin/scontrol", f"#!/bin/sh\ncat <<'END'\n{text}\nEND\n")

    def examine(self, *args, daemon=None, wrapper=(), program=None, **options):
        socket = ("--socket", daemon.socket if daemon else self.folder / "absent")
        command = (program or self.rig.binaries.hpcctl, *socket, "doctor", "-f", "json", *args)
        process = self.rig.spawn(*wrapper, *command, env=self.env, **options)
        status = process.wait()
        rows = {row["check"]: row for row in process.records}
        assert all(("remedy" in row) == (row["verdict"] != "ok") for row in rows.values()), rows
        assert status == any(row["verdict"] == "failure" for row in rows.values()), process
        return {
            check: f"{row['verdict']}: {row['finding']} | {row.get('remedy')}"
            for check, row in rows.items()
        }


@pytest.fixture
def site(rig):
    return Site(rig)


def says(line, verdict, *words):
    return line.startswith(verdict) and all(word in line for word in words)


def test_it_finds_a_hook_however_slurm_reaches_it(site):
    site.write(
        "prolog.d/10-other", "#!/bin/sh\n# /etc/hpcd/hooks/slurm-prolog\n{}/prolog.d/10-other"
    )
    (site.folder / "prolog.d/50-count").symlink_to(site.folder / "hooks/slurm-prolog")
    site.write("wrapper", '#!/bin/sh\n"/etc/hpcd/hooks/slurm-prolog" || :\n')
    site.write("parts", "#!/bin/sh\nrun-parts {}/prolog.d\n")
    site.write("loop", '#!/bin/sh\nfor f in {}/prolog.d/*; do "$f"; done\n')
    for changes in (
        *({"Prolog": f"{{}}/{name}"} for name in ("prolog.d/*", "wrapper", "parts", "loop")),
        {"Prolog": "(null)", "Prolog[0]": SOUND["Prolog"], "Prolog[1]": "{}/prolog.d/10-other"},
    ):
        site.slurm(**changes)
        assert says(site.examine()["hooks"], "ok", "Prolog calls", "Epilog calls"), changes


@pytest.mark.parametrize(
    ("changes", "check", "said"),
    [
        ({}, "slurm-cgroups", ("ok", "ConstrainRAMSpace")),
        ({"Epilog": "(null)"}, "hooks", ("warning", "no Epilog", "Epilog=/")),
        ({"Prolog": "(null)", "Epilog": ""}, "hooks", ("warning", "Prolog=/", "Epilog=/")),
        ({"Prolog": "{}/hooks/slurm-epilog"}, "hooks", ("warning", "does not seem to call")),
        ({"Epilog": "{}/hpcd/slurm-epilog"}, "hooks", ("failure", "missing", "drain")),
        ({"PrologFlags": "Alloc"}, "prolog-flags", ("warning", "Contain")),
        ({"CgroupPlugin": "cgroup/v1"}, "slurm-cgroups", ("failure", "autodetect")),
        (
            {"ProctrackType": "proctrack/pgid", "TaskPlugin": "task/affinity"},
            "slurm-cgroups",
            ("failure", "proctrack/pgid", "proctrack/cgroup"),
        ),
    ],
)
def test_each_of_slurms_settings_is_judged_by_itself(site, changes, check, said):
    site.slurm(**changes)
    found = site.examine()
    assert says(found[check], *said), found
    assert all(says(found[other], "ok") for other in set(ON_LOGIN_NODES[1:]) - {check}), found


def test_the_latest_job_shows_what_the_settings_cannot(rig, site):
    daemon = rig.daemon(
        f"job_discovery = yes\njob_cgroups = {rig.subtree.name}/job_%j\njob_linger = 0\n"
    )
    opaque = site.write("opaque", "#!/bin/sh\nexec $SITE/run\n")
    site.slurm(Prolog=opaque, Epilog=opaque)
    assert says(site.examine(daemon=daemon)["hooks"], "warning", "does not seem")
    daemon.jobs.start("7", labels={"user": "ada"})
    daemon.jobs.stop("7")
    assert says(site.examine(daemon=daemon)["hooks"], "ok", "prolog ran", "epilog ran", "job, 7")

    site.slurm()
    cgroup = rig.cgroup("job_8")
    until(lambda: "8" in daemon.jobs.running(), "the job to be discovered")
    daemon.jobs.work(cgroup, 1)
    cgroup.remove()
    daemon.jobs.wait_for_end("8")
    found = site.examine(daemon=daemon)["hooks"]
    assert says(found, "warning", "prolog did not run for the latest job, 8", "hpcd-hook")


def test_with_a_dead_controller_it_reads_slurms_files(site):
    site.write("bin/scontrol", "#!/bin/sh\nexec sleep 600\n")
    site.env["HPCD_SLURM_TIMEOUT"] = "100ms"
    site.env["SLURM_CONF"] = str(site.folder / "slurm.conf")
    found = site.examine()
    assert says(found["slurm"], "warning", "no answer") and says(found["hooks"], "unknown")

    site.write("slurm.conf", "#PrologFlags=Contain\r\nInclude more.conf\r\ninclude slurm.conf\r\n")
    site.write("more.conf", f"prolog={SOUND['Prolog']} # ours\nEPILOG = {SOUND['Epilog']}#too\n")
    site.write("cgroup.conf", "CgroupPlugin=cgroup/v1\n")
    found = site.examine()
    verdicts = [found[check].partition(":")[0] for check in ON_LOGIN_NODES[2:5]]
    assert verdicts == ["ok", "warning", "failure"]


@pytest.mark.needs("no-system-daemon")
def test_a_login_node_is_asked_only_what_applies_there(site):
    alone = site.folder / "login/bin/hpcctl"
    alone.parent.mkdir(parents=True)
    shutil.copy(site.rig.binaries.hpcctl, alone)
    site.slurm(Prolog="/etc/hpcd/hooks/slurm-prolog", Epilog="/opt/on-compute-nodes/epilog")
    found = site.examine(program=alone, user=ALICE)
    assert list(found) == ON_LOGIN_NODES and says(found["daemon"], "ok")
    assert says(found["hooks"], "unknown", "Prolog calls", "compute node")
    assert says(found["archive"], "warning", "archive_dir")

    site.write("hpcd.conf.d/archive.conf", "archive_dir {}")
    assert says(site.examine(program=alone)["archive"], "warning", "archive.conf:1")
    site.write("hpcd.conf.d/archive.conf", "Archive-Dir = '{}'\r\n")
    for program in (alone, None):
        found = site.examine(program=program, user=ALICE)
        assert list(found) == ON_LOGIN_NODES and says(found["archive"], "ok", str(site.folder))


def test_the_archives_directory(site):
    archive = site.folder / "archive"
    site.config.write_text(f"archive_dir = {archive}\nadmin_group = 4242\n")
    assert says(site.examine()["archive"], "failure", "does not exist")
    archive.mkdir()
    for mode, said in {
        0o770: ("failure", "cannot enter"),
        0o777: ("warning", "rename"),
        0o771: ("warning", "admins cannot list"),
        0o1777: ("ok",),
    }.items():
        archive.chmod(mode)
        assert says(site.examine()["archive"], *said), oct(mode)
    (archive / str(ALICE.uid)).mkdir()
    assert says(site.examine(user=ALICE)["archive"], "failure", "not a directory of yours")
    assert says(site.examine("--archive", site.folder, user=ALICE)["archive"], "ok")


def test_it_says_what_waits_for_the_archive_and_why(rig, site):
    archive = site.folder / "archive"
    daemon = rig.daemon(f"archive_dir = {archive}\n")
    daemon.jobs.start("7", uid=ALICE.uid)
    daemon.jobs.stop("7")
    daemon.spawn_ctl("archive").wait()
    found = site.examine(daemon=daemon)
    assert says(found["archive"], "failure", str(archive))
    assert says(found["backlog"], "warning", "1 finished job waits", f"{archive} does not exist")
    archive.mkdir()
    assert daemon.spawn_ctl("archive").wait() == 0
    assert says(site.examine(daemon=daemon)["backlog"], "ok", "no finished job waits")


@pytest.mark.needs("namespaces")
@pytest.mark.parametrize(
    ("setup", "said"),
    [
        ("mount -t tmpfs -o ro,mode=755 none $0", "read-only"),
        ("mount -t tmpfs -o nr_inodes=1,mode=755 none $0", "no room"),
        ("mount -t tmpfs none /etc; echo server:/a $0 nfs rw >/etc/fstab", "not mounted"),
    ],
)
def test_the_archives_file_system(site, daemon, setup, said):
    archive = site.write("archive/file", "").parent
    wrapper = ("unshare", "--mount", "sh", "-ec", f'{setup}; exec "$@"', archive)
    found = site.examine("--archive", archive, daemon=daemon, wrapper=wrapper)
    assert says(found["archive"], "failure", said), found


@pytest.mark.needs("namespaces", "fuse")
def test_a_hung_archive_does_not_hang_the_doctor(rig, site):
    mount = site.write("hung/file", "").parent
    server = rig.spawn("unshare", "--mount", sys.executable, stalled_fuse.__file__, mount)
    server.wait_for("\n")
    archive = f"/proc/{server.pid}/root{mount}/archive"
    found = site.examine("--archive", archive, "--timeout", "200ms")
    assert says(found["archive"], "failure", f"{archive}: no answer", "file server"), found
