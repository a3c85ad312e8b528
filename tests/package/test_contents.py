"""What the tarball and the packages hold and declare. The guest installs the Debian ones."""

import re
import tarfile

from builds import output

PROGRAMS = ("usr/sbin/hpcd", "usr/bin/hpcctl")


def named_libraries(root):
    """Those that the programs are linked with, and those that they open themselves."""
    data = b"".join((root / program).read_bytes() for program in PROGRAMS)
    names = {name.decode() for name in re.findall(rb"\0(lib[\w+-]+\.so\.\d+)(?=\0)", data)}
    assert {"libc.so.6", "libbpf.so.1", "libmicrohttpd.so.12", "libstdc++.so.6"} <= names
    return names


def configuration(root):
    files = {f"/{path.relative_to(root)}" for path in root.glob("etc/**/*") if path.is_file()}
    assert {"/etc/hpcd/hpcd.conf", "/etc/hpcd/hooks/slurm-prolog"} <= files
    return files


def rpm(builds, *options):
    return output("rpm", "--dbpath", builds.folder / "rpm/db", "-qp", *options, builds.rpms["hpcd"])


def test_the_tarball_has_all_of_the_source(builds):
    with tarfile.open(builds.tarball) as archive:
        shipped = {name.partition("/")[2] for name in archive.getnames()}
    checkout_only = (":!.ci", ":!.gitignore", ":!.clang-tidy", ":!ruff.toml")
    tracked = output("git", "ls-files", *checkout_only, cwd=builds.clone).splitlines()
    assert [name for name in tracked if name not in shipped] == []


def test_the_packages_have_the_tarballs_version(builds):
    assert {"hpcd", "libhpcd1", "libhpcd-dev", "libhpcd-java"} <= builds.debs.keys()
    assert {"hpcd", "hpcd-libs", "hpcd-devel", "hpcd-java"} == builds.rpms.keys()
    assert output("dpkg-deb", "-f", builds.debs["hpcd"], "Version").strip() == builds.version
    assert rpm(builds, "--qf", "%{VERSION}") == builds.version


def test_lintian_finds_nothing(builds):
    folder = builds.debs["hpcd"].parent
    script = "lintian --allow-root --no-cfg --no-override --fail-on error,warning *.changes"
    builds.shell("lintian", script, folder)


def test_the_deb_depends_on_every_library(builds):
    depends = output("dpkg-deb", "-f", builds.debs["hpcd"], "Depends")
    declared = {entry.split()[0] for entry in depends.split(",")}
    # Debian 13 renamed some, and they still provide the old names.
    declared |= {f"{name}t64" for name in declared}
    installed = output("dpkg-query", "-Wf", "${Package} ").split()
    files = output("dpkg", "-L", *sorted(declared & set(installed))).splitlines()
    assert named_libraries(builds.deb_root) - {name.rpartition("/")[2] for name in files} == set()


def test_the_rpm_requires_every_library(builds):
    declared = {line.partition("(")[0] for line in rpm(builds, "--requires").splitlines()}
    assert named_libraries(builds.rpm_root) - declared == set()


def test_an_upgrade_keeps_whatever_a_site_has_edited(builds):
    conffiles = output("dpkg-deb", "-I", builds.debs["hpcd"], "conffiles")
    assert set(conffiles.split()) == configuration(builds.deb_root)
    flags = rpm(builds, "--qf", r"[%{FILENAMES} %{FILEFLAGS:fflags}\n]")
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
