"""The chain of builds: a clone, its tarball, and from that an installation and the packages.

Only the Debian packages are optimised. The other builds all have their objects in build/default
below their source, so that ccache compiles them once between them and CI's minimal build.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from functools import cached_property
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
OUTPUT = CHECKOUT / "build/package"
JOBS = len(os.sched_getaffinity(0))
QUICK = "-O0 -g -Werror"


def blocks(page: Path) -> list[list[str]]:
    """The lines of each block of shell commands."""
    return [text.splitlines() for text in re.findall(r"```sh\n(.*?)```", page.read_text(), re.S)]


def without_comment(line: str) -> str:
    return line.partition(" #")[0].strip()


def output(*argv: str | Path, cwd: Path | None = None) -> str:
    result = subprocess.run(argv, cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, f"{argv} failed:\n{result.stdout}{result.stderr}"
    return result.stdout


class Builds:
    """Each is made when it is first asked for, in a folder outside the checkout."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.kernel_source = os.environ.get("KERNEL_SOURCE", "")
        """Once the clone has unpacked the kernel's tarball, the other builds need not."""
        OUTPUT.mkdir(parents=True, exist_ok=True)
        for log in OUTPUT.glob("*.log"):
            log.unlink()

    def shell(self, name: str, script: str, cwd: Path, **variables: str) -> str:
        """Run commands that must succeed, and return what they said. That is kept as NAME.log.

        They give way to the tests that CI runs meanwhile.
        """
        env = {
            "PATH": "/usr/lib/ccache:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(Path.home()),
            "LC_ALL": "C.UTF-8",
            "CCACHE_BASEDIR": str(self.folder),
            "CCACHE_NOHASHDIR": "1",
            "CCACHE_SLOPPINESS": "locale",
            "KERNEL_SOURCE": self.kernel_source,
        }
        log = OUTPUT / f"{name}.log"
        with log.open("w") as file:
            status = subprocess.call(
                ["nice", "bash", "-exc", script],
                cwd=cwd,
                env=env | variables,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                umask=0o022,
            )
        said = log.read_text(errors="replace")
        assert status == 0, f"{log} ends:\n{said[-4000:]}"
        return said

    @cached_property
    def clone(self) -> Path:
        clone = self.folder / "clone"
        output("git", "clone", "-q", "-c", "advice.detachedHead=false", CHECKOUT, clone)
        return clone

    @cached_property
    def quickstart(self) -> str:
        """Build the clone by the README's first command, and return what that said."""
        said = self.shell("clone", blocks(self.clone / "README.md")[0][0], self.clone, CFLAGS=QUICK)
        self.kernel_source = self.kernel_source or str(self.clone / "build/default/kernel-source")
        return said

    @cached_property
    def tarball(self) -> Path:
        assert self.quickstart
        self.shell("dist", "make -C build/default dist", self.clone)
        (tarball,) = self.clone.glob("build/default/hpcd-*.tar.gz")
        return tarball

    @property
    def version(self) -> str:
        return self.tarball.name.removeprefix("hpcd-").removesuffix(".tar.gz")

    def unpack(self, parent: Path) -> Path:
        if parent.exists():
            shutil.rmtree(parent)
        parent.mkdir()
        output("tar", "-C", parent, "-xf", self.tarball)
        return parent / f"hpcd-{self.version}"

    @cached_property
    def debs(self) -> dict[str, Path]:
        """By name. They stay, with their objects, for the guest."""
        source = self.unpack(OUTPUT / "deb")
        options = f"nocheck terse parallel={JOBS}"
        script = "DPKG_DEB_COMPRESSOR_LEVEL=1 dpkg-buildpackage -us -uc -z1"
        self.shell("deb", script, source, DEB_BUILD_OPTIONS=options)
        return {path.name.partition("_")[0]: path for path in source.parent.glob("*.deb")}

    @cached_property
    def rpms(self) -> dict[str, Path]:
        """By name. rpm knows nothing of what Debian has installed, hence --nodeps."""
        top = self.folder / "rpm"
        macros = {
            "_topdir": top,
            "_dbpath": top / "db",
            "_vpath_builddir": "build/default",
            "_binary_payload": "w1.gzdio",
            "optflags": QUICK,
            "java_home": "/usr/lib/jvm/default-java",
        }
        defines = " ".join(f"-D '{name} {value}'" for name, value in macros.items())
        script = f"rpmbuild -tb --nodeps --without check {defines} {self.tarball}"
        self.shell("rpm", script, self.folder)
        return {path.name.rsplit("-", 2)[0]: path for path in top.glob("RPMS/*/*.rpm")}

    @cached_property
    def deb_root(self) -> Path:
        """All the Debian packages, unpacked."""
        root = self.folder / "deb-root"
        for deb in self.debs.values():
            output("dpkg-deb", "-x", deb, root)
        return root

    @cached_property
    def rpm_root(self) -> Path:
        root = self.folder / "rpm-root"
        root.mkdir()
        for rpm in self.rpms.values():
            output("bash", "-co", "pipefail", 'rpm2archive - <"$0" | tar -xz', rpm, cwd=root)
        return root
