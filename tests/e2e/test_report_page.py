"""hpcctl report --html, in a browser; and names that try to be more than text."""

import random
import re
import shutil
from contextlib import closing

import pytest
from harness import MS, SECOND, host
from harness.browser import Browser
from harness.cluster import Reporter, job_stream, rotated
from harness.phases import sampled_job, seconds
from harness.usage import DAY_S, Usage

SIZE_MAX = 2_000_000
WEEK_S = 7 * 86400


@pytest.fixture(scope="module")
def browser():
    host.require("browser")
    with closing(Browser()) as made:
        yield made


@pytest.fixture
def show(rig, browser):
    """Make a page, and open it."""

    def made(*args, **options):
        page = rig.new_path("page").with_suffix(".html")
        Reporter(rig)("--html", page, *args, **options)
        assert page.stat().st_size < SIZE_MAX
        assert browser.visit(page) == []
        return page

    return made


def boxes(browser, selector):
    return browser.each(selector, "(b => [b.x, b.y, b.width, b.height])(e.getBBox())")


def stacks(header, chains):
    common = {"type": "stack", "watch": header["watch"], "job": header["job"], "pid": 1, "tid": 1}
    code = {"type": "map", "seq": 10**6, "start": "0", "end": "ffffffff", "offset": "0"}
    return [common | code | {"path": "/absent/" + "long" * 30}] + [
        common | {"seq": 10**6 + n, "event": "cpu-clock", "period": 1, "chain": chain}
        for n, chain in enumerate(chains, 1)
    ]


def test_the_browser_would_notice_an_error_or_a_request(rig, browser):
    page = rig.folder / "bad.html"
    page.write_text('<script>console.error("oops")</script><img src="absent.png">')
    noticed = browser.visit(page)
    assert any("oops" in line for line in noticed)
    assert (rig.folder / "absent.png").as_uri() in noticed


def test_the_shares_are_drawn_over_time(browser, show):
    show(sampled_job(seconds(3, computing=2) + seconds(1, computing=1, mpi=1)))
    assert browser.each(".kinds span") == ["computing 88%", "MPI 12%"]
    assert boxes(browser, ".course .mpi") == [pytest.approx([750, 0, 250, 500], abs=0.2)]


def test_the_heat_map_shows_which_cpu_was_busy_when(browser, show):
    stream = job_stream(ticks=24, per_cpu=True, busy=lambda tick, cpu: cpu == 2 and tick >= 18)
    page = show(stream)
    assert browser.each(".rows span") == ["CPU 0", "CPU 1", "CPU 2", "CPU 3"]
    assert boxes(browser, ".view0 .h9") == [[180, 2, 60, 0]]
    assert browser.each(".finding h3") == ["Idle CPUs"]
    shown = "getComputedStyle(e).display != 'none'"
    assert browser.each(".heat g", shown) == [True, False, False]
    browser.each("label[for=view1]", "e.click()")
    assert browser.each(".heat g", shown) == [False, True, False]

    def luminance(color):
        linear = [(int(part) / 255) ** 2.2 for part in re.findall(r"\d+", color)]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    for theme in ("light", "dark"):
        assert browser.visit(page, theme) == []
        back = luminance(browser.each("section", "getComputedStyle(e).backgroundColor")[0])
        assert (back > 0.5) == (theme == "light")
        for ink in map(luminance, set(browser.each("section *", "getComputedStyle(e).color"))):
            assert max(ink / back, back / ink) > 4.5


def test_gaps_and_lost_files_are_marked_where_they_were(browser, show):
    stream = job_stream(ticks=48)
    files = rotated(stream, [13, 25])
    files[2][13] |= {"type": "gap", "reason": "restart", "counts": {"task-clock": None}}
    show(files[2], files[0], files[0])
    marks = dict(zip(browser.each(".gaps b"), boxes(browser, ".gaps .gap"), strict=True))
    assert marks == {"not in the logs": [120, 0, 120, 1000], "restart": [360, 0, 10, 1000]}
    line = browser.each(".chart.wide .line", "e.getAttribute('d')")[0]
    assert re.findall(r"M(\d+)", line) == ["0", "240", "370"]


def test_a_week_keeps_a_peak_and_a_dip_of_one_sample(browser, show):
    stream = job_stream(
        ticks=WEEK_S // 20,
        interval_s=20,
        cpus=1,
        busy=lambda tick, _: tick != 20000,
        faults=lambda tick: 10**7 if tick == 10000 else 20,
    )
    show(stream)
    assert "page-faults a secondpeak 500 k at 55h 33m" in browser.each("figcaption")
    faults = "[aria-label=page-faults] "
    assert boxes(browser, faults + ".band")[0][1] == 0
    assert boxes(browser, faults + ".line")[0][1] > 950
    assert boxes(browser, ".chart.wide .band") == [[0, 0, 480, 1000]]


