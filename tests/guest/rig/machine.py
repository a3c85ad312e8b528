"""Boot a guest once, or a cluster of them, each on a throwaway copy of the image.

Files go in and out through that disk: /init and /payload.tar before the boot, and /results after
it. The guest's second serial port is our stdout, and a line sent to it interrupts the command.
QEMU's own status says nothing about the guest, so only /results/status counts as an answer.

A cluster's hosts are joined by pairs of Unix sockets. The first runs the command, and the others
are interrupted when it has stopped.
"""

import contextlib
import shutil
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .guests import Guest
from .host import GUEST_DIR, RigError, run_logged

Machine = subprocess.Popen[bytes]

CLUSTER = ("login", "node1", "node2")
# Relative to the work folder, which spares quoting paths for QEMU and debugfs.
DISK, LOG = "disk.ext4", "build.log"
SHUTDOWN_GRACE_S = 30


@dataclass(frozen=True)
class Outcome:
    status: int | None
    timed_out: bool
    logs: list[Path]


def run(
    guest: Guest, image: Path, archive: Path, work: Path, cpus: int, timeout: int, cluster: bool
) -> Outcome:
    """Run the guest until it stops, and leave its logs in or below the work folder."""
    folders = [work / host for host in CLUSTER] if cluster else [work]
    try:
        for folder in folders:
            _make_disk(image, archive, folder)
        with contextlib.ExitStack() as stack:
            machines = [
                _start(stack, _qemu_command(guest, image, cpus, host), folder, links)
                for folder, (host, links) in zip(folders, _wiring(cluster), strict=True)
            ]
            timed_out = _wait(machines, timeout)
        for folder in folders:
            run_logged(["debugfs", "-c", "-R", "rdump results .", DISK], folder / LOG, cwd=folder)
    finally:
        for folder in folders:
            (folder / DISK).unlink(missing_ok=True)

    status = folders[0] / "results/status"
    answer = status.read_text().strip() if status.exists() else ""
    return Outcome(
        status=int(answer) if answer.isdecimal() else None,
        timed_out=timed_out,
        logs=[
            log
            for folder in folders
            for log in (folder / "console.log", *sorted(folder.glob("results/*.log")))
        ],
    )


def _make_disk(image: Path, archive: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    if (folder / "results").exists():
        shutil.rmtree(folder / "results")
    log = folder / LOG
    run_logged(["cp", "--no-preserve=mode", image / "root.ext4", DISK], log, cwd=folder)
    for source, name in ((GUEST_DIR / "boot/init", "init"), (archive, "payload.tar")):
        run_logged(["debugfs", "-w", "-R", f'write "{source}" {name}', DISK], log, cwd=folder)


def _wiring(cluster: bool) -> list[tuple[str, list[socket.socket]]]:
    """Each host's name and its ends of the links, which all meet at the first host's hub."""
    if not cluster:
        return [("", [])]
    pairs = {host: socket.socketpair() for host in CLUSTER[1:]}
    nodes = [(host, [far]) for host, (_, far) in pairs.items()]
    return [(CLUSTER[0], [near for near, _ in pairs.values()]), *nodes]


def _qemu_command(guest: Guest, image: Path, cpus: int, host: str) -> list[str]:
    kernel_arguments = (
        f"console={guest.console} quiet panic=-1 root=/dev/nvme0n1 rootwait rw init=/init"
        f" mitigations=off cryptomgr.notests init_on_alloc=0 {guest.kernel_arguments}"
    )
    if host:
        # The kernel puts what it does not know in the environment of the first process.
        kernel_arguments += f" cluster_host={host}"
    return [
        *guest.qemu,
        # With a thread for each CPU, one can run stale code after another has patched the kernel,
        # as switching a tracepoint or a perf event on does. The guest then panics or hangs.
        *("-accel", "tcg,thread=single"),
        *("-smp", str(cpus), "-m", "2048", "-no-reboot"),
        *("-nodefaults", "-nic", "none", "-display", "none"),
        *("-serial", "file:console.log", "-chardev", "stdio,id=output"),
        # Debian's cloud kernels have NVMe built in, so they need no initrd.
        *("-drive", f"id=root,file={DISK},format=raw,if=none,cache=unsafe"),
        *("-device", "nvme,drive=root,serial=root"),
        *("-kernel", str(image / "kernel"), "-append", kernel_arguments),
    ]


def _start(
    stack: contextlib.ExitStack, command: list[str], folder: Path, links: list[socket.socket]
) -> Machine:
    """Start QEMU, which ends with the stack at the latest."""
    fds = [stack.enter_context(link).fileno() for link in links]
    for fd in fds:
        command += ["-netdev", f"socket,id=link{fd},fd={fd}"]
        command += ["-netdev", f"hubport,id=port{fd},hubid=0,netdev=link{fd}"]
    pipe = subprocess.PIPE
    qemu = subprocess.Popen(command, cwd=folder, bufsize=0, stdin=pipe, stdout=pipe, pass_fds=fds)
    stack.enter_context(qemu)
    # Relayed through cat, because QEMU would leave our own stdout non-blocking.
    stack.enter_context(subprocess.Popen(["cat"], stdin=qemu.stdout))
    stack.callback(qemu.kill)
    return qemu


def _wait(machines: list[Machine], timeout: int) -> bool:
    """Wait for the first machine's end, stop the others, and return whether the time ran out."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        machines[0].wait(timeout)
    status = machines[0].returncode
    for machine in machines:
        assert machine.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            machine.stdin.write(b"\n")
    for machine in machines:
        with contextlib.suppress(subprocess.TimeoutExpired):
            machine.wait(SHUTDOWN_GRACE_S)
    if status:
        raise RigError(f"QEMU failed with status {status}")
    return status is None
