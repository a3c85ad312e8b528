"""A site's own event sets: metrics with known values, changes to the files, and faults in them."""

import signal

import pytest
from harness import AMD, INTEL, MS, SECOND, Machine


@pytest.fixture
def folder(rig):
    (rig.folder / "sets").mkdir()
    return rig.folder / "sets"


@pytest.fixture
def config(folder):
    return f"sets_dir = {folder}\n"


def count(rig, daemon, hits, **params):
    workload = rig.workload("gate", f"hits={hits}")
    watch = daemon.watch(pid=workload.pid, **params)
    workload.finish()
    return watch.end()


def scaling(hit, factor):
    return f"[mine]\nevent hits = {hit}\nmetric scaled = {factor} * hits\n"


FORMULAS = {
    "hits + 2 * 3": 126,
    "(hits + 2) * 3": 366,
    "hits - 20 - 10": 90,
    "hits / 4 / 2": 15,
    "-hits + -(-1.5)": -118.5,
    "hits/16": 7.5,
    "hits * 1e9 / 2.5E3": 48_000_000,
    "m0 - hits": 6,
    "0 * task-clock": 0,
    "hits / (hits - 120)": None,
    "0 / 0": None,
    "m9 * 0 + 1": None,
    "hits * 1e308": None,
    "hits + 0 * absent": None,
}


def test_formulas_have_their_exact_values(rig, folder, config, hit):
    lines = [
        "[mine]",
        f"event hits = no_such_pmu/thing/ | {hit}  # the first that exists",
        "event task-clock",
        "event absent = no_such_pmu/thing/",
        *(f"metric m{i} = {formula}" for i, formula in enumerate(FORMULAS)),
        "metric rate [hits/s] = hits \\",
        "    / seconds",
    ]
    (folder / "site.sets").write_text("\n".join(lines))
    stream = count(rig, rig.daemon(config), 120, events="@mine", interval_ns=0)
    assert (stream.totals["hits"], stream.totals["absent"]) == (120, None)
    assert "no such PMU" in stream.events["absent"]["unavailable"]
    (sample,) = stream.samples
    for record, span in ((sample, "dt_ns"), (stream.summary, "elapsed_ns")):
        metrics = dict(record["metrics"])
        assert metrics.pop("rate") == pytest.approx(120 * SECOND / record[span], rel=1e-5)
        assert dict(zip(FORMULAS, metrics.values(), strict=True)) == FORMULAS
    rate = stream.header["formulas"][-1]
    assert (rate["name"], rate["unit"], rate["inputs"]) == ("rate", "hits/s", ["hits"])


def test_each_sample_has_the_metric_of_its_own_counts(rig, folder, config, hit):
    (folder / "site.sets").write_text(scaling(hit, 3) + "metric inverse = 1 / hits\n")
    daemon = rig.daemon(config)
    workload = rig.workload("gate", "trickle=50", "nap=60")
    watch = daemon.watch(pid=workload.pid, events="@mine", interval_ns=10 * MS)
    watch.take(2)
    workload.finish()
    stream = watch.end()
    for sample in stream.samples:
        hits = sample["counts"]["hits"]
        inverse = pytest.approx(1 / hits, rel=1e-5) if hits else None
        assert sample["metrics"] == {"scaled": 3 * hits, "inverse": inverse}
    assert stream.summary["metrics"] == {"scaled": 150, "inverse": 0.02}


def test_a_file_from_a_windows_editor(rig, folder, config, hit):
    text = "\ufeff" + scaling(hit, "2 \\\n * 2") + "description = caf\u00e9\n"
    (folder / "site.sets").write_bytes(text.replace("\n", "\r\n").encode())
    daemon = rig.daemon(config)
    assert count(rig, daemon, 5, events="@mine").summary["metrics"] == {"scaled": 20}
    (listed,) = daemon.control.call("events.list", pattern="@mine")["events"]
    assert (listed["kind"], listed["description"]) == ("set", "caf\u00e9")


