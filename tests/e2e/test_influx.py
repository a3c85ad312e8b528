"""-f influx, as InfluxDB itself reads it."""

import json
import re
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import unquote, urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
from harness import MS, Rig, host, until
from harness.metrics import free_port

NASTY = "=1+1 <b>,a=\"x\" 'y' %41\n\x1b[2J\u202eé\\"
CONFIG = """
reporting-enabled = false
reporting-disabled = true
bind-address = "127.0.0.1:0"
[meta]
dir = "meta"
[data]
dir = "data"
wal-dir = "wal"
[monitor]
store-enabled = false
[http]
bind-address = "127.0.0.1:{port}"
"""


class Influx:
    def __init__(self, rig):
        self.port = free_port()
        (rig.folder / "influxdb.conf").write_text(CONFIG.format(port=self.port))
        rig.spawn("influxd", "-config", "influxdb.conf", env={"HOME": str(rig.folder)})
        until(self._create, "InfluxDB to start")

    def _create(self):
        with suppress(OSError):
            return self._post("query", q="CREATE DATABASE test")

    def _post(self, path, body=b"", **params):
        url = f"http://127.0.0.1:{self.port}/{path}?{urlencode({'db': 'test', **params})}"
        with build_opener(ProxyHandler({})).open(url, body, timeout=30) as response:
            return response.read()

    def points(self, query):
        (result,) = json.loads(self._post("query", q=query, epoch="ns"))["results"]
        assert "error" not in result
        return [
            {k: v for k, v in zip(series["columns"], values, strict=True) if v is not None}
            for series in result.get("series", [])
            for values in series["values"]
        ]

    def write(self, text, watch):
        """Every line must become a point of its own, and writing them again add none."""
        for _ in range(2):
            self._post("write", text.encode())
        assert len(self.points(f"SELECT * FROM /.*/ WHERE watch =~ /{watch}/")) == text.count("\n")


@pytest.fixture(scope="module")
def influx(binaries):
    host.require("influxdb")
    with closing(Rig(binaries)) as rig:
        yield Influx(rig)


def watch_of(text):
    return text.partition("watch=")[2][:16]


def test_the_threads_of_a_run_add_up_to_the_known_total(rig, daemon, influx, hit):
    host.require("system")
    options = ["-e", hit, "--per-thread", "-I", "10ms", "-f", "influx", "-o", "-"]
    text = daemon.ctl("run", *options, "--", rig.binaries.workload, "hits=500", "nap=30", "hits=7")
    influx.write(text.out, watch := watch_of(text.out))
    for measurement in ("hpcd", "hpcd_summary"):
        query = f"SELECT sum(\"count.{hit}\") FROM {measurement} WHERE watch = '{watch}'"
        total = influx.points(query)[0]["sum"]
        assert total <= 507 if "mixed-slices" in text.out else total == 507


@pytest.mark.engines("bpf")
def test_a_job_with_steps_keeps_its_names_and_counts(rig, daemon, cgroup, influx, hit):
    options = {"events": hit, "per_cpu": True, "per_step": True, "interval_ns": 20 * MS}
    daemon.jobs.start(NASTY, cgroup, labels={NASTY: NASTY, "empty": ""}, **options)
    for step, hits in (("a b\\", 100), ("a b%5C", 23)):
        daemon.jobs.work(cgroup.child(step), hits)
    summary = daemon.jobs.stop(NASTY)
    watch = summary["watch"]
    text = daemon.ctl("filter", "-f", "influx", daemon.log_files()[-1]).out
    influx.write(text, watch)

    def points(measurement):
        return influx.points(f"SELECT * FROM {measurement} WHERE watch = '{watch}'")

    (whole,) = points("hpcd_summary")
    assert whole["cores"] == summary["cores"]
    for key, ns in (summary["usage"]["pressure"] or {}).items():
        assert whole[f"usage.pressure.{key}"] == ns
    samples = points("hpcd")
    assert sum(point[f"count.{hit}"] for point in samples) == 123
    assert {int(point["cpu"]) for point in samples} == set(host.online_cpus())
    for point in samples:
        plain = {unquote(key): unquote(str(value)) for key, value in point.items()}
        assert (plain["job"], plain[f"label.{NASTY}"]) == (NASTY, NASTY)
    assert sum(point[f"count.{hit}"] for point in points("hpcd_step")) == 123
    steps = {unquote(point["step"]): point[f"count.{hit}"] for point in points("hpcd_step_summary")}
    assert steps == {"a b\\": 100, "a b%5C": 23}


def record(kind, seq, **fields):
    return {"type": kind, "watch": "w1", "seq": seq, "job": "7", "time_us": 10**15, **fields}


