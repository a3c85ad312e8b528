"""What a daemon costs that has no job."""

import tempfile
import time
from pathlib import Path

import rig

WINDOW_S = 10  # the node's interval


def measure(name: str, config: str) -> None:
    with tempfile.TemporaryDirectory() as folder, rig.daemon(Path(folder), config) as hpcd:
        hpcd.call("watch.stop", **hpcd.call("watch.start", system=True, detach=True))
        time.sleep(2)
        before = rig.wake_ups(hpcd.pid)
        time.sleep(WINDOW_S)
        print(
            f"  {name:26} {rig.wake_ups(hpcd.pid) - before} wake-ups in {WINDOW_S} s,"
            f" {rig.resident_mb(hpcd.pid):.1f} MB resident"
        )


def main() -> None:
    print("\nIdle, after a watch has come and gone")
    measure("nothing configured", "")
    measure("the shipped configuration", rig.shipped_config())
