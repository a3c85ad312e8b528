"""The cache of guest images.

An image is a folder that holds `kernel`, `root.ext4` and, for a cross-built guest, `sysroot/`.
Its name carries a hash of its recipe. It appears by one rename, complete, and is only read after.
"""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from .guests import Guest
from .host import GUEST_DIR, RigError, locked, run_logged, say

RECIPE_DIR = GUEST_DIR / "recipe"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def ensure(guest: Guest) -> Path:
    """Return the guest's image, building it if the cache lacks it."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hpcd"
    image = cache / f"{guest.name}-{_recipe_hash(guest)}"
    with locked(cache / f"{guest.name}.lock"):
        if not image.exists():
            say(f"building {image}")
            partial = cache / f"{guest.name}.partial"
            if partial.exists():
                shutil.rmtree(partial)
            partial.mkdir()
            _build(guest, partial)
            os.sync()
            partial.rename(image)
    return image


def _recipe_hash(guest: Guest) -> str:
    digest = hashlib.sha256(repr((guest.suite, guest.packages, guest.bootstrap)).encode())
    for file in (Path(__file__), RECIPE_DIR / "pack", RECIPE_DIR / guest.family):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]


def _mirror() -> str:
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    mirrors = subprocess.run(query, stdout=subprocess.PIPE, text=True, check=False).stdout.split()
    if not mirrors:
        raise RigError("apt knows no Debian mirror: configure one and run apt-get update")
    return mirrors[0]


def _build(guest: Guest, image: Path) -> None:
    log = image / "build.log"
    bootstrap = [
        "mmdebstrap",
        *guest.bootstrap,
        *(f"--include={package}" for package in guest.packages),
        '--setup-hook=for d in bin sbin lib; do mkdir -p "$1/usr/$d"; ln -s "usr/$d" "$1"; done',
        guest.suite,
        "root.tar",
        f"deb [signed-by={KEYRING}] {_mirror()} {guest.suite} main",
    ]
    run_logged(bootstrap, log, cwd=image)
    run_logged(["fakeroot", RECIPE_DIR / "pack", RECIPE_DIR / guest.family], log, cwd=image)
