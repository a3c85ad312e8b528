"""Pack all that one run adds to an image into an archive, for boot/init to unpack over /."""

import os
import shlex
import tarfile
from pathlib import Path

from .guests import Guest
from .host import CHECKOUT

ENVIRONMENT = {
    "PATH": "/usr/sbin:/usr/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
    "TERM": "dumb",
    "HPCD": "/usr/sbin/hpcd",
    "HPCCTL": "/usr/bin/hpcctl",
    "HPCD_WORKLOAD": "/hpcd/tests/workload",
}
INHERITED = ("HPCD_STRICT_SKIPS", "HPCD_ENGINE")


def pack(guest: Guest, command: list[str], tree: Path, work: Path) -> Path:
    """Archive what tests read of the checkout, and the tree, with the command and boot script."""
    environment = ENVIRONMENT | {"HPCD_GUEST": guest.name}
    environment |= {name: os.environ[name] for name in INHERITED if name in os.environ}
    variables = [f"{name}={value}" for name, value in environment.items()]
    line = shlex.join(["exec", "env", "-i", "--default-signal", *variables, *command])
    (tree / "hpcd/command").write_text(line + "\n")
    (tree / "hpcd/boot").symlink_to(f"tests/guest/boot/{guest.family}")

    path = work / "payload.tar"
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:
        for folder in ("tests", "docs", "etc"):
            archive.add(CHECKOUT / folder, f"hpcd/{folder}", filter=_from_checkout)
        archive.add(tree, ".", filter=_owned_by_root)
    return path


def _owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = "root"
    return member


def _from_checkout(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """Leave tools' caches out, and let every user read the rest whatever the host's umask."""
    if member.name.endswith(("/__pycache__", "/.mypy_cache", "/.pytest_cache", "/.ruff_cache")):
        return None
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    return _owned_by_root(member)
