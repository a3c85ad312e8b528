"""hpcctl run is invisible to its command: signals, job control, descriptors and the way it ends."""

import ctypes
import os
import pty
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from harness import check_stream, parse_lines, until

JSON = ["-f", "json"]
RT = signal.SIGRTMIN + 1
UNCAUGHT = {signal.SIGKILL, signal.SIGSTOP, signal.SIGPWR}


def start_listener(rig, daemon, *before):
    ctl = daemon.spawn_ctl("run", *JSON, *before, rig.binaries.workload, "signals")
    ctl.wait_for("ready")
    return ctl


def finish_listener(ctl):
    """Returns the signals that it got. SIGPWR goes the same way as any that is still to be passed
    on, and so after them."""
    os.kill(ctl.pid, signal.SIGPWR)
    assert ctl.wait() == 0
    assert check_stream(parse_lines(ctl.err)).summary["exit_status"] == 0
    return [tuple(map(int, line.split()[1:])) for line in ctl.out.splitlines()[1:]]


def state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]


def children(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def send_in_turn(ctl, send, numbers):
    for n, number in enumerate(numbers, ctl.out.count("got") + 1):
        send(number)
        ctl.wait_for("got", n)


@pytest.mark.parametrize("before", [[], ["setsid"]], ids=["in-the-group", "out-of-it"])
def test_a_signal_to_the_group_arrives_once(rig, daemon, before):
    ctl = start_listener(rig, daemon, *before)
    numbers = [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT, RT] * 8
    send_in_turn(ctl, lambda number: os.killpg(ctl.pid, number), numbers)
    assert finish_listener(ctl) == [(number, 0) for number in numbers]


def test_a_burst_of_queued_signals_to_the_group_and_to_hpcctl_arrives_whole(rig, daemon):
    ctl = start_listener(rig, daemon)
    for _ in range(100):
        os.killpg(ctl.pid, RT)
        os.kill(ctl.pid, RT)
    ctl.wait_for("got", 200)
    assert finish_listener(ctl) == [(RT, 0)] * 200


@pytest.mark.needs("no-system-daemon")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, RT])
def test_a_signal_to_each_process_of_a_job_arrives_once_and_spares_a_private_daemon(rig, number):
    words = ["run", *JSON, "-o", "report", rig.binaries.workload, "signals"]
    ctl = rig.spawn(rig.binaries.hpcctl, *words, env={"HPCD_SOCKET": ""})
    ctl.wait_for("ready")
    for pid in [*children(ctl.pid), ctl.pid]:
        os.kill(pid, number)
    ctl.wait_for("got")
    os.kill(ctl.pid, signal.SIGPWR)
    assert (ctl.wait(), ctl.out) == (0, f"ready\ngot {number:d} 0\n")
    assert [summary["end"] for summary in summaries(rig.folder, "report")] == ["exited"]


def test_every_signal_to_hpcctl_alone_is_passed_on(rig, daemon):
    ctl = start_listener(rig, daemon)
    numbers = sorted(signal.valid_signals() - UNCAUGHT - set(range(RT + 1, signal.SIGRTMAX)))
    send_in_turn(ctl, lambda number: os.kill(ctl.pid, number), numbers)
    ctypes.CDLL(None).sigqueue(ctl.pid, int(RT), ctypes.c_void_p(42))
    ctl.wait_for("42\n")
    assert finish_listener(ctl) == [*((number, 0) for number in numbers), (RT, 42)]


def test_nothing_else_of_hpcctls_answers_to_its_name(rig, daemon):
    ctl = start_listener(rig, daemon)
    for pid in children(ctl.pid):
        for file in ("comm", "cmdline"):
            path = Path(f"/proc/{pid}/{file}")
            until(lambda path=path: b"hpcctl" not in path.read_bytes(), "a name of its own")
    finish_listener(ctl)


