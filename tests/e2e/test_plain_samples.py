"""CSV and line protocol draw most samples from their text. A member that hpcctl does not know makes
it build a tree, and the output must be the same either way."""

import json
import random

import pytest
from harness.random_log import START_US, make_log

NAMES = ["plain", "a b", "a,b=c", 'a"b', "a;b", "-a", "=a", "%a", "é"]
NAMES += ["a\u202eb", "a\\b", "a\x7f", ""]
NUMBERS = ["0", "7", "-7", "-0", "0.0", "2.0", "100.0", "0.5", "1.50", "-0.25", "0.0001", "0.00001"]
NUMBERS += ["1e3", "1.5E2", "2.5e-7", "0.123456789012345", "0.1234567890123456789"]
NUMBERS += ["12345678901234.5", "123456789012345.0", "1234567890123456.0", "1234567890123456789"]
NUMBERS += ["null", "true", '"7"', "[1.5]", '{"a":1.5}']


def odd_stream(rng, watch):
    """Its numbers are texts that start with #, so that they keep their spelling."""
    events = [*rng.sample(NAMES[:9], 3), "cycles"]
    target = rng.choice([{"job": "7"}, {"cgroup": "/a b"}, {"pid": 7}, {"system": True}])
    common = {"watch": watch, "time_us": START_US, **target}
    yield {
        "type": "header",
        **common,
        "seq": 0,
        "host": "n 1",
        "run": 2,
        "labels": {"k,": "v="},
        "events": [{"name": name} for name in events],
        "formulas": [{"name": name} for name in rng.sample(["ipc", "m", "n o"], 2)],
        "measurements": [{"name": "io.read_bytes"}, {"name": "cpu.user_ns"}],
        "rows": rng.choice([[], [{"cpu": 1, "socket": 3}], [{"socket": 0}]]),
        "per_step": True,
        "per_thread": True,
    }
    for seq in range(1, 60):
        counts = {name: rng.choice([0, 12345, None]) for name in rng.sample(events, 3)}
        optional = {
            **{key: rng.randrange(3) for key in ("cpu", "socket", "pid", "tid", "target_pid")},
            **{key: rng.choice(NAMES) for key in ("comm", "box", "step")},
            "dt_ns": 1000,
            "coverage": {name: "#" + rng.choice(NUMBERS) for name in events[: rng.randrange(3)]},
            "metrics": {name: "#" + rng.choice(NUMBERS) for name in ("n o", "ipc", "m")},
            "measured": {"cpu.user_ns": 5, "io.read_bytes": None},
            "measured_ns": 9,
        }
        chosen = {key: value for key, value in optional.items() if rng.random() < 0.5}
        kind = rng.choice(["sample", "sample", "step"])
        yield {"type": kind, **common, "seq": seq, "counts": counts, **chosen}


def write(path, records, **more):
    text = "".join(json.dumps(record | more, ensure_ascii=False) + "\n" for record in records)
    for number in NUMBERS:
        text = text.replace(json.dumps(f"#{number}"), number)
    path.write_text(text)


@pytest.mark.parametrize("form", ["csv", "influx"])
def test_a_sample_is_drawn_the_same_from_its_text_as_from_a_tree(rig, form):
    rng = random.Random(1)
    log = make_log(rng) + [record for n in range(20) for record in odd_stream(rng, f"odd{n}")]
    write(rig.folder / "text", log)
    write(rig.folder / "tree", log, of_a_later_release=1)
    for options in ([], ["-e", "cycles"]):
        text, tree = (
            rig.run(rig.binaries.hpcctl, "filter", "-f", form, *options, name).out.splitlines()
            for name in ("text", "tree")
        )
        assert text == tree
        assert len(text) > 800
