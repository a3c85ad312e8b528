"""A program that mounts a FUSE file system whose server never answers, and has a child look in it.

It must run in a mount namespace of its own. It prints the child's pid once that is waiting."""

import ctypes
import os
import signal
import struct
import sys

INIT, LOOKUP = 26, 1


def main(folder: str) -> None:
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0".encode()
    assert ctypes.CDLL(None).mount(b"stalled", folder.encode(), b"fuse", 0, options) == 0
    child = os.fork()
    if child == 0:
        os.close(device)
        os.access(f"{folder}/file", os.F_OK)
        os._exit(0)
    while True:
        _, opcode, unique = struct.unpack_from("IIQ", os.read(device, 1 << 20))
        if opcode == LOOKUP:
            break
        # Version 7.22, whose reply to INIT is the shortest. Nothing else is implemented.
        body = struct.pack("4I2HI", 7, 22, 0, 0, 0, 0, 4096) if opcode == INIT else b""
        os.write(device, struct.pack("IiQ", 16 + len(body), 0 if body else -38, unique) + body)
    print(child, flush=True)
    signal.pause()


if __name__ == "__main__":
    main(sys.argv[1])