@pytest.mark.parametrize("name", ["SIGXCPU", "SIGALRM", "SIGUSR1", "SIGRTMAX"])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_fatal_signal_leaves_a_summary_that_names_it(rig, daemon, hit, name, send):
    number = signal.Signals[name]
    command = ["prlimit", "--core=0", rig.binaries.workload, "hits=17", "gate"]
    ctl = daemon.spawn_ctl("run", *JSON, "-e", hit, *command)
    ctl.wait_for("ready")
    send(ctl.pid, number)
    assert ctl.wait() == 128 + number
    summary = check_stream(parse_lines(ctl.err)).summary
    spelled = f"SIGRTMIN+{number - signal.SIGRTMIN}" if name == "SIGRTMAX" else name
    assert (summary["end"], summary["signal"], summary["totals"]) == ("killed", spelled, {hit: 17})


@pytest.mark.parametrize("form", ["table", "json", "csv", "influx", "pcm", "regions"])
def test_a_crash_is_shown_in_every_format(rig, daemon, form):
    crash = ["prlimit", "--core=0", "sh", "-c", "kill -SEGV $$"]
    status = 128 + signal.SIGSEGV
    assert "SIGSEGV" in daemon.ctl("run", "-f", form, *crash, status=status).err
    ctl = daemon.ctl("run", "-f", form, "-o", "-", *crash, status=status)
    assert "killed by SIGSEGV" in ctl.err
    assert "exited" not in ctl.out
    assert "SIGSEGV" in ctl.out or form in ("pcm", "regions")


def test_the_command_inherits_what_hpcctl_was_given(rig, daemon):
    script = """import os, signal, sys
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
signal.signal(signal.SIGHUP, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
signal.alarm(1000)
os.dup2(1, 9)
os.execvp(sys.argv[1], sys.argv[1:])"""
    probe = """import os, signal
print(signal.alarm(0) > 900, sorted(os.listdir("/proc/self/fd")), sorted(os.environ.items()))
print([line for line in open("/proc/self/status") if line[:4] in ("SigB", "SigI", "SigP", "ShdP")])
print(open("/proc/self/limits").read(), os.getpgrp() == os.getsid(0))"""
    given, env = (
        ["prlimit", "--nofile=99", sys.executable, "-c", script],
        {"HPCD_SOCKET": str(daemon.socket)},
    )
    counted = rig.run(*given, rig.binaries.hpcctl, "run", sys.executable, "-c", probe, env=env)
    assert counted.out == rig.run(*given, sys.executable, "-c", probe, env=env).out


def test_a_pipe_ends_when_the_command_closes_it(rig, daemon):
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb", buffering=0) as pipe:
        ctl = daemon.spawn_ctl("run", "sh", "-c", "exec >&-; read x", stdout=writer)
        os.close(writer)
        os.set_blocking(reader, False)
        until(lambda: pipe.read() == b"", "the end of the pipe")
    assert ctl.status is None


def test_hpcctl_stops_and_goes_on_with_its_command(rig, daemon):
    ctl = daemon.spawn_ctl("run", rig.binaries.workload, "gate", "exit=4")
    ctl.wait_for("ready")
    command = children(ctl.pid)[0]
    for continued in (command, ctl.pid):
        os.kill(command, signal.SIGSTOP)
        until(lambda: state(ctl.pid) == "T", "hpcctl to stop")
        os.kill(continued, signal.SIGCONT)
        until(lambda: state(ctl.pid) == state(command) == "S", "both to go on")
    ctl.close_input()
    assert ctl.wait() == 4


class Shell:
    """An interactive bash on a terminal of its own."""

    def __init__(self, rig):
        self.fd, theirs = pty.openpty()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", "bash", "--norc", "--noediting", "-i"],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            cwd=rig.folder,
            env={"PATH": os.environ["PATH"], "PS1": "", "HISTFILE": ""},
        )
        os.close(theirs)
        os.set_blocking(self.fd, False)
        self.screen = b""

    def type(self, keys, answer):
        """Returns what the terminal shows from then on, up to the answer at least."""
        self.screen = b""
        os.write(self.fd, keys.encode())

        def answered():
            with suppress(BlockingIOError):
                self.screen += os.read(self.fd, 65536)
            return answer.encode() in self.screen

        until(answered, f"{answer!r} on the terminal")
        return self.screen.decode()


