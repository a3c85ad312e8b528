"""What the tarball and the packages hold and declare. The guest installs the Debian ones."""

import re
import tarfile

import pytest
from builds import output

PROGRAMS = {"hpcd": "usr/sbin/hpcd", "hpcctl": "usr/bin/hpcctl"}
OPENED = {"hpcd": {"libbpf.so.1", "libmicrohttpd.so.12"}, "hpcctl": {"libstdc++.so.6"}}
each_package = pytest.mark.parametrize("package", PROGRAMS)


def named_libraries(root, package):
    """Those that its program is linked with, and those that it opens itself."""
    data = (root / PROGRAMS[package]).read_bytes()
    names = {name.decode() for name in re.findall(rb"\0(lib[\w+-]+\.so\.\d+)(?=\0)", data)}
    assert {"libc.so.6"} | OPENED[package] <= names
    return names


def configuration(root):
    files = {f"/{path.relative_to(root)}" for path in root.glob("etc/**/*") if path.is_file()}
    assert {"/etc/hpcd/hpcd.conf", "/etc/hpcd/hooks/slurm-prolog"} <= files
    return files


def rpm(builds, *options, package="hpcd"):
    database = builds.folder / "rpm/db"
    return output("rpm", "--dbpath", database, "-qp", *options, builds.rpms[package])


def test_the_tarball_has_all_of_the_source(builds):
    with tarfile.open(builds.tarball) as archive:
        shipped = {name.partition("/")[2] for name in archive.getnames()}
    checkout_only = (":!.ci", ":!.gitignore", ":!.clang-tidy", ":!ruff.toml")
    tracked = output("git", "ls-files", *checkout_only, cwd=builds.clone).splitlines()
    assert [name for name in tracked if name not in shipped] == []


def test_the_packages_have_the_tarballs_version(builds):
    both = {"hpcd", "hpcctl", "hpcd-pmu-events"}
    assert both | {"libhpcd1", "libhpcd-dev", "libhpcd-java"} <= builds.debs.keys()
    assert both | {"hpcd-libs", "hpcd-devel", "hpcd-java"} == builds.rpms.keys()
    assert output("dpkg-deb", "-f", builds.debs["hpcd"], "Version").strip() == builds.version
    assert rpm(builds, "--qf", "%{VERSION}") == builds.version


def test_lintian_finds_nothing(builds):
    folder = builds.debs["hpcd"].parent
    script = "lintian --allow-root --no-cfg --no-override --fail-on error,warning *.changes"
    builds.shell("lintian", script, folder)


@each_package
def test_the_deb_depends_on_every_library(builds, package):
    depends = output("dpkg-deb", "-f", builds.debs[package], "Depends")
    declared = {entry.split()[0] for entry in depends.split(",")}
    # Debian 13 renamed some, and they still provide the old names.
    declared |= {f"{name}t64" for name in declared}
    installed = output("dpkg-query", "-Wf", "${Package} ").split()
    files = output("dpkg", "-L", *sorted(declared & set(installed))).splitlines()
    assert named_libraries(builds.deb_root, package) <= {name.rpartition("/")[2] for name in files}


@each_package
def test_the_rpm_requires_every_library(builds, package):
    required = rpm(builds, "--requires", package=package).splitlines()
    assert named_libraries(builds.rpm_root, package) <= {r.partition("(")[0] for r in required}


def test_the_login_package_has_nothing_of_the_daemon_and_the_daemons_needs_it(builds):
    deb = builds.debs["hpcctl"]
    for files in (output("dpkg-deb", "-c", deb), rpm(builds, "--list", package="hpcctl")):
        assert "/usr/bin/hpcctl" in files and "/etc/hpcd/hpcd.conf.d" in files
        assert re.findall(r"/sbin|/systemd|/sysusers|/tmpfiles|/hooks", files) == []
    control = output("bash", "-co", "pipefail", 'dpkg-deb --ctrl-tarfile "$0" | tar -t', deb)
    assert set(control.split()) == {"./", "./control", "./conffiles", "./md5sums"}
    assert rpm(builds, "--scripts", package="hpcctl") == ""
    depends = output("dpkg-deb", "-f", builds.debs["hpcd"], "Depends")
    assert f"hpcctl (= {builds.version})" in depends
    assert re.search(rf"^hpcctl\S* = {builds.version}", rpm(builds, "--requires"), re.M)


def test_the_tables_are_a_package_of_their_own_under_their_own_licence(builds):
    name = "hpcd-pmu-events"
    assert output("dpkg-deb", "-f", builds.debs["hpcd"], "Recommends").strip() == name
    assert rpm(builds, "--recommends").strip() == name
    assert rpm(builds, "--qf", "%{LICENSE} %{ARCH}", package=name) == "GPL-2.0-only noarch"
    assert "GPL-2" in (builds.deb_root / f"usr/share/doc/{name}/copyright").read_text()
    theirs = f"{builds.kernel_source}/tools/perf/pmu-events/arch"
    for root in (builds.deb_root, builds.rpm_root):
        for arch in ("x86", "arm64"):
            output("diff", "-r", f"{theirs}/{arch}", root / "usr/share/hpcd/pmu-events/arch" / arch)
    for package in PROGRAMS:
        files = output("dpkg-deb", "-c", builds.debs[package]) + rpm(builds, "-l", package=package)
        assert "pmu-events" not in files
    assert "mapfile.csv" not in output("tar", "-tf", builds.tarball, "--exclude=tests")


def test_an_upgrade_keeps_whatever_a_site_has_edited(builds):
    conffiles = "".join(output("dpkg-deb", "-I", builds.debs[p], "conffiles") for p in PROGRAMS)
    assert set(conffiles.split()) == configuration(builds.deb_root)
    query = r"[%{FILENAMES} %{FILEFLAGS:fflags}\n]"
    flags = "".join(rpm(builds, "--qf", query, package=package) for package in PROGRAMS)
    kept = set(re.findall(r"^(\S+) cng?$", flags, re.M))
    assert configuration(builds.deb_root) <= kept


def test_the_rpms_scripts_are_sound_shell(builds):
    for name in ("POSTIN", "PREUN", "POSTUN"):
        script = builds.folder / name
        script.write_text(rpm(builds, "--qf", f"%{{{name}}}"))
        assert "systemctl" in script.read_text() and "%" not in script.read_text()
        output("shellcheck", "--shell=sh", script)


def test_the_installed_manual_has_no_broken_link(builds):
    pages = list(builds.deb_root.glob("usr/share/doc/hpcd/**/*.md"))
    links = [
        page.parent / target
        for page in pages
        for target in re.findall(r"\]\((?!\w+:)([^)#]+)", page.read_text())
    ]
    assert len(links) > len(pages) > 20
    assert [link for link in links if not link.exists()] == []
