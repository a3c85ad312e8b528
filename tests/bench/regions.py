"""What a region costs its program, while a daemon collects it every 10 ms."""

import os
import statistics
import subprocess
from pathlib import Path


def main() -> None:
    hpcctl = Path(os.environ["HPCCTL"])
    program = hpcctl.parent / "tests/bench/region_calls"
    command = [str(hpcctl), "run", "-I", "10ms", "-f", "json", "-o", os.devnull, "--", str(program)]
    variables = os.environ | {"LD_LIBRARY_PATH": str(hpcctl.parent)}
    done = subprocess.run(command, env=variables, text=True, capture_output=True, check=False)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    lines = [line.split("\t") for line in done.stdout.splitlines()]
    rounds = {name: [float(ns) for ns in numbers.split()] for name, numbers in lines}
    clocks = next(iter(rounds.values()))
    print("\nA region's begin and end (the goal for wall time is 1.5 times the clocks)")
    for name, times in rounds.items():
        ratio = statistics.median(ns / base for ns, base in zip(times, clocks, strict=True))
        print(f"  {name:28} {statistics.median(times):7.1f} ns {ratio:6.2f}")
