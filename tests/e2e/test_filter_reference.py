"""hpcctl filter against the rules in docs/reference/filter.md, worked out here the slow way.

The reference has the whole log in memory, and shares nothing with the product. It looks back
through the stream for each name, and it takes a record that stands for many rows as the set of
answers that those rows could give.
"""

import json
import math
import random

import pytest
from harness import by_watch, check_stream, parse_lines
from harness.random_log import make_log, make_selection, options, work_out

SELECTED = ("sample", "gap", "step", "stack")
EITHER = {True, False}
TASK_OPTIONS = ("pid", "tid", "process", "thread")


def name_of(tid, earlier):
    """From the stream's records up to now."""
    from_sample = None
    for index, record in reversed(list(enumerate(earlier))):
        if record.get("tid") != tid:
            continue
        if record["type"] == "sample" and "stacks" in earlier[0]:
            from_sample = record["comm"]  # the first counts, if nothing else gives a name
        elif "comm" in record:
            return record["comm"]
        elif record["type"] == "fork":
            return name_of(record["ptid"], earlier[:index]) or from_sample
    return from_sample


def task_matches(selection, earlier):
    record = earlier[-1]
    thread = record.get("comm") or ("tid" in record and name_of(record["tid"], earlier))
    process = thread
    if record.get("pid") != record.get("tid"):
        process = "pid" in record and name_of(record["pid"], earlier)
    names = {"process": process or "", "thread": thread or ""}
    return all(
        any(part in names[key] for part in wanted) if key in names else record.get(key) in wanted
        for key, wanted in selection.items()
        if key in TASK_OPTIONS
    )


def answers(selection, earlier, of_stacks):
    """Whether the last of the records matches, in all but its event."""
    header, record = earlier[0], earlier[-1]
    is_sum = record["type"] in ("gap", "step")
    each = [
        {selection.get("since", 0) <= record["time_us"] < selection.get("until", math.inf)},
        {"job" not in selection or record.get("job") in selection["job"]},
        {"id" not in selection or record["watch"] in selection["id"]},
    ]
    if "cpus" in selection and is_sum and (header["per_cpu"] or of_stacks):
        cpus = {"1": [1], "0-3": range(4), None: range(99)}[record.get("cpus")]
        each.append({cpu in selection["cpus"] for cpu in cpus})
    elif "cpus" in selection:
        each.append({record.get("cpu") in selection["cpus"]})
    if any(key in selection for key in TASK_OPTIONS):
        for_all_tasks = is_sum and ("per_thread" in header or of_stacks)
        each.append(EITHER if for_all_tasks else {task_matches(selection, earlier)})
    return {all(True in one for one in each), all(False not in one for one in each)}


def kept(selection, matches, event):
    wanted = event in selection.get("events", [event])
    return {(match and wanted) != ("invert" in selection) for match in matches}


def reference(selection, stream):
    """The samples, gaps, steps and stacks that are left of one stream."""
    header, left = stream[0], []
    inputs = {formula["name"]: formula["inputs"] for formula in header.get("formulas", [])}
    for index, record in enumerate(stream):
        if record["type"] not in SELECTED:
            continue
        of_stacks = "lost" in record or "stacks" in record
        matches = answers(selection, stream[: index + 1], of_stacks)
        if record["type"] == "stack":
            left += [record] if True in kept(selection, matches, record["event"]) else []
            continue
        fates = {event: kept(selection, matches, event) for event in record["counts"]}
        there = {event for event, fate in fates.items() if True in fate}
        own = answers(selection, stream[: index + 1], of_stacks=False)
        whole = {e for e in fates if {True} in (fates[e], kept(selection, own, e))}
        there = whole if record["type"] == "step" else there | whole
        stack_events = header["stacks"]["events"] if of_stacks else []
        if not there and not any(True in kept(selection, matches, e) for e in stack_events):
            continue
        parts = {
            "counts": {e: record["counts"][e] if e in whole else None for e in there},
            "coverage": {e: part for e, part in record.get("coverage", {}).items() if e in whole},
            "metrics": {
                name: value if set(inputs[name]) <= whole else None
                for name, value in record.get("metrics", {}).items()
                if set(inputs[name]) <= there
            },
        }
        left.append({k: v for k, v in (record | parts).items() if v != {} or k == "counts"})
    return left


