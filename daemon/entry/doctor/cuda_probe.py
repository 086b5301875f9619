"""Prints the UUID of each GPU that CUDA finds, once it has filled some of its memory.

It runs as a task, in any Python 3, and so imports nothing of allotd.
"""

import ctypes
import sys
import uuid


def main() -> None:
    cuda = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        code = getattr(cuda, name)(*arguments)
        if code:
            sys.exit(f"{name} fails with CUDA's error {code}")

    count, device, word = ctypes.c_int(), ctypes.c_int(), ctypes.c_uint()
    context, memory, size = ctypes.c_void_p(), ctypes.c_uint64(), ctypes.c_size_t
    name = ctypes.create_string_buffer(16)
    call("cuInit", 0)
    call("cuDeviceGetCount", ctypes.byref(count))
    for ordinal in range(count.value):
        call("cuDeviceGet", ctypes.byref(device), ordinal)
        call("cuDeviceGetUuid", name, device)
        call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        call("cuCtxSetCurrent", context)
        call("cuMemAlloc_v2", ctypes.byref(memory), size(2**20))
        call("cuMemsetD32_v2", memory, 7, size(2**18))
        call("cuMemcpyDtoH_v2", ctypes.byref(word), memory, size(4))
        if word.value != 7:
            sys.exit("what was written to its memory is not what was read back")
        sys.stdout.write(f"GPU-{uuid.UUID(bytes=name.raw)}\n")


if __name__ == "__main__":
    main()
