"""libfaketime, which sets the clock that one process sees."""

import os
from pathlib import Path

import pytest


def faketime_library():
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    if library is None and not os.environ.get("CI"):
        pytest.skip("libfaketime is not installed")
    return str(library)