def test_one_node_in_a_thousand_shows(browser, show):
    streams = [
        job_stream(f"n{n}", ticks=4, cpus=1, busy=lambda tick, _, n=n: (n, tick) != (404, 1))
        for n in range(1000)
    ]
    show([record for stream in streams for record in stream])
    assert boxes(browser, ".view2 .h0") == [[60, 404 // 8, 60, 0]]
    assert "Each row stands for 8 nodes" in browser.each("main")[0]


def test_the_least_compressible_page_is_small_enough(browser, show):
    rng = random.Random(0)
    stream = job_stream(ticks=240, cpus=128, per_cpu=True, busy=lambda *_: rng.random())
    stream[-1]["formulas"] = [
        {"name": f"m{n}", "formula": f"{n} * cycles / instructions"}
        | {"inputs": ["cycles", "instructions"]}
        for n in range(20)
    ]
    chains = [[f"{rng.randrange(1 << 24):x}" for _ in range(40)] for _ in range(200)]
    show("--offsets", stream[:-1] + stacks(stream[0], chains + chains[:3] * 20) + stream[-1:])
    assert len(browser.each(".chart")) == 16
    assert len(browser.each(".flame b")) == 1 + 3 * 40


def test_a_flame_graph_has_the_shares_of_its_stacks(browser, show):
    stream = job_stream()
    chains = [["10", "100"]] * 2 + [["100"], ["1000"]]
    records = stream[:-1] + stacks(stream[0], chains) + stream[-1:]
    show("--offsets", records, records)
    widths = browser.each(".flame b", "e.offsetWidth / e.closest('.flame').offsetWidth")
    assert widths == pytest.approx([1, 0.75, 0.5, 0.25], abs=0.005)
    said = "From 4 stacks of cpu-clock. 4 of 4 chains (100.0%) are broken, "
    assert any(note.startswith(said) for note in browser.each(".note"))


MARKUP = "=\"'></title></svg><script>alert(1)</script><img src=x onerror=alert(1)>&amp;"
CONTROLS = "\n\x1b]0;x\x07\x9b\u202e"
SPELLED = r"\x0a\x1b]0;x\x07\x9b\u202e"


def check_plain(browser, text, name):
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\udc80-\udcff]", text)
    assert "".join(name.split()) in "".join(text.split())
    assert browser.each("script, img, [onerror], [src]") == []
    assert not re.search("[\x1b\x07\x9b\u202e]", browser.each("html", "e.outerHTML")[0])
    assert name in browser.each("h1")[0] and name in browser.each("head title")[0]


def test_names_in_a_log_stay_text(rig, browser, show):
    name, shown = MARKUP + CONTROLS, MARKUP + SPELLED
    part = {"step": name, "region": name, "elapsed_ns": SECOND, "max_wall_ns": SECOND}
    about = {"labels": {name: name}, "steps": [part], "regions": [part], "incomplete": [name]}
    stream = job_stream(name, job=name, **about)
    stream[2] |= {"type": "gap", "reason": name}
    stream[-1]["events"] = [{"name": name, "unit": name}, *stream[-1]["events"]]
    for record in stream[1:]:
        record.get("counts", record.get("totals"))[name] = 1
    profile = stacks(stream[0], [["10"]])
    profile[0]["path"] = "/" + name.replace("/", "")
    profile.insert(0, profile[0] | {"type": "exec", "seq": 99, "comm": name})
    logs = [stream[:-1] + profile + stream[-1:], job_stream(job=name, busy=lambda *_: 0)]
    show(*logs)
    check_plain(browser, Reporter(rig)(*logs).out, shown)
    assert browser.each("td").count(shown) == 3
    assert shown in browser.each(".rows span") and browser.each(".gaps b") == [shown]
    assert f"while {shown} kept" in browser.each(".finding p")[0]
    assert browser.each(".flame b", "e.title")[0] == shown.replace(";", r"\x3b") + ": 100.0%"
    listed = Reporter(rig)(*logs, job_stream()).out
    assert shown in listed and len(listed.splitlines()) == 3


@pytest.mark.needs("cgroup2")
def test_a_real_job_with_such_names(rig, daemon, cgroup, browser, show):
    program = rig.folder / "<img src=x>\x1b\udcff"
    shutil.copy(rig.binaries.workload, program)
    job = MARKUP + CONTROLS
    daemon.ctl("job", "start", job, "--cgroup", cgroup.name, "--label", "k=<i>\udcff\x1b")
    watch = ("watch", "--job", job, "--per-cpu", "-I20ms", "--stacks", "cpu-clock", "-fjson")
    follower = daemon.spawn_ctl(*watch, "--no-unwind")
    follower.wait_for("header")
    rig.workload("gate", "exec", program, "spin=100", cgroup=cgroup).finish()
    assert daemon.jobs.stop(job)["totals"]["task-clock"] > 50 * MS
    follower.wait()
    show(daemon.log_dir, "-", stdin=follower.out.encode())
    text = Reporter(rig)("--socket", daemon.socket, "--job", job).out
    check_plain(browser, text, MARKUP + SPELLED)
    assert all("k=<i>\ufffd\\x1b" in found for found in (text, browser.each("header p")[0]))
    assert "<img src=x>\\x1b\ufffd" in browser.each(".flame > div > b")
    assert browser.each(".rows span")[0] == "CPU 0"


def test_the_page_of_usage_draws_each_day_to_scale(rig, browser):
    usage, page = Usage(rig), rig.new_path("page").with_suffix(".html")
    name = "<script>alert(1)</script>"
    usage.job(1, 0.25, labels={"account": name})
    usage.job(2, 0.5, end_s=2 * DAY_S, length_s=1800)
    usage("--by", "account", "--html", page)
    assert browser.visit(page, "dark") == []
    for piece, heights in (("used", [250, 0, 250]), ("wasted", [750, 0, 250])):
        assert [box[3] for box in boxes(browser, f".chart.wide .{piece}")] == heights
    assert browser.each("td:first-child") == [name, "(unknown)"]
    assert name in browser.each(".ranked span")
