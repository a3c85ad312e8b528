"""Build the checkout for a guest, out of tree and incrementally."""

import shutil
from pathlib import Path

from .guests import Guest
from .host import CHECKOUT, RigError, locked, run_logged

PACKAGES = CHECKOUT / "build/package/deb"


def install(guest: Guest, image: Path, work: Path) -> Path:
    """Return a fresh tree that holds the installation and the tests' own programs."""
    log, objects, tree = work / "build.log", work / "objects", work / "tree"
    log.unlink(missing_ok=True)
    with locked(work.parent / "autoreconf.lock"):
        if not (CHECKOUT / "configure").exists():
            run_logged(["autoreconf", "-i"], log, cwd=CHECKOUT)

    configure = _configure_command(guest, image)
    stamp = objects / "configured-with"
    if not stamp.exists() or stamp.read_text() != repr(configure):
        _make_empty(objects)
        run_logged(configure, log, cwd=objects)
        stamp.write_text(repr(configure))

    run_logged(["make", "-j2", "all", *guest.programs], log, cwd=objects)
    _make_empty(tree)
    run_logged(["make", "install", f"DESTDIR={tree}"], log, cwd=objects)
    # Another architecture's tables would only slow the boot.
    for tables in tree.glob("usr/share/hpcd/pmu-events/arch/*"):
        if tables.name != guest.family:
            shutil.rmtree(tables)
    _add_programs(guest, objects, tree)
    return tree


def take_packages(guest: Guest, work: Path) -> Path:
    """As install(), but the tree holds packages, which boot/x86 installs, and the released one."""
    log, tree = work / "build.log", work / "tree"
    log.unlink(missing_ok=True)
    packages = [path for path in PACKAGES.glob("*.deb") if "-dbgsym_" not in path.name]
    if not packages:
        raise RigError(f"{PACKAGES} has no packages: run tests/package/run first")
    (objects,) = PACKAGES.glob("*/build/debian")
    run_logged(["make", "-j2", *guest.programs], log, cwd=objects)
    _make_empty(tree)
    _add_programs(guest, objects, tree)
    (tree / "hpcd/packages").mkdir()
    for package in packages:
        shutil.copy(package, tree / "hpcd/packages")
    run_logged([CHECKOUT / "tests/compat/build", "--deb"], log)
    shutil.copy(Path(log.read_text().splitlines()[-1], "hpcd.deb"), tree / "hpcd/released.deb")
    return tree


def _add_programs(guest: Guest, objects: Path, tree: Path) -> None:
    for program in guest.programs:
        (tree / "hpcd" / program).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(objects / program, tree / "hpcd" / program)


def _configure_command(guest: Guest, image: Path) -> list[str]:
    command = [
        str(CHECKOUT / "configure"),
        *("--prefix=/usr", "--sysconfdir=/etc", "--localstatedir=/var", "CFLAGS=-O2"),
    ]
    if guest.cross:
        sysroot = image / "sysroot"
        command += [
            f"--host={guest.cross}",
            f"CPPFLAGS=--sysroot={sysroot}",
            f"LDFLAGS=--sysroot={sysroot}",
            # In the command itself, because configure does not remember PKG_CONFIG_SYSROOT_DIR.
            f"PKG_CONFIG=env PKG_CONFIG_SYSROOT_DIR={sysroot} pkg-config",
            f"PKG_CONFIG_LIBDIR={sysroot}/usr/lib/{guest.cross}/pkgconfig",
            "PKG_CONFIG_PATH=",
        ]
    return command


def _make_empty(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir()
