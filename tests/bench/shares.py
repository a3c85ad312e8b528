"""Where a tick of the BPF engine goes, by perf record on the daemon, under tick.py's load."""

import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import rig
import tick

WINDOW_S = 2 * tick.HPCD_WINDOW_S
HERTZ = 20_000
THREADS = {
    "hpcd-log": "the log's thread",
    "hpcd-state": "the state's thread",
    "hpcd-collect": "the collectors' threads",
}


def component(thread: str, library: str) -> str:
    if thread in THREADS:
        return THREADS[thread]
    if "kernel" in library or "bpf_prog" in library:
        return "the loop, in the kernel"
    return "hpcd's own code" if library.endswith("/hpcd)") else "the loop, in libraries"


def sample(pid: int, folder: Path) -> Counter[str]:
    data = ["-o", str(folder / "perf.data")]
    record = ["perf", "record", "-q", "-N", "-e", "cpu-clock", "-F", str(HERTZ), "-p", str(pid)]
    subprocess.run([*record, *data, "sleep", str(WINDOW_S)], check=True)
    script = ["perf", "script", "-i", data[1], "-F", "comm,ip,dso"]
    lines = subprocess.run(script, check=True, capture_output=True, text=True).stdout.splitlines()
    return Counter(component(words[0], words[-1]) for words in map(str.split, lines))


def main() -> None:
    for count in tick.COUNTS:
        config = rig.jobs_config("bpf") + tick.NO_ROTATION
        with (
            rig.crowd(count),
            tempfile.TemporaryDirectory() as folder,
            rig.daemon(Path(folder), config) as hpcd,
        ):
            hpcd.wait_for_jobs(count)
            time.sleep(tick.SETTLE_S + tick.AGE_S)
            samples = sample(hpcd.pid, Path(folder))
        print(f"\nA tick of {count} jobs on the BPF engine, from {samples.total():,} samples")
        for name, n in samples.most_common():
            print(f"  {name:24} {n / samples.total():4.0%}")
