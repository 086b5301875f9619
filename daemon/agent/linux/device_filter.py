"""Keeps a cgroup's processes from opening other tasks' GPUs.

cgroup v2 has no file for that. It takes an eBPF program, which is asked at each open of a device.
"""

import ctypes
import errno
import os
import platform
import struct
from collections.abc import Sequence
from pathlib import Path

_NVIDIA_MAJOR = 195
_SYSCALL = {"x86_64": 321, "aarch64": 280}
# From linux/bpf.h.
_PROG_LOAD, _PROG_ATTACH = 5, 8
_TYPE_CGROUP_DEVICE, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI = 15, 6, 2
_LOAD_WORD, _MOVE, _IF_EQUAL, _IF_NOT_EQUAL, _EXIT = 0x61, 0xB7, 0x15, 0x55, 0x95
_MAJOR_AT, _MINOR_AT = 4, 8

_syscall = ctypes.CDLL(None, use_errno=True).syscall


def forbid(cgroup: Path, minors: Sequence[int]) -> None:
    """Raises `OSError` where the kernel does not allow it, as for any user but root."""
    code, licence = ctypes.create_string_buffer(_program(minors)), ctypes.create_string_buffer(1)
    addresses = ctypes.addressof(code), ctypes.addressof(licence)
    program = _bpf(_PROG_LOAD, struct.pack("IIQQ", _TYPE_CGROUP_DEVICE, len(code) // 8, *addresses))
    try:
        target = os.open(cgroup, os.O_RDONLY | os.O_DIRECTORY)
        try:
            _bpf(
                _PROG_ATTACH,
                struct.pack("4I", target, program, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI),
            )
        finally:
            os.close(target)
    finally:
        os.close(program)


def works_below(parent: Path) -> bool:
    probe = parent / "probe"
    try:
        probe.mkdir(exist_ok=True)
        try:
            forbid(probe, [0])
        finally:
            probe.rmdir()
    except OSError:
        return False
    return True


def _program(minors: Sequence[int]) -> bytes:
    """Register 1 points to the request. It returns 1 to allow that, and 0 to refuse it."""

    def step(code: int, to: int = 0, source: int = 0, offset: int = 0, value: int = 0) -> bytes:
        return struct.pack("<BBhi", code, to | source << 4, offset, value)

    count = len(minors)
    steps = [
        step(_LOAD_WORD, 2, 1, _MAJOR_AT),
        step(_IF_NOT_EQUAL, 2, offset=count + 1, value=_NVIDIA_MAJOR),
        step(_LOAD_WORD, 2, 1, _MINOR_AT),
        *(step(_IF_EQUAL, 2, offset=count - n + 1, value=minor) for n, minor in enumerate(minors)),
        *(step(_MOVE, value=1), step(_EXIT)),
        *(step(_MOVE, value=0), step(_EXIT)),
    ]
    return b"".join(steps)


def _bpf(command: int, attributes: bytes) -> int:
    if (number := _SYSCALL.get(platform.machine())) is None:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    if (result := int(_syscall(number, command, attributes, len(attributes)))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
