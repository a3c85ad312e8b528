"""Python programs, each of which runs for the seconds in its second argument."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator

import numpy as np


def turns(share: float = 1) -> Iterator[int]:
    end, turn = time.monotonic() + share * float(sys.argv[2]), 0
    while time.monotonic() < end:
        yield (turn := turn + 1)


def solve(share: float = 1) -> None:
    matrix = np.random.default_rng(1).random((1200, 1200))
    for _ in turns(share):
        matrix @ matrix


def hang() -> None:
    solve(0.3)
    threading.Event().wait(0.7 * float(sys.argv[2]))


def grow(for_share: float) -> None:
    kept = []
    for _ in turns(for_share):
        kept.append(np.ones(1 << 17))
        for _ in turns(0.001):
            np.sin(kept[-1][:1000])
    for _ in turns(1 - for_share):
        np.sin(kept[-1])


def save_each(batch: int) -> None:
    with open("results", "wb") as file:
        for _ in turns():
            for _ in range(batch):
                file.write(np.sin(np.arange(64.0)).tobytes())
            file.flush()
            os.fsync(file.fileno())


def files() -> None:
    os.mkdir("files")
    for turn in turns():
        with open(f"files/{turn}", "w") as file:
            file.write("1.0\n")
        if turn > 20000:
            os.remove(f"files/{turn - 20000}")


def records(buffering: int) -> None:
    with open("records", "wb", buffering=buffering) as file:
        for turn in turns():
            for _ in range(100):
                file.write(b"%15d\n" % turn)


PROGRAMS: dict[str, Callable[[], None]] = {
    "solve": solve,
    "hang": hang,
    "leak": lambda: grow(1),
    "fill": lambda: grow(0.4),
    "sync-each": lambda: save_each(1),
    "sync-seldom": lambda: save_each(200000),
    "files": files,
    "unbuffered": lambda: records(0),
    "buffered": lambda: records(1 << 20),
}

if __name__ == "__main__":
    PROGRAMS[sys.argv[1]]()