def test_job_control_on_a_terminal(rig, daemon):
    shell = Shell(rig)
    rig.adopt_session(shell.process.pid)
    run = f"{rig.binaries.hpcctl} --socket {daemon.socket} run {rig.binaries.workload}"
    try:
        shell.type(f"{run} gate gate exit=7\n", "ready")
        shell.type("\x1a", "Stopped")
        shell.type("bg; wait %1; echo status=$(($? - 128))\n", f"status={signal.SIGTTIN:d}")
        shell.type("fg; echo status=$?\n", "exit=7\r")
        shell.type("\n", "ready")
        assert "exited after" in shell.type("\x04", "status=7")

        shell.type(f"bash -c '{run} gate; echo went on'; echo status=$?\n", "ready")
        shell.type("\x03", "SIGINT")
        assert "went on" not in shell.type("echo done=$?\n", "done=1")
    finally:
        shell.process.kill()
        shell.process.wait()
        os.close(shell.fd)


def summaries(folder, pattern):
    return [check_stream(parse_lines(path.read_text())).summary for path in folder.glob(pattern)]


def test_the_files_name_takes_the_rank_the_host_and_the_pid(rig, daemon):
    of_mpiruns_agent = {"SLURM_PROCID": "0", "PMIX_RANK": "0"}
    for env in (
        of_mpiruns_agent | {"OMPI_COMM_WORLD_RANK": "3"},
        of_mpiruns_agent | {"PMI_RANK": "3"},
        {"SLURM_PROCID": "0", "PMIX_RANK": "3"},
        {"SLURM_PROCID": "3"},
    ):
        ctl = daemon.ctl("run", *JSON, "-o", "%r,%h,%p,%%r,%x", "sh", "-c", "echo $$", env=env)
        (summary,) = summaries(rig.folder, f"3,{socket.gethostname()},{ctl.out.strip()},%r,%x")
        assert summary["pid"] == int(ctl.out)


def test_runs_that_name_one_file_at_once_each_keep_their_summary(rig, daemon, hit):
    words = ["run", *JSON, "-e", hit, "-o", "shared", rig.binaries.workload]
    ranks = [daemon.spawn_ctl(*words, f"hits={n}", "gate") for n in (1, 2, 3, 4)]
    for rank in ranks:
        rank.wait_for("ready")
    for rank in ranks:
        rank.close_input()
        assert rank.wait() == 0
    assert sorted(summary["totals"][hit] for summary in summaries(rig.folder, "shared*")) == [
        1,
        2,
        3,
        4,
    ]
    for path in rig.folder.glob("shared.*"):
        assert sum(path.name in rank.err for rank in ranks) == 1


def test_a_rank_replaces_its_own_file_but_not_the_one_that_another_has_just_written(rig, daemon):
    try:
        os.setxattr(rig.folder, "user.test", b"")
    except OSError:
        pytest.skip("the file system has no extended attributes")
    for rank, files in [("0", 1), ("0", 1), ("1", 2)]:
        daemon.ctl("run", *JSON, "-o", "shared", "true", env={"PMI_RANK": rank})
        assert len(summaries(rig.folder, "shared*")) == files


def test_a_writer_that_takes_no_lock_is_noticed(daemon):
    assert "damaged" in daemon.ctl("run", "-o", "shared", "sh", "-c", "seq 9999 >shared").err


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/stderr", "/dev/fd/1"])
def test_output_to_a_standard_stream_keeps_what_the_job_has_written(rig, daemon, name):
    run = f'"$0" --socket "$1" run -e task-clock -o {name} -- echo second'
    script = f"(echo first; {run}; echo last) > job.out 2>&1"
    rig.run("sh", "-c", script, rig.binaries.hpcctl, daemon.socket)
    lines = (rig.folder / "job.out").read_text().splitlines()
    assert (lines[0], "second" in lines, lines[-1]) == ("first", True, "last")
    assert any("task-clock" in line for line in lines)
