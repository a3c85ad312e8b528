"""Writes the archive of a made-up month on 500 nodes. For speed, parts come from templates."""

import os
import random
import re
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness.archive import as_lines, compressed, part

NODES = 500
STRAGGLER = "n317"
USERS = 400
FIRST_UID = 20000
FIRST_JOB = 5_000_000
GROUP = 10_000

START_S, LENGTH_S = 1_761_955_200, 30 * 86400
PROGRAMS = ("python3", "lmp", "gmx_mpi", "vasp_std", "R", "wrf.exe", "bwa", "julia", "cp2k.psmp")
IO = ("read_bytes", "write_bytes", "read_calls", "write_calls", "storage_read_bytes", "blocked_ns")
CARDS = ("ethernet", "infiniband")
OTHERS = (
    *(f"io.{name}" for name in IO),
    *(f"pressure.{name}_ns" for name in ("cpu_some", "cpu_full", "memory_some", "io_some")),
    *(f"memory.{name}" for name in ("swap_bytes", "oom_kills", "limit_ooms", "refaults")),
    *(f"network.{card}_{way}_bytes" for card in CARDS for way in ("sent", "received")),
    *("cpu.user_ns", "cpu.system_ns", "memory.major_faults", "network.alone_ns"),
)  # fmt: skip


def template(*, gpus: bool) -> str:
    """A header, one sample and a summary. "#name" stands for a number, and "@name" for text."""
    measured = dict.fromkeys(OTHERS, 0) | dict.fromkeys(
        ("memory.needed_bytes", "memory.limit_bytes", "energy.cpu_uj"), 0
    )
    header, sample, summary = part(ticks=1, measured=measured)
    counts = {
        "task-clock": "#cpu_ns",
        "page-faults": 1234,
        "cycles": "#cpu_ns",
        "instructions": "#cpu_ns",
    }
    values = measured | {
        "memory.needed_bytes": "#need",
        "memory.limit_bytes": "#limit",
        "energy.cpu_uj": "#energy",
    }
    common = {"watch": "@watch", "job": "@job", "time_us": "#end_us"}
    about = {
        "host": "@host",
        "owner": "#uid",
        "start_us": "#start_us",
        "labels": {
            "user": "@user",
            "account": "@account",
            "partition": "@partition",
            "cluster": "bench",
        },
        "allocated": {"cpus": "#cpus", "nodes": "#nodes", "memory_bytes": "#limit"},
    }
    header |= common | about | {"time_us": "#start_us"}
    sample |= common | {"dt_ns": "#ns", "counts": counts, "measured_ns": "#ns", "measured": values}
    del summary["cpu_totals"]
    summary |= (
        common
        | about
        | {
            "elapsed_ns": "#ns",
            "totals": counts,
            "waiting_ns": 0,
            "suspended_ns": 0,
            "cpus": "@cpu_list",
            "usage": summary["usage"] | {"cpu_ns": "#cpu_ns", "user_ns": "#cpu_ns", "system_ns": 0},
            "measured_ns": "#ns",
            "measured": values,
            "memory": {"limit_from": "allocation"},
            "steps": [{"step": "step_0", "elapsed_ns": "#ns", "totals": counts}],
            "programs": [
                {"name": "@program", "cpu_ns": "#cpu_ns"},
                {"name": "bash", "cpu_ns": 10**6},
            ],
        }
    )
    if gpus:
        summary["gpus"] = [
            {
                "uuid": "GPU-0",
                "given": True,
                "watched_ns": "#ns",
                "use_ns": "#ns",
                "use": "#gpu_use",
            }
        ]
    text = as_lines([header, sample, summary]).decode()
    return re.sub(r"@(\w+)", r"%(\1)s", re.sub(r'"#(\w+)"', r"%(\1)s", text))


def job_folder(archive: Path, uid: int, job: int) -> str:
    return f"{archive}/{uid}/{job // GROUP}/{job}"


def write_parts(folder: str, parts: Iterable[tuple[str, bytes]]) -> None:
    """It is left looking old, as most of a real archive is."""
    try:
        os.mkdir(folder)
    except FileNotFoundError:
        os.makedirs(folder)
    for name, data in parts:
        fd = os.open(f"{folder}/{name}.jsonl.zst", os.O_WRONLY | os.O_CREAT, 0o600)
        os.write(fd, data)
        os.close(fd)
    os.utime(folder, (0, 0))
    os.utime(os.path.dirname(folder), (0, 0))


def write_jobs(archive: Path, numbers: range, n_jobs: int) -> tuple[int, int]:
    """Returns the number of parts, and their CPU time in ns."""
    rng = random.Random(numbers.start)
    texts = [template(gpus=False), template(gpus=True)]
    n_parts = all_cpu_ns = 0
    for number in numbers:
        job, user = FIRST_JOB + number, int(USERS * rng.random() ** 3)
        nodes = 1 if rng.random() < 0.88 else rng.choice((2, 2, 2, 2, 3, 4, 4, 8))
        cpus, has_gpu = 64 if nodes > 1 else (1, 4, 8, 16)[user % 4], user % 7 == 3
        seconds, end_s = rng.randrange(60, 7200), START_S + number * LENGTH_S // n_jobs
        use, first = (
            1 - rng.random() * (0.9 if user % 5 == 1 else 0.2),
            rng.randrange(NODES - nodes + 1),
        )
        values: dict[str, object] = {
            "job": job, "uid": FIRST_UID + user, "user": f"user{user}",
            "account": f"project{user // 5}",
            "partition": "gpu" if has_gpu else "wide" if nodes > 1 else "batch",
            "program": PROGRAMS[user % len(PROGRAMS)] if user < 100 else f"model{user}",
            "cpus": cpus, "cpu_list": f"0-{cpus - 1}", "nodes": nodes, "ns": seconds * 10**9,
            "start_us": (end_s - seconds) * 10**6, "end_us": end_s * 10**6,
            "limit": cpus << 31, "need": int((cpus << 31) * rng.uniform(0.2, 0.9)),
            "energy": cpus * seconds * 5 * 10**6, "gpu_use": round(rng.random(), 2),
        }  # fmt: skip
        parts = []
        for node in range(first, first + nodes):
            host, watch = f"n{node + 1:03}", f"{job:010}{node:06}"
            cpu_ns = int(cpus * seconds * 1e9 * use * (0.5 if host == STRAGGLER else 1))
            values |= {"host": host, "watch": watch, "cpu_ns": cpu_ns}
            parts.append((f"{host}.{watch}", compressed((texts[has_gpu] % values).encode())))
            all_cpu_ns += cpu_ns
        write_parts(job_folder(archive, FIRST_UID + user, job), parts)
        n_parts += nodes
    return n_parts, all_cpu_ns


def write_month(archive: Path, n_jobs: int) -> tuple[int, int]:
    """Returns the number of parts, and their CPU time in ns."""
    groups = [range(first, min(first + GROUP, n_jobs)) for first in range(0, n_jobs, GROUP)]
    with ProcessPoolExecutor() as pool:
        done = list(pool.map(write_jobs, [archive] * len(groups), groups, [n_jobs] * len(groups)))
    return sum(parts for parts, _ in done), sum(ns for _, ns in done)
