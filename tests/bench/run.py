"""Run the benchmarks that are named, or all. They need root, and a machine that is otherwise idle.

HPCD, HPCCTL and HPCD_WORKLOAD name the programs; "make bench" sets them.
"""

import os
import resource
import signal
import sys

import archived
import counter_read
import diagnosis
import floods
import footprint
import growth
import idle
import lone
import merge
import micro
import names
import noise
import peers
import prolog
import regions
import scale
import scrape
import screen
import shares
import sift
import slowdown
import soak
import switch
import tick
import wide

BENCHMARKS = {
    "tick": tick.main,
    "shares": shares.main,
    "scale": scale.main,
    "wide": wide.main,
    "scrape": scrape.main,
    "top": screen.main,
    "switch": switch.main,
    "noise": noise.main,
    "slowdown": slowdown.main,
    "footprint": footprint.main,
    "peers": peers.main,
    "idle": idle.main,
    "prolog": prolog.main,
    "lone": lone.main,
    "micro": micro.main,
    "names": names.main,
    "regions": regions.main,
    "read": counter_read.main,
    "filter": sift.main,
    "merge": merge.main,
    "archive": archived.main,
    "diagnosis": diagnosis.main,
    "floods": floods.main,
    "growth": growth.main,
    "soak": soak.main,
}


def main() -> None:
    names = sys.argv[1:] or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"no benchmark {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
    if os.geteuid() != 0:
        sys.exit("the benchmarks make cgroups and count on every CPU; run them with sudo")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the cgroups are removed
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    print(f"Linux {os.uname().release}, {os.cpu_count()} CPUs")
    for name in names:
        BENCHMARKS[name]()
        sys.stdout.flush()


if __name__ == "__main__":
    main()
