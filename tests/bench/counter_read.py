"""What it costs a program to read its own counters, beside a bare read() and PAPI."""

import os
import statistics
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
GOAL = 1.1


def build(program: Path) -> None:
    library = Path(os.environ["HPCD"]).parent
    papi = subprocess.run(
        ["pkg-config", "--cflags", "--libs", "papi"], capture_output=True, text=True, check=False
    )
    flags = ["-DHAVE_PAPI", *papi.stdout.split()] if papi.returncode == 0 else []
    flags += [f"-I{HERE.parents[1]}/client/lib", f"-L{library}", f"-Wl,-rpath,{library}", "-lhpcd"]
    subprocess.run(["cc", "-O2", HERE / "counter_read.c", *flags, "-o", program], check=True)


def measure(program: Path, kind: str, title: str) -> None:
    lines = subprocess.check_output([program, kind], text=True).splitlines()
    found = dict(line.split(" ", 1) for line in lines)
    print(f"  {title}")
    if "unavailable" in found:
        print(f"    not measured: {found['unavailable']}")
        return
    bare = [float(ns) for ns in found["bare"].split()]

    def describe(way: str) -> str:
        times = [float(ns) for ns in found[way].split()]
        ratio = statistics.median(ns / base for ns, base in zip(times, bare, strict=True))
        return f"{statistics.median(times):7.1f} ns {ratio:6.2f}"

    print(f"    bare group read()   {describe('bare')}")
    print(f"    hpcd_counters_read  {describe('hpcd')}  by {found['by']} (goal: at most {GOAL})")
    if "papi" in found:
        print(f"    PAPI_read           {describe('papi')}")
    else:
        print(f"    PAPI_read           not measured, as PAPI cannot count: {found['no-papi']}")


def main() -> None:
    print("\nA program reads its own counters")
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "counter_read"
        build(program)
        measure(program, "software", "four software events")
        measure(program, "hardware", "cycles and instructions")
