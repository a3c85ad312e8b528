"""The library as "make install" leaves it: its symbols, its header, the bindings and examples."""

import errno
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import TRACEPOINT, check_stream, host, parse_lines
from harness.library import BUILD, is_sanitized

TOP = Path(__file__).resolve().parents[2]
STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic")

pytestmark = pytest.mark.needs("cc", "perf")


class Installation:
    def __init__(self, root):
        self.root = root
        (self.pc,) = root.glob("**/pkgconfig/libhpcd.pc")
        self.lib = self.pc.parents[1]
        (self.examples,) = root.glob("**/hpcd/examples")
        self.env = {"LD_LIBRARY_PATH": str(self.lib)}
        self.sanitize = ["-fsanitize=address,undefined"] if is_sanitized() else []
        prefix = re.search("^prefix=(.*)", self.pc.read_text(), re.M)[1]
        self._moved = f"--define-variable=prefix={root}{prefix}"

    def ask(self, *questions):
        answer = subprocess.check_output(
            ["pkg-config", self._moved, *questions, self.pc], text=True
        )
        return shlex.split(answer)

    def build(self, rig, compiler, *arguments):
        flags = self.ask("--cflags", "--libs")
        rig.run(compiler, *STRICT, *self.sanitize, *arguments, *flags, "-o", "program")
        return rig.folder / "program"

    def fortran(self, rig, source):
        return self.build(rig, "gfortran", "-std=f2008", *self.ask("--variable=fortran"), source)

    def java(self, rig, source):
        """It needs no LD_LIBRARY_PATH. To load a sanitized library, a JVM needs ASan first."""
        asan = []
        if is_sanitized():
            runtime = rig.run("cc", "-print-file-name=libasan.so").out.strip()
            asan = ["env", f"LD_PRELOAD={runtime}", "ASAN_OPTIONS=detect_leaks=0:handle_segv=0"]
        (jar,) = self.ask("--variable=jar")
        quick = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")
        return [*asan, "java", "-Xcheck:jni", *quick, "-cp", jar, source]


@pytest.fixture(scope="module")
def installed():
    root = host.public_folder()
    make = ["env", "-u", "MAKEFLAGS", "make", "-s", "-C", BUILD, "install", f"DESTDIR={root}"]
    subprocess.run(make, check=True, stdout=subprocess.DEVNULL)
    yield Installation(root)
    shutil.rmtree(root)


def symbols(rig, installed, which):
    lines = rig.run("nm", "-D", which, installed.lib / "libhpcd.so").out.splitlines()
    return {line.split()[-1] for line in lines}


def test_it_is_versioned_and_exports_the_header_alone(rig, installed):
    dynamic = rig.run("readelf", "-d", installed.lib / "libhpcd.so.1").out
    assert "soname: [libhpcd.so.1]" in dynamic and "NODELETE" in dynamic
    needed = set(re.findall(r"NEEDED.*\[(lib\w+)\.so", dynamic)) - {"libasan", "libubsan", "libm"}
    assert needed == {"libc", "libjansson", "libpfm"}

    (header,) = installed.root.glob("**/hpcd.h")
    declared = re.findall(r"^HPCD_API [^(]*\b(hpcd_\w+)\(", header.read_text(), re.M)
    exported = symbols(rig, installed, "--defined-only") - {"HPCD_1"}
    assert exported == {f"{name}@@HPCD_1" for name in declared}


def test_each_function_has_a_manual_page_and_the_bindings_keep_up(installed):
    (header,) = installed.root.glob("**/hpcd.h")
    declared = re.findall(r"^HPCD_API [^(]*\b(hpcd_\w+)\(", header.read_text(), re.M)
    (pages,) = installed.root.glob("**/man3")
    assert [name for name in declared if f"{name}(" not in (pages / f"{name}.3").read_text()] == []
    own = {name for name in declared if re.match("hpcd_(counters|region|value|last)_", name)}
    public = re.findall(r"^  public :: (.*)", header.with_suffix(".f90").read_text(), re.M)
    assert set(", ".join(public).split(", ")) == own


def test_it_imports_nothing_that_exits_prints_or_handles_signals(rig, installed):
    imported = {name.split("@")[0] for name in symbols(rig, installed, "--undefined-only")}
    assert {"send", "malloc"} <= imported
    harmful = re.compile(
        r"_*(exit|Exit|quick_exit|abort|assert.*|v?errx?|v?warnx?|error|perror|v?syslog"
        r"|std(out|err)|v?[fd]?printf|f?puts|f?putc|putchar|fwrite"
        r"|(sysv_|bsd_)?signal|sigaction|sigprocmask|pthread_sigmask|raise|kill|alarm|setitimer"
        r"|fork|system|pthread_create|setenv|setlocale)(_chk)?"
    )
    assert set(filter(harmful.fullmatch, imported)) == set()


