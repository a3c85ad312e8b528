"""libpfm4's tables for CPUs other than this one, read without the product's help."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterable
from unittest import mock

_USER_AND_KERNEL, _OS_NONE = 0x9, 0


class _Encoding(ctypes.Structure):
    _fields_ = (
        ("codes", ctypes.POINTER(ctypes.c_uint64)),
        ("name", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("count", ctypes.c_int),
        ("index", ctypes.c_int),
    )


def encode(pmu: str, names: Iterable[str]) -> dict[str, int]:
    """The event selectors of those names that the PMU has, without mode and enable bits."""
    control = ~0xFFFF if pmu.startswith("arm_") else 0x530000
    library = ctypes.CDLL("libpfm.so.4")
    with mock.patch.dict(os.environ, LIBPFM_FORCE_PMU=pmu):
        library.pfm_initialize()
    found = {}
    for name in names:
        codes = (ctypes.c_uint64 * 8)()
        result = _Encoding(codes, count=len(codes))
        full = f"{pmu}::{name}".encode()
        if not library.pfm_get_os_event_encoding(
            full, _USER_AND_KERNEL, _OS_NONE, ctypes.byref(result)
        ):
            found[name] = codes[0] & ~control
    library.pfm_terminate()
    return found