def test_a_sites_set_or_name_goes_before_a_shipped_one(rig, folder, config, hit):
    (folder / "site.sets").write_text(f"[basic]\nevent n = {hit}\n[names]\nevent LOAD = {hit}\n")
    (folder / "site.sets.orig").write_text("not read")
    assert count(rig, rig.daemon(config), 7, events="@basic,LOAD").totals == {"n": 7, "LOAD": 7}


def test_sets_combine_unless_they_disagree(rig, folder, config, hit):
    sections = {
        "a": (hit, "x = 2"),
        "b": (hit, "y = 3"),
        "c": ("faults", "z = 1"),
        "d": (hit, "x = 4"),
    }
    (folder / "site.sets").write_text(
        "".join(f"[{s}]\nevent n = {e}\nmetric {m} * n\n" for s, (e, m) in sections.items())
    )
    daemon = rig.daemon(config)
    summary = count(rig, daemon, 7, events="@a,@b,@a").summary
    assert (summary["totals"], summary["metrics"]) == ({"n": 7}, {"x": 14, "y": 21})
    for events, culprit in (("@a,@c", "'n'"), ("@a,@d", "'x'")):
        error = daemon.control.refused("events.explain", events=events)
        assert (error.name, culprit in error.message) == ("bad-event", True), error


@pytest.mark.parametrize(("model", "chosen"), [(INTEL, "icelake"), (AMD, "anywhere")])
def test_the_section_is_chosen_by_the_cpu(rig, folder, config, model, chosen):
    (folder / "a.sets").write_text("[mine]\nevent anywhere = faults\n")
    (folder / "b.sets").write_text(
        "cpus = GenuineIntel-6-55-*\n"
        "[mine]\nevent skylake = faults\n"
        "[mine]\ncpus = ARM-41-*, genuineintel-6-6[ac]-*\nevent icelake = faults\n"
        "[elsewhere]\nevent faults\n"
    )
    watch = Machine(rig, model, config).daemon.watch(system=True, events="@mine,@elsewhere")
    first, second = watch.header["events"]
    assert (first["name"], second["name"]) == (chosen, "@elsewhere")
    assert "this CPU" in second["unavailable"]


def test_a_reload_changes_new_watches_and_spares_running_ones(rig, folder, config, hit):
    file = folder / "site.sets"
    file.write_text(scaling(hit, 2))
    daemon = rig.daemon(config)
    workload = rig.workload("gate", "hits=10")
    running = daemon.watch(pid=workload.pid, events="@mine")
    file.write_text(scaling(hit, 3))
    daemon.reload(config)
    assert count(rig, daemon, 10, events="@mine").summary["metrics"] == {"scaled": 30}

    file.write_text(scaling(hit, "4 *"))
    assert f"{file}:3" in daemon.reload(config)
    assert count(rig, daemon, 10, events="@mine").summary["metrics"] == {"scaled": 30}

    file.unlink()
    daemon.reload(config)
    assert daemon.control.refused("events.explain", events="@mine").name == "bad-event"
    workload.finish()
    assert running.end().summary["metrics"] == {"scaled": 20}


def test_the_configuration_can_name_a_sites_set(rig, folder, config, hit, cgroup):
    (folder / "site.sets").write_text(scaling(hit, 2))
    jobs = rig.daemon(config + "job_events = @mine\n").jobs
    jobs.start("7", cgroup)
    jobs.work(cgroup, 21)
    assert jobs.stop("7")["metrics"] == {"scaled": 42}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
@pytest.mark.parametrize("change", ["formula", "event", "removed"])
def test_a_job_keeps_its_set_across_a_restart(rig, folder, config, hit, cgroup, change, number):
    file = folder / "site.sets"
    file.write_text(scaling(hit, 2))
    daemon = rig.daemon(config, store=True)
    daemon.jobs.start("7", cgroup, events="@mine")
    daemon.jobs.work(cgroup, 100)
    daemon.wait_until_saved()
    with daemon.down(number):
        changed = {"formula": scaling(hit, 3), "event": scaling("faults", 2), "removed": ""}
        file.write_text(changed[change])
        daemon.jobs.work(cgroup, 20)
    daemon.jobs.work(cgroup, 3)
    summary = daemon.jobs.stop("7")
    assert (summary["totals"], summary["metrics"]) == ({"hits": 123}, {"scaled": 246})
    assert summary["complete"]


