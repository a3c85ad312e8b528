"""The manual's examples run, and its references name all that the programs take."""

import re
import sys
from pathlib import Path

from harness import check_stream, parse_lines

TOP = Path(__file__).resolve().parents[2]
REFERENCE = TOP / "docs" / "reference"
PAGES = [*TOP.glob("*.md"), *TOP.glob("docs/**/*.md")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REFERENCE / page).read_text(), re.DOTALL)


def man_page(name):
    return (TOP / "docs" / "man" / name).read_text().replace("\\-", "-")


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_resolves_and_the_readme_has_every_page():
    linked, broken = {TOP / "README.md"}, []
    for page in PAGES:
        for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", prose(page)):
            path, _, anchor = link.partition("#")
            target = (page.parent / path).resolve() if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(TOP)}: {link}")
            elif page == TOP / "README.md":
                linked.add(target)
    assert broken == []
    assert len(PAGES) > 20 and set(PAGES) - linked == set()


def test_every_page_is_installed():
    listed = (TOP / "docs" / "Makefile.inc").read_text().split()
    assert [page for page in PAGES if str(page.relative_to(TOP)) not in listed] == []


def test_the_socat_example(rig, daemon):
    (script,) = blocks("protocol.md", "sh")
    output = rig.run("sh", "-c", script, env={"HPCD_SOCKET": str(daemon.socket)}).out
    reply, *notifications = parse_lines(output)
    stream = check_stream([notification["params"] for notification in notifications])
    assert stream.header["watch"] == reply["result"]["watch"]
    assert (len(stream.samples), stream.summary["end"]) == (3, "samples")


def test_the_python_example(rig, daemon):
    (script,) = blocks("protocol.md", "python")
    output = rig.run(sys.executable, "-c", script, env={"HPCD_SOCKET": str(daemon.socket)}).out
    huge_pages = 50_000_000 // 2**21
    assert huge_pages <= int(output) <= 50_000_000 // 4096 + 500


def test_the_example_stream_is_sound_and_has_the_real_fields(rig, daemon):
    (example,) = blocks("records.md", "json")
    shown = check_stream(parse_lines(example))
    pid = rig.workload("gate").pid
    real = daemon.watch(pid=pid, events="task-clock", interval_ns=10**7, samples=1).end()

    def fields(record):
        """Those of measurements depend on the node, and have their own page."""
        theirs = "measure|energy|memory|programs|phases|time_effective|time_unchecked"
        return [key for key in record if not re.search(theirs, key)]

    assert fields(shown.header) == fields(real.header)
    assert fields(shown.samples[0]) == fields(real.samples[0])
    assert fields(shown.summary) == fields(real.summary)


def test_the_example_settings_are_valid(rig):
    (patterns,) = [block for block in blocks("jobs.md", "ini") if "job_cgroups" in block]
    settings = blocks("../admins/configuring.md", "ini")
    assert settings
    for example in (patterns, *settings):
        (rig.folder / "hpcd.conf").write_text(example)
        assert "valid" in rig.run(rig.binaries.hpcd, "--config", "hpcd.conf", "--check-config").out


def test_every_verb_and_option_is_in_its_man_page(rig):
    page = man_page("hpcctl.1")
    verbs = re.findall(r"^  (\w+(?: \w+)?)  +\w", rig.run(rig.binaries.hpcctl, "-h").out, re.M)
    assert {"watch", "job start", "doctor"} <= set(verbs)
    for verb in verbs:
        assert re.search(rf'^\.BR "?{verb}\b', page, re.M), verb
        usage = rig.run(rig.binaries.hpcctl, *verb.split(), "--help").out
        assert [flag for flag in re.findall(r"--[a-z-]+", usage) if flag not in page] == []
    flags = re.findall(r"--[a-z-]+", rig.run(rig.binaries.hpcd, "--help").out)
    assert [flag for flag in flags if flag not in man_page("hpcd.8")] == []


def test_every_key_is_in_the_man_page_and_the_shipped_file_with_its_default():
    source = (TOP / "daemon" / "config_file.c").read_text()
    shipped = (TOP / "etc" / "hpcd.conf").read_text()
    keys = re.findall(r'\{"(\w+)", read_\w+, AT\([\w.]+\),\s+(?:\.preset = )?("[^"]*"|\w+)', source)
    assert len(keys) == source.count(", read_")
    for key, default in keys:
        assert re.search(rf"^\.BR .*\b{key} ", man_page("hpcd.conf.5"), re.M), key
        (line,) = re.findall(rf"^#?{key} =.*", shipped, re.M)
        if line.startswith("#") and default.startswith('"'):
            assert line == f"#{key} = {default[1:-1]}".strip()


def test_every_method_error_and_reason_is_in_the_manual():
    def names(pattern, *files):
        found = {name for file in files for name in re.findall(pattern, file.read_text())}
        assert len(found) > 5
        return found

    protocol = names(r'"([a-z.]+)", method_', TOP / "daemon" / "server" / "methods.c")
    protocol |= names(r'\] = \{"([a-z-]+)"', TOP / "util" / "error.c")
    flaws = names(r'"([a-z-]+)",', TOP / "daemon" / "source" / "flaw.c")
    for page, wanted in (("protocol.md", protocol), ("records.md", flaws)):
        text = (REFERENCE / page).read_text()
        assert {name for name in wanted if f"`{name}`" not in text} == set()
