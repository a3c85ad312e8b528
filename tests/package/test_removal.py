"""Installing, upgrading and removing, in a copy of this machine. However hpcd is removed, a
scheduler that still names its hooks finds them, and they succeed."""

import shutil
from pathlib import Path

import pytest
from builds import CHECKOUT, output

# A copy of this machine that goes with the shell, and in which nothing is running.
IN_A_COPY = """
mkdir -p copy
mount -t tmpfs none copy
cd copy
mkdir upper work root
mount -t overlay overlay -o lowerdir=/,upperdir=upper,workdir=work root
mount -t tmpfs none root/run
mount --bind /dev root/dev
mount -t proc proc root/proc
mount --bind "$0" "root$0"
mount --bind "$1" root/mnt
exec chroot root /usr/bin/env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin bash -exc "$2" 2>&1
"""
# The time of an inode's last change shows that a hook was never missing, even for a moment.
LIFE = """
identities() {{ stat -c '%n %i %z' /etc/hpcd/hooks/*; }}
run_hooks() {{
    rm -f /run/called
    for hook in slurm-prolog slurm-epilog slurm-task-epilog flux-prolog flux-epilog; do
        said=$(env -i FLUX_OWNER_USERID=1 /etc/hpcd/hooks/$hook 2>&1)
        [ -z "$said" ]
    done
}}
hooks_call_hpcctl() {{
    hpcctl=$(PATH=/usr/local/bin:/usr/bin command -v hpcctl)
    printf '#!/bin/sh\\necho >>/run/called\\n' >$hpcctl
    sed -i 's/KILL [0-9.]*/KILL 20/' ${{hpcctl%/bin/*}}/share/hpcd/hooks/*
    run_hooks
    [ $(wc -l </run/called) = 5 ]
}}
{install}
before=$(identities)
{remove}
[ "$(identities)" = "$before" ]
run_hooks
[ ! -e /usr/share/hpcd/hooks/slurm-prolog -a ! -e /usr/local/share/hpcd/hooks/slurm-prolog ]
{install}
hooks_call_hpcctl
[ -z "$(dpkg-divert --list '*hpcd*')" ]
"""
DPKG, RPM = "dpkg --force-unsafe-io --no-triggers", "rpm --dbpath /run/rpm --nodeps"


def in_a_copy(builds, packages, script):
    apart = ("unshare", "--mount", "--pid", "--fork", "--kill-child")
    folder = builds.folder
    return output(*apart, "sh", "-ec", IN_A_COPY, folder, packages, script, cwd=folder)


def deb(action):
    def commands(builds):
        install = f"{DPKG} --install /mnt/hpcctl_*.deb /mnt/hpcd_*.deb </dev/null"
        return builds.debs["hpcd"].parent, install, f"{DPKG} --{action} hpcd hpcctl"

    return pytest.param(commands, id=f"deb-{action}")


def rpm(builds):
    install = f"{RPM} -i /mnt/hpcctl-[0-9]*.rpm /mnt/hpcd-[0-9]*.rpm"
    return builds.rpms["hpcd"].parent, install, f"{RPM} -e hpcd hpcctl"


def make(builds):
    assert builds.quickstart
    command = f"make -s -C {builds.clone}/build/default"
    return builds.folder, f"{command} install", f"{command} uninstall"


@pytest.mark.parametrize("way", [deb("remove"), deb("purge"), rpm, make])
def test_the_hooks_outlast_a_removal_and_work_again_after_an_installation(builds, way):
    packages, install, remove = way(builds)
    in_a_copy(builds, packages, LIFE.format(install=install, remove=remove))


@pytest.mark.parametrize(
    ("order", "spooled"),
    [("hpcctl hpcd", "k3x9q2m7b4c8d1e5.1042"), ("hpcd hpcctl", "k3x9q2m7b4c8d1e5")],
)
def test_an_upgrade_from_the_release_moves_the_files_and_keeps_the_edits(builds, order, spooled):
    """The purge that follows keeps only a part that waits, which has its owner in its name."""
    kept = spooled if "." in spooled else ""
    released = Path(output(CHECKOUT / "tests/compat/build", "--deb").splitlines()[-1], "hpcd.deb")
    new = " ".join(f"/mnt/{builds.debs[name].name}" for name in order.split())
    script = f"""
        {DPKG} --install {shutil.copy(released, builds.folder)} </dev/null
        echo '# edited' | tee -a /etc/hpcd/hpcd.conf /etc/hpcd/report.conf
        {DPKG} --force-confold --install {new} </dev/null
        [ "$(dpkg -S /usr/bin/hpcctl /etc/hpcd/report.conf | cut -d: -f1 | uniq)" = hpcctl ]
        [ $(cat /etc/hpcd/*.conf | grep -c '^# edited') = 2 ]
        mkdir -p /var/lib/hpcd/archive/site
        touch /var/lib/hpcd/state /var/lib/hpcd/archive/site/{spooled}
        {DPKG} --purge hpcd
        [ "$(find /var/lib/hpcd -type f -printf %f)" = "{kept}" ]
        grep -q '^# edited' /etc/hpcd/report.conf
        hpcctl --version
    """
    said = in_a_copy(builds, builds.debs["hpcd"].parent, script)
    assert f"hpcctl {builds.version}" in said
    assert ("wait for the archive" in said) == bool(kept)
    assert "warning" not in said.partition("--purge")[0], said


def test_a_login_node_needs_no_daemon_and_says_where_to_count(builds):
    script = f"""
        {DPKG} --install /mnt/hpcctl_*.deb
        hpcctl run -- true || echo "run gave $?"
        hpcctl doctor
    """
    said = in_a_copy(builds, builds.debs["hpcctl"].parent, script)
    assert "srun hpcctl run" in said and "\nrun gave 1\n" in said
    assert "systemctl" not in said
