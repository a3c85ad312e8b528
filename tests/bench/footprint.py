"""Memory with the shipped configuration: the daemon's with 100 jobs, and that of the BPF maps."""

import tempfile
import time
from pathlib import Path

import rig

JOBS = 100
GOAL_MB = 10
MANY_CPUS = 256
CELLS_PER_CPU = 256  # the default
MAPS_GOAL_MB = 64


def main() -> None:
    print(f"\nMemory with the shipped configuration and {JOBS} jobs (goal: {GOAL_MB} MB resident)")
    settings = {
        "perf": "engine = perf\n",
        "bpf": "engine = bpf\n",
        f"bpf, with the cells of {MANY_CPUS} CPUs (goal: {MAPS_GOAL_MB} MB of maps)": (
            f"engine = bpf\nbpf_cells = {MANY_CPUS * CELLS_PER_CPU}\n"
        ),
    }
    with rig.crowd(JOBS):
        for name, setting in settings.items():
            with (
                tempfile.TemporaryDirectory() as folder,
                rig.daemon(Path(folder), rig.shipped_config() + setting) as hpcd,
            ):
                hpcd.wait_for_jobs(JOBS)
                time.sleep(1)
                maps = hpcd.call("status").get("bpf", {"bytes": 0, "cells": 0})
                print(
                    f"  {rig.resident_mb(hpcd.pid):4.1f} MB resident,"
                    f" {maps['bytes'] / 1e6:4.1f} MB of maps for {maps['cells']:6} cells: {name}"
                )