START = "[mine]\nevent faults\n"
# The file, the line at fault, and what else the message must hold.
BAD_FILES = {
    "unknown input": (START + "metric m = fauts * 2", 3, ["fauts", "faults"]),
    "minus in a name": (START + "metric m = faults-1", 3, ["faults-1"]),
    "later metric": (START + "metric m = n\nmetric n = 1", 3, ["'n'"]),
    "itself": (START + "metric m = m + 1", 3, ["'m'"]),
    "open bracket": (START + "metric m = (faults + 1", 3, [")"]),
    "stray bracket": (START + "metric m = faults + 1)", 3, [")"]),
    "no operand": (START + "metric m = faults *", 3, ["end"]),
    "no operator": (START + "metric m = faults 2", 3, ["2"]),
    "unknown operator": (START + "metric m = faults ^ 2", 3, ["^"]),
    "huge number": (START + "metric m = 1e999", 3, ["1e999"]),
    "deep": (START + "metric m = " + "(" * 500 + "1" + ")" * 500, 3, []),
    "no formula": (START + "metric m =", 3, []),
    "open unit": (START + "metric m [B/s = faults", 3, ["]"]),
    "metric twice": (START + "metric m = 1\nmetric m = 2", 4, ["'m'"]),
    "event twice": (START + "event faults = cs", 3, ["faults"]),
    "reserved name": (START + "event seconds = cs", 3, ["seconds"]),
    "after a continuation": (START + "metric m = 1 \\\n + 2\nmetrik n = 1", 5, ["metrik"]),
    "no section": ("# mine\nevent faults", 2, ["["]),
    "open section": ("[mine\nevent faults", 1, ["]"]),
    "bad section name": ("[a,b]\nevent faults", 1, ["a,b"]),
    "no events": ("[mine]\ndescription = nothing", None, ["[mine] on line 1"]),
    "for another cpu": ("cpus = none\n" + START + "metric m = fauts", 4, ["fauts"]),
    "nul": (START + "event c\0s", None, []),
}


@pytest.mark.parametrize(("text", "line", "words"), BAD_FILES.values(), ids=list(BAD_FILES))
def test_a_bad_file_is_refused_with_its_fault(rig, folder, config, text, line, words):
    file = folder / "site.sets"
    file.write_text(text + "\n")
    daemon = rig.daemon(config, start=False)
    for extra in (["--check-config"], []):
        said = rig.run(*daemon.argv, *extra, status=1).err
        place, _, fault = said.partition(f"{file}:{line}" if line else str(file))
        assert fault and all(word in fault for word in words), said


@pytest.mark.parametrize(
    ("spelling", "word"), [("fautls", "faults"), ("@mine", "@mine"), ("software/confg=1/", "confg")]
)
def test_a_bad_event_in_a_set_is_refused_with_the_sets_name(rig, folder, config, spelling, word):
    (folder / "site.sets").write_text(f"[mine]\nevent cs\nevent n = {spelling}\n")
    daemon = rig.daemon(config + "job_events = @mine\n", start=False)
    said = rig.run(*daemon.argv, "--check-config", status=1).err
    assert word in said and ("@mine" in said or "site.sets:3" in said), said


def test_names_that_lead_in_a_circle_are_refused(rig, folder, config):
    (folder / "site.sets").write_text("[names]\nevent PING = PONG\nevent PONG = PING\n")
    daemon = rig.daemon(config + "job_events = PING\n", start=False)
    assert "PONG" in rig.run(*daemon.argv, "--check-config", status=1).err