def check_figures(stream):
    """A summary that was added up again says what its stream does."""
    summary = stream[-1]
    rows = [r for r in stream if r["type"] in ("sample", "gap") and r["dt_ns"]]
    before = stream[0].get("elapsed_ns", 0)
    assert summary["elapsed_ns"] == before + sum({r["time_us"]: r["dt_ns"] for r in rows}.values())
    for event in summary["totals"]:
        parts = [(1, before)] if stream[0].get("totals", {}).get(event) is not None else []
        for row in rows:
            if row["counts"].get(event) is not None or event in row.get("coverage", {}):
                parts.append((row.get("coverage", {}).get(event, 1), row["dt_ns"]))
        share = sum(p * dt for p, dt in parts) / sum(dt for _, dt in parts) if parts else 1
        assert summary.get("coverage", {}).get(event, 1) == pytest.approx(share, abs=2e-6)
    formulas = summary.get("formulas", [])
    assert list(summary.get("metrics", {})) == [formula["name"] for formula in formulas]
    for formula in formulas:
        value = work_out(formula["name"], summary["totals"], summary["elapsed_ns"])
        holes = {sum(r["counts"].get(e) is None for r in rows) for e in formula["inputs"]}
        if holes != {0} and (len(holes) > 1 or formula["name"] == "load"):
            value = None
        if holes == {0} or value is None or summary["metrics"][formula["name"]] is not None:
            assert summary["metrics"][formula["name"]] == pytest.approx(value, rel=1e-5, abs=1e-6)


def check_summary(stream, source):
    summary, original = stream[-1], source[-1]
    if "stacks" in summary:
        sampled = stream[0]["stacks"]
        assert sampled["modes"] == [f"mode of {event}" for event in sampled["events"]]
        assert summary["stacks"]["samples"] == sum(r["type"] == "stack" for r in stream)
        lost = sum(r.get("lost", 0) for r in stream) if stream[0]["stacks"]["events"] else 0
        assert summary["stacks"]["lost"] == lost
    if summary == original:
        return
    assert summary["filtered"] is True
    events = [event["name"] for event in summary["events"]]
    assert events == list(summary["totals"]) == [event["name"] for event in stream[0]["events"]]
    totals = {event: original["totals"][event] for event in events}
    stale = {"later"} | ({"cost", "cpu_totals", "steps"} if "original" in summary else set())
    assert set(summary.get("unfiltered", [])) == stale & set(original)
    assert all(summary.get(key) == original.get(key) for key in ("engine", "later", "cost"))
    for step in summary.get("steps", []):
        assert (step["totals"], list(step.get("metrics", []))) == (
            totals,
            list(summary.get("metrics", [])),
        )
    assert all(row["counts"] == totals for row in summary.get("cpu_totals", []))
    if "original" in summary:
        assert summary["original"] == {"elapsed_ns": original["elapsed_ns"], "totals": totals}
        check_figures(stream)
    else:
        assert (summary["totals"], summary["elapsed_ns"]) == (totals, original["elapsed_ns"])


def check_filtered(selection, log, output):
    streams = by_watch(output)
    for watch, source in by_watch(log).items():
        stream = streams.get(watch, [])
        assert [r for r in stream if r["type"] in SELECTED] == reference(selection, source)
        if not stream:
            continue
        framing = ("header", "summary", *SELECTED)
        others = [r for r in source if r["type"] not in framing]
        assert [r for r in stream if r["type"] not in framing] == others
        ended = source[-1]["type"] == "summary"
        # A task's pid takes the place of the target's, which is no concern here.
        check_stream([{**r, "pid": 1} for r in stream], ended=ended)
        if ended:
            check_summary(stream, source)
    order = [(r["watch"], r["seq"]) for r in log if r["type"] != "header"]
    places = {key: place for place, key in enumerate(order)}
    found = [places[r["watch"], r["seq"]] for r in output if r["type"] != "header"]
    assert found == sorted(found)


@pytest.mark.parametrize("seed", range(6))
def test_filter_agrees_with_the_reference(rig, seed):
    rng = random.Random(seed)
    log = make_log(rng)
    text = "".join(json.dumps(r, ensure_ascii=bool(seed % 2)) + "\n" for r in log)
    (rig.folder / "log").write_text(text)
    assert parse_lines(rig.run(rig.binaries.hpcctl, "filter", "log").out) == log
    sizes = set()
    for _ in range(25):
        selection = make_selection(rng)
        print(options(selection))
        run = rig.run(rig.binaries.hpcctl, "filter", *options(selection), "log")
        check_filtered(selection, log, parse_lines(run.out))
        assert "lack" not in run.err
        sizes.add(len(run.out))
    assert len(sizes) > 12, "the selections hardly differ"
