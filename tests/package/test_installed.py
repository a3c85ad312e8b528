"""However hpcd was installed, it counts a command with nothing of its source or build at hand."""

import sys

import pytest
from builds import CHECKOUT, JOBS, QUICK, output
from harness import TRACEPOINT, check_stream, parse_lines

# Hides the folders up to "--", and any daemon that the machine runs.
APART = """
while [ "$1" != -- ]; do [ ! -d "$1" ] || mount -t tmpfs none "$1"; shift; done; shift
exec env -i "$@"
"""


def from_clone(builds):
    assert builds.quickstart
    root = builds.folder / "clone-root"
    builds.shell("clone-install", f"make -C build/default install DESTDIR={root}", builds.clone)
    return root / "usr/local"


def from_tarball(builds):
    """Its prefix is a real one. It must not need the autotools."""
    prefix = builds.folder / "prefix"
    tools = " ".join(f"{tool}=false" for tool in ("ACLOCAL", "AUTOCONF", "AUTOMAKE"))
    script = f"""
        mkdir -p build/default
        cd build/default
        ../../configure --prefix={prefix} {tools}
        make -j{JOBS} install
    """
    builds.shell("tarball", script, builds.unpack(builds.folder / "source"), CFLAGS=QUICK)
    return prefix


def from_deb(builds):
    return builds.deb_root / "usr"


def from_rpm(builds):
    return builds.rpm_root / "usr"


def apart(builds, *command):
    hidden = [CHECKOUT, "/run", *(builds.folder / name for name in ("clone", "source", "rpm"))]
    script = ("sh", "-ec", APART, "sh", *hidden, "--", *command)
    return output("unshare", "--mount", *script, cwd=builds.folder)


@pytest.mark.parametrize("install", [from_clone, from_tarball, from_deb, from_rpm])
def test_hpcctl_run_counts_exactly(builds, install):
    hpcctl = install(builds) / "bin/hpcctl"

    def count(calls):
        work = (sys.executable, "-ISc", f"import os\nfor _ in range({calls}): os.getppid()")
        apart(builds, hpcctl, "run", "-e", TRACEPOINT, "-f", "json", "-o", "records", "--", *work)
        return check_stream(parse_lines((builds.folder / "records").read_text())).totals[TRACEPOINT]

    assert count(1234) - count(0) == 1234
    assert builds.version in apart(builds, hpcctl, "--version")


@pytest.mark.parametrize("install", [from_deb, from_rpm])
def test_the_packaged_library_serves_c_and_java(builds, install):
    usr = install(builds)
    (library,) = usr.glob("lib*/**/libhpcd.so")
    examples, program = usr / "share/doc/hpcd/examples", usr.parent / "sweep"
    output("cc", examples / "sweep.c", f"-I{usr}/include", library, "-o", program)
    assert "sweep: 10 calls" in apart(builds, f"LD_LIBRARY_PATH={library.parent}", program)

    java = ["/usr/bin/java", "-XX:TieredStopAtLevel=1", "-cp", library.parent / "hpcd/hpcd.jar"]
    if install is from_deb:
        # Debian's Java looks there by itself, once the package is in its real place.
        java.append(f"-Djava.library.path={library.parent}/jni")
    assert "sweep: 10 calls" in apart(builds, *java, examples / "Sweep.java")
