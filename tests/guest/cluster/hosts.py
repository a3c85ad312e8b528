"""Run shell commands on the cluster's hosts, from the login host."""

import os
import shlex
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

T = TypeVar("T")

LOGIN, NODES = "login", ("node1", "node2")
SHELL_PORT = 514
PATH = "/usr/local/bin:/usr/sbin:/usr/bin"
PATIENCE_S = 1200


def attempt(host: str, script: str, user: str = "root") -> tuple[int, str]:
    """Return the status, and stdout with stderr. The first command that fails ends the script."""
    home = "/root" if user == "root" else f"/home/{user}"
    command = ["env", "-i", "-C", home, f"PATH={PATH}", f"HOME={home}", "LANG=C.UTF-8"]
    if user != "root":
        command += ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
    command += ["sh", "-ec", script]
    if host == LOGIN:
        assert "HPCD_GUEST" in os.environ, "this changes the host: use tests/guest/run --cluster"
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE_S,
            check=False,
        )
        return result.returncode, result.stdout
    with socket.create_connection((host, SHELL_PORT), PATIENCE_S) as shell:
        shell.sendall(f'{shlex.join(command)} </dev/null 2>&1; echo " $?"; exit\n'.encode())
        said, _, status = shell.makefile().read().rpartition(" ")
    return int(status), said


def run(host: str, script: str, user: str = "root") -> str:
    """As attempt(), but it must succeed."""
    status, said = attempt(host, script, user)
    assert status == 0, f"{user} on {host}: {script}\nexited with {status}:\n{said}"
    return said


def run_on_each(hosts: Sequence[str], script: str, user: str = "root") -> list[str]:
    with ThreadPoolExecutor(len(hosts)) as pool:
        return list(pool.map(lambda host: run(host, script, user), hosts))


def until(probe: Callable[[], T | None], what: str) -> T:
    """Return the first true value. Under emulation a probe is costly, so they are far apart."""
    deadline = time.monotonic() + PATIENCE_S
    while True:
        started = time.monotonic()
        if value := probe():
            return value
        assert started < deadline, f"waited {PATIENCE_S} s in vain for {what}"
        time.sleep(min(max(1, 10 * (time.monotonic() - started)), 10))


def until_each(hosts: Sequence[str], script: str) -> None:
    """Wait until the script has succeeded on each host, which may not have booted yet."""

    def succeeds(host: str) -> bool:
        try:
            return attempt(host, script)[0] == 0
        except OSError:
            return False

    for host in hosts:
        until(partial(succeeds, host), f"{script!r} to succeed on {host}")


def clock_error_s(node: str) -> float:
    """The most by which its clock may differ from the login host's."""
    before = time.time()
    its = float(run(node, "date +%s.%N"))
    return max(abs(its - before), abs(its - time.time()))
