"""However hpcd is removed, a scheduler that still names its hooks finds them, and they succeed."""

import pytest
from builds import output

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


def deb(action):
    def commands(builds):
        package = builds.debs["hpcd"]
        install = f"{DPKG} --install /mnt/{package.name} </dev/null"
        return package.parent, install, f"{DPKG} --{action} hpcd"

    return pytest.param(commands, id=f"deb-{action}")


def rpm(builds):
    package = builds.rpms["hpcd"]
    return package.parent, f"{RPM} -i /mnt/{package.name}", f"{RPM} -e hpcd"


def make(builds):
    assert builds.quickstart
    command = f"make -s -C {builds.clone}/build/default"
    return builds.folder, f"{command} install", f"{command} uninstall"


@pytest.mark.parametrize("way", [deb("remove"), deb("purge"), rpm, make])
def test_the_hooks_outlast_a_removal_and_work_again_after_an_installation(builds, way):
    packages, install, remove = way(builds)
    life = LIFE.format(install=install, remove=remove)
    apart = ("unshare", "--mount", "--pid", "--fork", "--kill-child")
    output(*apart, "sh", "-ec", IN_A_COPY, builds.folder, packages, life, cwd=builds.folder)
