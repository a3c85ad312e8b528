"""What a build needs: no more than configure asks for, and no Java unless that is wanted."""

import re

import pytest
from builds import output

# No newer than those of Ubuntu 22.04, which has 249 and 2.13.1.
FLOORS = {"libsystemd": 247, "jansson": 2.13}
# jansson does not date its symbols. These came with 2.14 or later.
NEWER_IN_JANSSON = r"json_object_(?:[gs]etn|deln|iter_key_len)|json_[gs]et_alloc_funcs2"


@pytest.mark.parametrize(("library", "floor"), FLOORS.items())
def test_every_recipe_asks_for_the_same_old_version(builds, library, floor):
    for recipe in ("configure.ac", "debian/control", "rpm/hpcd.spec"):
        text = (builds.clone / recipe).read_text()
        assert re.findall(rf"{library}(?:-dev \(|\)? )>= ([\d.]+)", text) == [str(floor)], recipe


def test_the_programs_use_no_function_that_is_newer(builds):
    usr = builds.deb_root / "usr"
    files = (usr / "sbin/hpcd", usr / "bin/hpcctl", *usr.glob("lib/*/libhpcd.so.1"))
    used = output("nm", "--dynamic", "--undefined-only", *files)
    assert max(map(int, re.findall(r"@LIBSYSTEMD_(\d+)", used))) <= FLOORS["libsystemd"]
    assert "json_loadb" in used and re.findall(NEWER_IN_JANSSON, used) == []


def test_an_old_libbpf_leaves_out_the_engine_with_a_warning(builds):
    assert builds.quickstart
    folder = builds.folder / "old-libbpf"
    folder.mkdir()
    (folder / "libbpf.pc").write_text("Name: libbpf\nDescription: old\nVersion: 0.5.0\n")
    old = {"PKG_CONFIG_PATH": str(folder)}
    said = builds.shell("old", f"{builds.clone}/configure --quiet --without-java", folder, **old)
    assert "without the BPF engine, which needs libbpf 1.0" in said
    rules = "debian/rules -n override_dh_auto_configure override_dh_gencontrol"
    commands = builds.shell("old", rules, builds.clone, **old)
    assert "dh_gencontrol" in commands and not re.search("--with-bpf|libbpf1", commands)


def test_the_debs_are_linked_as_ubuntu_and_red_hat_link(builds):
    (makefile,) = builds.debs["hpcd"].parent.glob("*/build/debian/Makefile")
    assert re.search(r"^CFLAGS = .*-flto=auto", makefile.read_text(), re.M)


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


def test_configure_finds_the_kernels_source_package(builds):
    assert builds.quickstart
    folder = builds.folder / "plain"
    folder.mkdir()
    said = builds.shell("plain", f"{builds.clone}/configure", folder, KERNEL_SOURCE="")
    assert re.search(r"^  event tables +from /usr/src/linux-", said, re.M)


def test_the_packages_can_do_without_the_tables(builds):
    spec = ("rpmspec", "--without", "pmu_events", builds.clone / "rpm/hpcd.spec")
    assert "pmu-events" not in output(*spec, "-q")
    assert "--with-pmu-events=no" in output(*spec, "--parse")
    profile = ("env", "DEB_BUILD_PROFILES=pkg.hpcd.no-pmu-events")
    assert "pmu-events" not in output(*profile, "dh_listpackages", cwd=builds.clone)
    rules = ("debian/rules", "-n", "override_dh_auto_configure")
    assert "--with-pmu-events=no" in output(*profile, *rules, cwd=builds.clone)