@pytest.mark.parametrize(
    ("compiler", "language", "standard"), [("cc", "c", "c99"), ("c++", "c++", "c++11")]
)
def test_the_header_serves_c99_and_cplusplus(rig, installed, compiler, language, standard):
    host.require(compiler)
    source = rig.folder / "source"
    source.write_text(
        "#include <hpcd.h>\nint main(void) { return -hpcd_counters_open(NULL, 0, NULL); }\n"
    )
    program = installed.build(rig, compiler, f"-std={standard}", "-x", language, source)
    rig.run(program, env=installed.env, status=errno.EINVAL)


def run_watched(rig, daemon, command, env):
    """Returns what it printed, and the calls of each region as hpcctl run reports them."""
    ctl = [rig.binaries.hpcctl, "run", "-e", "faults", "-f", "json", "-o", "records", "--"]
    process = rig.run(*ctl, *command, env=env | {"HPCD_SOCKET": str(daemon.socket)})
    assert process.err == ""
    summary = parse_lines((rig.folder / "records").read_text())[-1]
    return process.out, {region["region"]: region["calls"] for region in summary["regions"]}


@pytest.mark.parametrize("language", ["cc", "gfortran", "java"])
def test_the_example(rig, daemon, installed, language):
    host.require(language)
    if language == "java":
        command, env = installed.java(rig, installed.examples / "Sweep.java"), {}
    elif language == "gfortran":
        command, env = [installed.fortran(rig, installed.examples / "sweep.f90")], installed.env
    else:
        command, env = [installed.build(rig, "cc", installed.examples / "sweep.c")], installed.env
    said, regions = run_watched(rig, daemon, command, env)
    hardware = r"[~\d].*" if host.meets("pmu") else "unknown"
    assert re.fullmatch(
        rf"page-faults: [1-9]\d*\ninstructions: {hardware}\ncycles: {hardware}\n"
        r"sweep: 10 calls, [1-9]\d* ns\n",
        said,
    )
    assert regions == {"solve": 1, "sweep": 10}


def test_the_example_of_control(rig, daemon, installed):
    program = installed.build(rig, "cc", installed.examples / "follow.c")
    process = rig.run(program, env=installed.env | {"HPCD_SOCKET": str(daemon.socket)})
    assert len(check_stream(parse_lines(process.out)).samples) == 3


@pytest.mark.needs("java", "tracepoints", "x86")
def test_the_java_binding(rig, daemon, installed):
    command = installed.java(rig, TOP / "tests/library/Checks.java")
    said, regions = run_watched(rig, daemon, [*command, "syscalls:sys_enter_access"], {})
    assert said.splitlines() == [
        *("3 0", "300", "true", "false", "1 Optional.empty"),
        *("calls=3 open=0 threads=1 wall_ns max_wall_ns", "1000", "2 Optional.empty"),
        *("IllegalStateException", f"bad-event {errno.EINVAL} true"),
        *("IllegalArgumentException", "IllegalArgumentException", "IllegalStateException"),
    ]
    assert regions == {'région 漢 😀 "q"': 3, "light": 4}


@pytest.mark.needs("gfortran", "tracepoints")
def test_the_fortran_module(rig, installed):
    program = installed.fortran(rig, TOP / "tests/library/checks.f90")
    said = rig.run(program, TRACEPOINT, env=installed.env).out
    assert [" ".join(line.split()) for line in said.splitlines()] == [
        *("3 0 1 1 300", "T 0", "3 0 T", "1 T 0", "light outer 0", "T T", "T T"),
        *("1000 1", "cs 0", f"{-errno.ERANGE}", "0", f"{-errno.EINVAL} invalid-params"),
    ]


def test_the_manuals_examples(rig, daemon, installed):
    page = (TOP / "docs/reference/library.md").read_text()
    counting, control = re.findall(r"```c\n(.*?)```", page, re.S)
    headers = "".join(f"#include <{name}.h>\n" for name in ("hpcd", "stdio", "stdlib", "unistd"))
    source = rig.folder / "manual.c"
    source.write_text(f"{headers}#define work()\nint main(void) {{\n{counting}{control}}}\n")
    env = installed.env | {"HPCD_SOCKET": str(daemon.socket)}
    faults, header = rig.run(installed.build(rig, "cc", source), env=env).out.splitlines()
    assert re.fullmatch(r"\d+ faults", faults)
    assert parse_lines(header)[0]["type"] == "header"
