"""etc/tables/unpack, on small kernel sources of the tests' own."""

import shutil

import pytest
from harness import host

UNPACK = host.SOURCE / "etc/tables/unpack"
TABLES = "tools/perf/pmu-events"
WANTED = {
    "Makefile": "VERSION = 7\nPATCHLEVEL = 4\nSUBLEVEL = 2\n",
    "LICENSES/preferred/GPL-2.0": "the licence",
    f"{TABLES}/jevents.py": "",
    f"{TABLES}/metric.py": "",
    f"{TABLES}/arch/x86/mapfile.csv": "x86",
    f"{TABLES}/arch/arm64/arm/n1/cache.json": "[]",
}
UNWANTED = {"kernel/Makefile": "", f"{TABLES}/arch/s390/mapfile.csv": ""}
SPEC = """
Name: kernel
Version: 7
Release: 1
Summary: s
License: l
Source0: linux-7.4.tar.xz
%description
"""


def tree(rig, name="linux-7.4", files=WANTED | UNWANTED):
    for path, text in files.items():
        (rig.folder / name / path).parent.mkdir(parents=True, exist_ok=True)
        (rig.folder / name / path).write_text(text)
    return rig.folder / name


def tarball(rig):
    rig.run("tar", "-cJf", "linux-7.4.tar.xz", tree(rig).name)
    return rig.folder / "linux-7.4.tar.xz"


def source_rpm(rig):
    if not shutil.which("rpmbuild"):
        pytest.skip("rpmbuild is not installed")
    tarball(rig)
    (rig.folder / "kernel.spec").write_text(SPEC)
    macros = (f"-D_{name} {rig.folder}" for name in ("topdir", "sourcedir", "srcrpmdir", "dbpath"))
    rig.run("rpmbuild", "-bs", *macros, "kernel.spec", env={"HOME": str(rig.folder)})
    (made,) = rig.folder.glob("kernel-*.src.rpm")
    return made


def taken(rig):
    folder = rig.folder / "out"
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("make", [tree, tarball, source_rpm])
def test_it_takes_the_tables_with_their_licence_and_version(rig, make):
    rig.run(UNPACK, make(rig), "out")
    files = taken(rig)
    assert "of Linux 7.4.2," in files.pop(f"{TABLES}/NOTICE")
    assert files.pop(f"{TABLES}/COPYING") == "the licence"
    del files["source"]
    assert files == WANTED


def test_it_unpacks_again_only_for_another_source(rig):
    first = tarball(rig)
    assert "taking" in rig.run(UNPACK, first, "out").out
    assert rig.run(UNPACK, first, "out").out == ""
    first.unlink()
    assert rig.run(UNPACK, first, "out").out == ""
    newer = {path.replace("cache", "tlb"): text for path, text in WANTED.items()}
    rig.run(UNPACK, tree(rig, "newer", newer), "out")
    assert [path[-8:] for path in taken(rig) if path.endswith(".json")] == ["tlb.json"]


def test_a_source_without_tables_is_refused_and_the_old_ones_stay(rig):
    rig.run(UNPACK, tree(rig), "out")
    before = taken(rig)
    cut = rig.folder / "cut.tar.xz"
    cut.write_bytes(tarball(rig).read_bytes()[:200])
    for source in (tree(rig, "headers", {"Makefile": ""}), cut, "absent.rpm"):
        said = rig.run(UNPACK, source, "out", status=1).err
        assert f"cannot take perf's tables from {source}; set KERNEL_SOURCE" in said
        assert taken(rig) == before and not (rig.folder / "out.new").exists()


@pytest.mark.needs("namespaces")
def test_it_finds_the_newest_version_that_has_tables(rig):
    def newest():
        script = 'mount --bind src /usr/src && exec "$0"'
        return rig.run("unshare", "--mount", "sh", "-c", script, UNPACK).out.strip()

    tree(rig, "src/linux-headers-7.0", {"Makefile": ""})
    assert newest() == ""
    for version in ("5.15.0", "6.12", "6.9"):
        (rig.folder / f"src/linux-source-{version}.tar.xz").touch()
    tree(rig, "src/linux-6.2")
    assert newest() == "/usr/src/linux-source-6.12.tar.xz"
    tree(rig, "src/linux-source-6.12")
    assert newest() == "/usr/src/linux-source-6.12"
