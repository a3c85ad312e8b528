"""What a daemon costs that has had a watch, and now has nothing to do."""

import tempfile
import time
from pathlib import Path

import rig

WINDOW_S = 5


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, rig.daemon(Path(folder)) as hpcd:
        hpcd.call("watch.stop", **hpcd.call("watch.start", system=True, detach=True))
        time.sleep(2)
        before = rig.wake_ups(hpcd.pid)
        time.sleep(WINDOW_S)
        print(
            f"\nIdle: {rig.wake_ups(hpcd.pid) - before} wake-ups in {WINDOW_S} s,"
            f" {rig.resident_mb(hpcd.pid):.1f} MB resident"
        )
