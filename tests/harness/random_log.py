"""Seeded logs with every kind of stream and record, interleaved, and selections to try on them."""

from __future__ import annotations

import random
from collections.abc import Iterator
from typing import Any

from .records import Record

START_US = 1_798_200_000_000_000
TICK_US = 1000
TICKS = 30
EVENTS = ["cycles:u", "instructions:u", "task-clock", "cpu/event=0x3c,umask=1/", 'a "b" \\ é']
NAMES = ["bash", "solver", "solver-io", "omp 1", "a,b", 'q"\\n', "naïve", "tab\there"]
JOBS = ["7", "70", "8_1", "x/é"]
IDS = [*range(100, 108), 9000, 4_194_303]
FORMULAS: list[Record] = [
    {"name": "ipc", "unit": "", "formula": "instructions / cycles", "inputs": EVENTS[1::-1]},
    {"name": "load", "unit": "", "formula": "task-clock / seconds / 1e9", "inputs": [EVENTS[2]]},
    {
        "name": "mix",
        "unit": "",
        "formula": "ipc * task-clock",
        "inputs": [*EVENTS[1::-1], EVENTS[2]],
    },
]


def work_out(name: str, counts: Record, span_ns: int) -> float | None:
    cycles, instructions, clock = (counts.get(event) for event in EVENTS[:3])
    if name == "load":
        return clock / span_ns if clock is not None and span_ns else None
    if not cycles or instructions is None or (name == "mix" and clock is None):
        return None
    return float(instructions / cycles * (clock if name == "mix" else 1))


