"""Completion: what hpcctl offers, and what a real bash makes of it."""

import re
from pathlib import Path

import pytest
from harness import ALICE, until
from harness.terminal import Terminal

TOP = Path(__file__).resolve().parents[2]


@pytest.fixture
def offers(rig, daemon):
    def ask(line, **options):
        argv = [rig.binaries.hpcctl, "--complete", f"hpcctl {line}", re.split("[ =]", line)[-1]]
        return rig.run(*argv, env={"HPCD_SOCKET": str(daemon.socket)}, **options).out.splitlines()

    return ask


def test_it_offers_every_verb_and_option_of_the_help(rig, offers):
    verbs = re.findall(r"^  (\w+(?: \w+)?)  +\w", rig.run(rig.binaries.hpcctl, "-h").out, re.M)
    assert set(offers("")[1:]) == {verb.split()[0] for verb in verbs}
    assert offers("job ")[1:] == [verb[4:] for verb in verbs if verb.startswith("job ")]
    for verb in verbs:
        usage = rig.run(rig.binaries.hpcctl, *verb.split(), "--help").out
        assert offers(f"{verb} --")[1:] == re.findall(r"^  (?:-\w,|   ) (--[a-z-]+)", usage, re.M)


@pytest.mark.needs("cgroup2")
def test_values(rig, daemon, offers):
    for job in ("41", "42", "-3"):
        watch = daemon.jobs.start(job, rig.subtree / job)["watch"]
    daemon.jobs.stop("42")
    for line, expected in {
        "job stop ": ["41"],
        "job stop -- ": ["41", "-3"],
        "job show 4": ["41", "42"],
        "watch -j4": ["-j41"],
        "compare 41 4": ["41", "42"],
        "filter --job=7,4": ["7,41", "7,42"],
        f"stop {watch[:9]}": [watch],
        "run -e page-faults,task-c": ["page-faults,task-clock"],
        "events --explain @flop": ["@flops"],
        "list -f ": ["table", "json", "csv", "regions"],
        "watch --system --form i": ["influx"],
        "top -bs -fa": ["-faults"],
        "usage --by p": ["partition", "program"],
        "usage -s e": ["energy"],
        "watch --mode k": ["kernel"],
        "nonsense ": [],
        f"--socket {rig.folder}/absent.sock job show ": [],
    }.items():
        answer = offers(line)
        assert answer[: len(expected) + 1] == ["words", *expected], line
        assert len(answer) == len(expected) + 1 or line.startswith("events"), line
    assert offers("job show ", user=ALICE) == ["words"]
    assert offers("filter ") == offers("watch -o ") == ["files"]
    assert offers("run -e 'a b' -- ls -") == ["command", "hpcctl run -e 'a b' -- "]


@pytest.mark.needs("cgroup2", "tmux")
@pytest.mark.parametrize(
    "packaged", [False, pytest.param(True, marks=pytest.mark.needs("bash-completion"))]
)
def test_in_bash_any_name_comes_out_as_itself_and_runs_nothing(rig, daemon, packaged):
    nasty = "$(touch pwned) `touch pwned`;'\"\\!! *\n\x1b[2J\u202eé"
    jobs = [f"a{nasty}", "b:c=d@e f", "t 1", "t$2", "u\nx", "u\ty", "'q", "sp ace"]
    for n, job in enumerate(jobs):
        daemon.jobs.start(job, rig.subtree / str(n))
    (rig.folder / "some log").touch()
    terminal = Terminal(rig, daemon, 200, 50)
    if packaged:
        folder = rig.folder / ".local/share/bash-completion/completions"
        folder.mkdir(parents=True)
        (folder / "hpcctl").symlink_to(TOP / "etc/completion/hpcctl")
        terminal.start(".", "/usr/share/bash-completion/bash_completion")
    else:
        terminal.start(".", TOP / "etc/completion/hpcctl")
    terminal.type("""hpcctl() { printf '%s\\0' "${@: -1}" >>got; }\r""")

    cases = [
        ("job sh\ta\t", jobs[0]),
        ("job show 'a\t", jobs[0]),
        ('job show "a\t', jobs[0]),
        ("job show 'sp\t", "sp ace"),
        ("watch --job=b:c=\t", f"--job={jobs[1]}"),
        ("watch --job b:c=d@\t", jobs[1]),
        ("job show t\t$\t", "t$2"),
        ("job show u\ta\t", "u\nx"),
        ("job show \\'\t", "'q"),
        ("run -e page-faults,task-c\t", "page-faults,task-clock"),
        ("filter some\t", "some log"),
        ("run --mode=user -- sha256s\t", "sha256sum"),
    ]
    got = rig.folder / "got"
    got.touch()
    for n, (keys, expected) in enumerate(cases):
        terminal.type(f"hpcctl {keys}\r")
        until(lambda n=n: got.read_bytes().count(b"\0") > n, f"bash to run {keys!r}")
        assert got.read_bytes().split(b"\0")[n].decode() == expected, terminal.screen()
    assert not (rig.folder / "pwned").exists()
