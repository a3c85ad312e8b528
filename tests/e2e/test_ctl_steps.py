"""A job's steps in tables and CSV, from records that are replayed."""

import csv
import io

from harness.replay import event, header, sample, summary, watched

EVENTS = [event("task-clock", unit="ns"), event("a-count-with-a-rather-long-name")]
HOSTILE = "=a\x1b[2J,long-name"


def counts(ns, count):
    return dict(zip((item["name"] for item in EVENTS), (ns, count), strict=True))


STEPS = [
    {"step": "step_0", "elapsed_ns": 10**9, "totals": counts(5 * 10**8, 1000)},
    {"step": HOSTILE, "elapsed_ns": 10**6, "totals": counts(10**6, None)},
]
STREAM = [
    header(EVENTS, per_step=True),
    sample(1, counts(10**9, 3000)),
    *(sample(1, step["totals"], type="step", step=step["step"]) for step in STEPS),
    summary(1, counts(10**9, 3000), steps=STEPS),
]


def squeezed(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_the_table_has_a_line_for_each_step_live_and_in_the_summary(rig):
    text = watched(rig, STREAM).out
    lines = squeezed(text)
    assert "\x1b" not in text
    assert lines[lines.index("1.000 1.000 3.00 k") + 1 :][:3] == [
        "step_0 0.500 1.00 k",
        r"=a\x1b[2J,long-name",
        "0.001 ?",
    ]
    assert lines[lines.index("step elapsed task-clock " + EVENTS[1]["name"]) + 1 :][:2] == [
        "step_0 1.00 s 500 ms 1,000",
        r"=a\x1b[2J,long-name 1.00 ms 1.00 ms ?",
    ]


def test_a_narrow_summary_keeps_the_time_and_says_what_it_left_out(rig):
    text = watched(rig, STREAM, columns=60).out
    assert "step_0 1.00 s 500 ms" in squeezed(text)
    assert "other figures do not fit" in text
    assert max(map(len, text.splitlines())) <= 60


def test_csv_tells_steps_from_samples(rig):
    rows = list(csv.DictReader(io.StringIO(watched(rig, STREAM, "-f", "csv").out), strict=True))
    assert [(row["type"], row["step"], row["task-clock"]) for row in rows] == [
        ("sample", "", "1000000000"),
        ("step", "step_0", "500000000"),
        ("step", r"'=a\x1b[2J,long-name", "1000000"),
        ("summary", "", "1000000000"),
    ]
