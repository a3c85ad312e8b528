"""libhpcd keeps all that any release has had, and the check of that can fail."""

import re
import shutil
import subprocess

import pytest
from builds import JOBS, output

HEADER, FORTRAN = "client/lib/hpcd.h", "client/bindings/fortran/hpcd.f90"
JAVA, COUNTERS = "client/bindings/java/hpcd/Totals.java", "client/lib/counters.c"

# Each has its edits, and what the complaint must name.
BREAKS = [
    ([(HEADER, r"HPCD_API (int hpcd_fd\()", r"\1")], "hpcd_fd"),
    (
        [
            (f, "unsigned hpcd_counters_access", "long hpcd_counters_access")
            for f in (HEADER, COUNTERS)
        ],
        "hpcd_counters_access",
    ),
    ([(HEADER, "uint32_t n_events;", "int32_t n_events;")], "n_events"),
    ([(HEADER, "(double coverage;)", r"\1 long more;")], "long int more"),
    ([(HEADER, "SINGLY = 1 << 3", "SINGLY = 1 << 5")], "c HPCD_SINGLY = 8"),
    ([(HEADER, "ID_SIZE 64", "ID_SIZE 65")], "c HPCD_WATCH_ID_SIZE = 64"),
    ([(JAVA, "public long open", "long open")], "public long open()"),
    ([(FORTRAN, "HPCD_GROUP = 1", "HPCD_GROUP = 32")], "fortran HPCD_GROUP"),
    ([(FORTRAN, r"\bthreads\b", "which")], "argument 3 is threads"),
]
ADDITIONS = [
    (
        HEADER,
        "(#define HPCD_WATCH_ID_SIZE)",
        r"#define HPCD_MORE 1\nHPCD_API int hpcd_more(void);\n\1",
    ),
    (HEADER, "(HPCD_ALL_THREADS,)", r"\1 HPCD_SOME_THREADS,"),
    (COUNTERS, r"(struct hpcd_counters \{)", r"int hpcd_more(void) { return 1; }\n\1 long more;"),
    (JAVA, "(public long open)", r"public void more() {}\n\1"),
    (FORTRAN, "HPCD_GROUP = 1", "HPCD_GROUP = 1, HPCD_MORE = 1"),
]


def check(builds, source, release):
    argv = [builds.clone / "tests/compat/abi", "check", source / "build/default", release]
    result = subprocess.run(argv, capture_output=True, text=True, check=False)
    return result.returncode, result.stdout + result.stderr


@pytest.fixture
def releases(builds):
    assert builds.quickstart
    found = sorted(path.parent for path in builds.clone.glob("tests/compat/*/libhpcd.abi"))
    assert found
    return found


def edited(builds, edits):
    """A copy of the clone, with its library built again."""
    copy = builds.folder / "edited"
    if copy.exists():
        shutil.rmtree(copy)
    output("cp", "-a", builds.clone, copy)
    for name, old, new in edits:
        text, n = re.subn(old, new, (copy / name).read_text())
        assert n > 0, f"{name} no longer has {old}"
        (copy / name).write_text(text)
    # The edits may cause warnings.
    builds.shell("edited", f"make -j{JOBS} -C build/default CPPFLAGS=-w libhpcd.so hpcd.jar", copy)
    return copy


def test_it_keeps_what_each_release_had(builds, releases):
    for release in releases:
        assert check(builds, builds.clone, release) == (0, "")


def test_abidiffs_verdict_alone_fails_the_check(builds, releases):
    release = shutil.copytree(releases[0], builds.folder / "release")
    binary = release / "libhpcd.abi"
    binary.write_text(binary.read_text().replace("hpcd_fd", "hpcd_gone"))
    status, said = check(builds, builds.clone, release)
    assert status == 1 and "hpcd_gone" in said and "gone or changed" not in said, said


def test_the_check_allows_additions(builds, releases):
    status, said = check(builds, edited(builds, ADDITIONS), releases[0])
    assert status == 0, said


def test_the_check_names_each_break(builds, releases):
    copy = edited(builds, [edit for edits, _ in BREAKS for edit in edits])
    status, said = check(builds, copy, releases[0])
    assert status == 1 and [name for _, name in BREAKS if name not in said] == [], said