def test_the_manuals_command_posts_a_large_job_or_fails(rig, influx):
    page = (Path(__file__).parents[2] / "docs/reference/influx.md").read_text()
    command = re.search(r"```sh\n(.*?)```", page, re.S)[1]
    command = command.replace("hpcctl", str(rig.binaries.hpcctl))
    command = command.replace("/var/log/hpcd/", "").replace("4101", "7")
    command = command.replace("localhost:8086", f"127.0.0.1:{influx.port}")
    # Each point repeats the labels, which makes more than the 25 MB that one request may have.
    labels = {f"k{i}": "x" * 1000 for i in range(30)}
    log = [record("header", 0, format=1, host="n1", events=[{"name": "e"}], labels=labels)]
    log += [record("sample", seq, dt_ns=5, counts={"e": 3}) for seq in range(1, 900)]
    lines = (json.dumps(item | {"watch": "large"}, separators=(",", ":")) for item in log)
    (rig.folder / "hpcd.jsonl").write_text("\n".join(lines) + "\n")
    rig.run("sh", "-c", command.replace("db=hpc", "db=test"), env={"no_proxy": "*"})
    (total,) = influx.points("SELECT sum(\"count.e\") FROM hpcd WHERE watch = 'large'")
    assert total["sum"] == 899 * 3
    assert "404" in rig.run("sh", "-c", command, env={"no_proxy": "*"}, status=22).err


def test_gaps_unknowns_estimates_and_regions_of_one_instant(rig, influx):
    events = [{"name": "time", "unit": "count"}, {"name": "e", "unit": "Joules", "scale": 0.5}]
    region = {"calls": 2, "wall_ns": 9, "cpu_ns": None, "totals": {"time": 4}}
    unknown = {"time": None, "e": None}
    log = [
        record("header", 0, format=1, host="n1", events=events),
        record("header", 0, format=1, host="n2", events=events, watch="w1b"),
        record("sample", 1, dt_ns=5, counts={"time": 2**53 + 1, "e": 3}, metrics={"m": 2}),
        record("sample", 1, dt_ns=5, counts={"time": 1, "e": 1}, watch="w1b"),
        record("sample", 2, dt_ns=5, counts={"time": None, "e": 4}, coverage={"e": 0.25}),
        record("gap", 3, dt_ns=5, counts=unknown, reason="paused", cpus="0"),
        record("gap", 4, dt_ns=5, counts=unknown, reason="paused", cpus="1"),
        record("gap", 5, dt_ns=7, counts={"time": 10, "e": None}, reason="restart"),
        record("region", 6, region=NASTY, **region),
        record("region", 7, region="io", **region),
    ]
    lines = "".join(json.dumps(item, separators=(",", ":")) + "\n" for item in log)
    # A stream is not held back for another to end.
    process = rig.spawn(rig.binaries.hpcctl, "filter", "-f", "influx")
    process.write(lines.encode())
    process.wait_for("\n", len(log))
    influx.write(process.out, "^w1b?$")

    first, second, *pauses, gap = influx.points("SELECT * FROM hpcd WHERE watch = 'w1'")
    same = {"host": "n1", "job": "7", "watch": "w1"}
    assert first == {
        "time": 10**18 + 1,
        "seq": 1,
        "dt_ns": 5,
        "metric.m": 2,
        **same,
        "count.time": 2**53 + 1,
        "count.e": 3,
        "scaled.e": 1.5,
    }
    assert second == {
        "time": 10**18 + 2,
        "seq": 2,
        "dt_ns": 5,
        "unknown": "time",
        **same,
        "count.e": 4,
        "scaled.e": 2,
        "coverage.e": 0.25,
        "estimated": True,
    }
    assert [(p["cpus"], p["overlap_ns"], "dt_ns" in p) for p in pauses] == [
        ("0", 5, False),
        ("1", 5, False),
    ]
    assert (gap["reason"], gap["count.time"], gap["unknown"]) == ("restart", 10, "e")
    regions = influx.points("SELECT * FROM hpcd_region WHERE watch = 'w1'")
    assert [(unquote(p["region"]), p["calls"], "cpu_ns" in p) for p in regions] == [
        (NASTY, 2, False),
        ("io", 2, False),
    ]


def test_labels_past_its_limit_are_left_out_with_a_note(rig, influx):
    labels = {str(n): "%" * 1024 for n in range(32)}
    header = record("header", 0, format=1, events=[], labels=labels, watch="w2")
    log = [header, record("sample", 1, dt_ns=5, counts={}, watch="w2")]
    (rig.folder / "log").write_text("".join(json.dumps(item) + "\n" for item in log))
    process = rig.run(rig.binaries.hpcctl, "filter", "-f", "influx", "log")
    assert process.err.count("labels are too long") == 1
    influx.write(process.out, "^w2$")


def test_it_is_only_for_streams(daemon):
    assert "is for the samples" in daemon.ctl("job", "list", "-f", "influx", status=2).err
