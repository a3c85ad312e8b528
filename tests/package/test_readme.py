"""The README's commands, taken from it and run in a fresh clone."""

import re
import subprocess
import sys

from builds import blocks, without_comment
from harness import host

# Its own /run, /var/lib, /var/log and /etc/hpcd, and no process that outlives it.
APART = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
SET_UP = """
for folder in /run /var/lib /var/log /etc/hpcd; do
    [ ! -d $folder ] || mount -t tmpfs -o mode=755 none $folder
done
"""
SOLVER = f"#!{sys.executable} -IS\nprint(sum(range(101)))\n"
# The reader's process, which lasts until it has been watched for a few ticks.
TARGET = "(until [ $(grep -c '^ *[0-9]' {out}) -ge 3 ]; do sleep 0.1; done) & target=$!"
# Nobody types as fast as a script.
READY = "until grep -q 'listening on' {out}; do kill -0 $!; sleep 0.1; done"


def test_the_first_command_builds_and_counts(builds):
    assert re.search(r"^ *[\d.]+ m?s +task-clock ", builds.quickstart, re.M)


def test_the_other_commands_of_that_block_are_stages_of_ci(builds):
    first, *others = blocks(builds.clone / "README.md")[0]
    stages = (builds.clone / ".ci/run").read_text()
    assert others and [line for line in others if without_comment(line) not in stages] == []


def run_as_typed(builds, lines):
    """Returns each command's exit status and output, all from one shell."""
    script, files = [f"set -e\n{SET_UP}\nset +e"], {}
    for number, command in enumerate(map(without_comment, lines)):
        out = files[command] = builds.folder / f"readme-{number}"
        out.touch()
        if "4242" in command:
            script.append(TARGET.format(out=out))
        script.append(f"{{ {command.replace('4242', '$target')}\n}} >{out} 2>&1")
        script.append(f"echo $? >{out}.status")
        if command.endswith("&"):
            script.append(READY.format(out=out))
    env = {"PATH": "/usr/bin:/bin", "LC_ALL": "C.UTF-8"}
    argv = [*APART, "bash", "-c", "\n".join(script)]
    subprocess.run(argv, cwd=builds.clone, env=env, timeout=120, check=True)
    return {
        command: (int(out.with_suffix(".status").read_text()), out.read_text())
        for command, out in files.items()
    }


def test_the_commands_to_try(builds):
    assert builds.quickstart
    solver = builds.clone / "solver"
    solver.write_text(SOLVER)
    solver.chmod(0o755)
    readme = builds.clone / "README.md"
    results = run_as_typed(builds, [line for block in blocks(readme)[1:] for line in block])

    def said(start):
        (text,) = [text for command, (_, text) in results.items() if command.startswith(start)]
        return text

    for command, (status, text) in results.items():
        if "@flops" in command and not host.meets("pmu"):
            assert status == 1 and "no hardware PMU" in text, text
        else:
            assert status == 0, f"{command}: {text}"
    assert all(word in said("hpcctl run --") for word in ("5050", "private", "task-clock"))
    assert re.search(r"^\w+ +daemon +hpcd \S+ answers", said("hpcctl doctor"), re.M)

    watched = said("hpcctl watch")
    assert "private" not in watched
    (shown,) = re.findall(r"```\n(counting pid .*?)```", readme.read_text(), re.S)
    assert re.search(r"^counting pid \d+ on \S+, every 500ms$", watched, re.M), watched
    (titles,) = re.findall(r"^ +time .*", shown, re.M)
    assert set(titles.split()) <= set(watched.split()), watched
