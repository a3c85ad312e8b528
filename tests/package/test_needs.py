"""What a build needs: no more than configure asks for, and no Java unless that is wanted."""

import re
import subprocess

import pytest
from builds import output

# What Ubuntu 22.04 has.
OLDEST = {"libsystemd": "249", "jansson": "2.13.1"}


def at_most(version, limit):
    return subprocess.call(["dpkg", "--compare-versions", version, "le", limit]) == 0


@pytest.mark.parametrize("library", OLDEST)
def test_the_programs_use_nothing_newer_than_configure_asks_for(builds, library):
    """dpkg has worked out from the symbols which version each package needs."""
    assert builds.debs
    (floor,) = re.findall(rf"\[{library} >= (.*?)\]", (builds.clone / "configure.ac").read_text())
    assert at_most(floor, OLDEST[library])
    depends = "".join(output("dpkg-deb", "-f", deb, "Depends") for deb in builds.debs.values())
    used = re.findall(rf"{library}\d+ \(>= (\d+(?:\.\d+)?)", depends)
    assert used and all(at_most(version, floor) for version in used), depends
    for recipe in ("debian/control", "rpm/hpcd.spec"):
        text = (builds.clone / recipe).read_text()
        assert re.findall(rf"{library}(?:-dev \(|\) )>= ([\d.]+)", text) == [floor], recipe


def test_the_debs_are_linked_as_ubuntu_and_red_hat_link(builds):
    (makefile,) = builds.debs["hpcd"].parent.glob("*/build/debian/Makefile")
    assert re.search(r"^CFLAGS = .*-flto=auto -ffat-lto-objects", makefile.read_text(), re.M)


@pytest.mark.parametrize("java", [True, False])
def test_the_packages_can_do_without_java(builds, java):
    spec = ("rpmspec", "--with" if java else "--without", "java", builds.clone / "rpm/hpcd.spec")
    assert ("java-devel" in output(*spec, "-q", "--buildrequires")) == java
    assert ("hpcd-java" in output(*spec, "-q")) == java
    assert ("--with-java=no" in output(*spec, "--parse")) != java

    profile = ("env", f"DEB_BUILD_PROFILES={'' if java else 'nojava'}")
    assert ("libhpcd-java" in output(*profile, "dh_listpackages", cwd=builds.clone)) == java
    rules = ("debian/rules", "-n", "override_dh_auto_configure", "execute_after_dh_install")
    commands = output(*profile, *rules, cwd=builds.clone)
    assert ("--with-java=no" in commands, ".jar" in commands) == (not java, java)