class _Stream:
    def __init__(self, rng: random.Random, watch: str) -> None:
        self.rng, self.watch = rng, watch
        self.rows = rng.choice(["whole", "cpu", "thread", "thread"])
        self.stack_events = rng.sample(["cpu-clock", EVENTS[0]], rng.choice([0, 0, 1, 2]))
        targets: list[Record] = [{"pid": rng.choice(IDS)}, {"system": True}]
        self.target = rng.choice([*targets, {"job": rng.choice(JOBS)}, {"job": rng.choice(JOBS)}])
        self.events = [event for event in EVENTS if rng.random() < 0.8] or EVENTS
        self.formulas = [f for f in FORMULAS if set(f["inputs"]) <= set(self.events)]
        self.totals: Record = dict.fromkeys(self.events)
        self.seq = self.elapsed_ns = self.n_stacks = self.n_lost = 0
        self.time_us = self.start_us = START_US + rng.randrange(TICKS // 2) * TICK_US
        self.threads = {tid: rng.choice([tid, IDS[0]]) for tid in rng.sample(IDS, 4)}

    def record(self, kind: str, **members: Any) -> Record:
        self.seq += 0 if kind == "header" else self.rng.choice([1, 1, 3])
        common = {"type": kind, "watch": self.watch, "seq": self.seq, **self.target}
        extra = {"later": {"a": [1, {"b": None}], "type": "x"}} if self.rng.random() < 0.1 else {}
        return {**common, "time_us": self.time_us, **members, **extra}

    def figures(self, counts: Record, span_ns: int) -> Record:
        metrics = {f["name"]: work_out(f["name"], counts, span_ns) for f in self.formulas}
        rounded = {name: value and round(value, 3) for name, value in metrics.items()}
        return {"metrics": rounded} if rounded else {}

    def description(self) -> Record:
        events = [{"name": name, "unit": "count", "scale": 1} for name in self.events]
        formulas = {"formulas": self.formulas} if self.formulas else {}
        return {"host": "n1", "start_us": self.start_us, "events": events, **formulas}

    def so_far(self) -> Record:
        figures = self.figures(self.totals, self.elapsed_ns)
        return {"elapsed_ns": self.elapsed_ns, "totals": dict(self.totals), **figures}

    def header(self) -> Record:
        header = self.record("header", format=1, interval_ns=TICK_US * 1000, **self.description())
        header |= {"per_cpu": self.rows == "cpu", **(self.so_far() if self.elapsed_ns else {})}
        if self.rows == "cpu":
            header["rows"] = [{"cpu": cpu, "socket": cpu // 2} for cpu in range(4)]
        if self.rows == "thread":
            header["per_thread"] = True
        if self.stack_events:
            modes = [f"mode of {event}" for event in self.stack_events]
            header["stacks"] = {"events": self.stack_events, "rate": 99, "modes": modes}
        return header

    def counted(self, kind: str, **members: Any) -> Record:
        rng, dt_ns = self.rng, TICK_US * 1000
        counts = {e: None if rng.random() < 0.01 else rng.randrange(10**6) for e in self.events}
        for event, count in counts.items():
            if count is not None:
                self.totals[event] = (self.totals[event] or 0) + count
        members |= self.figures(counts, dt_ns)
        if rng.random() < 0.2:
            members["coverage"] = {rng.choice(self.events): rng.choice([0.25, 0.5, 0.9])}
        return self.record(kind, dt_ns=dt_ns, counts=counts, **members)

    def task(self) -> Record:
        rng = self.rng
        tid = rng.choice(list(self.threads))
        ids = {"pid": self.threads[tid], "tid": tid}
        kind = rng.choice(["fork", "exec", "rename", "task", "exit", "map", *["stack"] * 6])
        if kind == "fork":
            child = rng.choice(IDS)
            self.threads[child] = pid = rng.choice([child, ids["pid"]])
            return self.record(kind, pid=pid, tid=child, ppid=ids["pid"], ptid=tid)
        if kind == "map":
            return self.record(kind, pid=ids["pid"], start="0x1000", end="0x2000", path="/bin/x")
        if kind == "stack":
            self.n_stacks += 1
            event = rng.choice(self.stack_events)
            return self.record(kind, **ids, cpu=rng.randrange(4), event=event, chain=["0x1010"])
        return self.record(kind, **ids, **({} if kind == "exit" else {"comm": rng.choice(NAMES)}))

    def tick(self) -> Iterator[Record]:
        rng = self.rng
        self.time_us += TICK_US
        self.elapsed_ns += TICK_US * 1000
        for _ in range(rng.randrange(6) if self.stack_events else 0):
            yield self.task()
        if rng.random() < 0.05:
            lost = {"lost": 7} if self.stack_events else {}
            self.n_lost += lost.get("lost", 0)
            yield self.counted("gap", reason="slow-disk", **lost)
        elif self.rows == "cpu":
            yield from (self.counted("sample", cpu=cpu) for cpu in range(4))
        elif self.rows == "thread":
            for tid in rng.sample(list(self.threads), 3):
                yield self.counted("sample", pid=self.threads[tid], tid=tid, comm=rng.choice(NAMES))
        else:
            yield self.counted("sample")
        nothing = {"dt_ns": 0, "counts": dict.fromkeys(self.events)}
        if rng.random() < 0.05:
            yield self.record("gap", reason="cpu-added", cpus=rng.choice(["1", "0-3"]), **nothing)
        if self.stack_events and rng.random() < 0.1:
            lost = rng.choice([{"lost": 5}, {}])
            self.n_lost += lost.get("lost", 0)
            cpus = rng.choice(["1", "0-3"])
            yield self.record("gap", reason="lost", stacks=True, cpus=cpus, **lost, **nothing)
        if "job" in self.target and rng.random() < 0.1:
            counts = {event: rng.randrange(1, 1000) for event in self.events}
            yield self.record("step", step="0", dt_ns=9, counts=counts, **self.figures(counts, 9))
        if rng.random() < 0.05:
            yield self.record("region", counts={"other": "things"}, cpu="any")

    def summary(self) -> Record:
        more: Record = {"end": "stopped", "complete": True, "cost": {"cpu_ns": 5}}
        if self.stack_events:
            more["stacks"] = {"samples": self.n_stacks, "lost": self.n_lost}
        if "job" in self.target:
            more["cpu_totals"] = [{"cpu": 0, "counts": dict(self.totals)}]
            more["steps"] = [{"step": "0", **self.so_far()}]
            more["engine"] = "bpf"
        return self.record("summary", **self.so_far(), **more, **self.description())

    def records(self) -> list[Record]:
        if self.rng.random() < 0.3:
            list(self.tick())  # these went into an earlier file
            self.n_stacks = self.n_lost = 0
        records = [self.header()]
        for _ in range(self.rng.randrange(1, TICKS // 2)):
            records += self.tick()
            if self.rng.random() < 0.1:
                records.append(self.header())
        return records + ([self.summary()] if self.rng.random() < 0.85 else [])


def make_log(rng: random.Random, n_streams: int = 8) -> list[Record]:
    records = [r for n in range(n_streams) for r in _Stream(rng, f"w{n:015}").records()]
    return sorted(records, key=lambda record: int(record["time_us"]))


def make_selection(rng: random.Random) -> Record:
    """By the long names of hpcctl filter's options."""
    choices: Record = {
        "pid": rng.sample(IDS, rng.randrange(1, 7)),
        "tid": rng.sample(IDS, rng.randrange(1, 7)),
        "process": rng.sample([*NAMES, "sol", "n", "\\", "o"], 3),
        "thread": rng.sample([*NAMES, "sol", "n", "\\", "t"], 3),
        "events": rng.sample([*EVENTS, "cpu-clock"], rng.randrange(1, 5)),
        "job": rng.sample(JOBS, 2),
        "id": [f"w{n:015}" for n in rng.sample(range(8), 4)],
        "cpus": rng.sample(range(4), rng.randrange(1, 4)),
        "since": START_US + rng.randrange(TICKS // 2) * TICK_US,
        "until": START_US + rng.randrange(TICKS // 2, TICKS) * TICK_US,
    }
    selection = {key: choices[key] for key in rng.sample(list(choices), rng.choice([1, 1, 2, 3]))}
    return selection | ({"invert": True} if rng.random() < 0.4 else {})


def options(selection: Record) -> list[str]:
    argv = []
    for name, value in selection.items():
        items = [str(item) for item in (value if isinstance(value, list) else [value])]
        if name in ("process", "thread"):
            argv += [f"--{name}=" + item.replace(",", "\\,") for item in items]
        else:
            argv.append("-x" if name == "invert" else f"--{name}={','.join(items)}")
    return argv
