"""Boot a guest once, on a throwaway copy of its image.

Files go in and out through that disk: /init and /payload.tar before the boot, and /results after
it. The guest's second serial port is our stdout, and a line sent to it interrupts the command.
QEMU's own status says nothing about the guest, so only /results/status counts as an answer.
"""

import contextlib
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .guests import Guest
from .host import GUEST_DIR, RigError, run_logged

# Relative to the work folder, which spares quoting paths for QEMU and debugfs.
DISK = "disk.ext4"
SHUTDOWN_GRACE_S = 30


@dataclass(frozen=True)
class Outcome:
    status: int | None
    timed_out: bool
    logs: list[Path]


def run(guest: Guest, image: Path, archive: Path, work: Path, cpus: int, timeout: int) -> Outcome:
    """Run the guest until it stops, and leave its logs in the work folder."""
    log, results = work / "build.log", work / "results"
    if results.exists():
        shutil.rmtree(results)
    try:
        run_logged(["cp", "--no-preserve=mode", image / "root.ext4", DISK], log, cwd=work)
        for source, name in ((GUEST_DIR / "boot/init", "init"), (archive, "payload.tar")):
            run_logged(["debugfs", "-w", "-R", f'write "{source}" {name}', DISK], log, cwd=work)
        timed_out = _boot(_qemu_command(guest, image, cpus), work, timeout)
        run_logged(["debugfs", "-c", "-R", "rdump results .", DISK], log, cwd=work)
    finally:
        (work / DISK).unlink(missing_ok=True)

    status = results / "status"
    answer = status.read_text().strip() if status.exists() else ""
    return Outcome(
        status=int(answer) if answer.isdecimal() else None,
        timed_out=timed_out,
        logs=[work / "console.log", *sorted(results.glob("*.log"))],
    )


def _qemu_command(guest: Guest, image: Path, cpus: int) -> list[str]:
    kernel_arguments = (
        f"console={guest.console} quiet panic=-1 root=/dev/nvme0n1 rootwait rw init=/init"
    )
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


def _boot(command: list[str], work: Path, timeout: int) -> bool:
    """Run QEMU to its end, and return whether the time ran out."""
    pipe = subprocess.PIPE
    # Relayed through cat, because QEMU would leave our own stdout non-blocking.
    with (
        subprocess.Popen(command, cwd=work, bufsize=0, stdin=pipe, stdout=pipe) as qemu,
        subprocess.Popen(["cat"], stdin=qemu.stdout),
    ):
        try:
            status = qemu.wait(timeout)
        except subprocess.TimeoutExpired:
            assert qemu.stdin is not None
            with contextlib.suppress(BrokenPipeError, subprocess.TimeoutExpired):
                qemu.stdin.write(b"\n")
                qemu.wait(SHUTDOWN_GRACE_S)
            return True
        finally:
            qemu.kill()
    if status != 0:
        raise RigError(f"{command[0]} failed with status {status}")
    return False
