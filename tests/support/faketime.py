"""libfaketime, which sets the clock that one process sees."""

from pathlib import Path

import pytest

from tests.support.outside import IN_CI


def faketime_library():
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    if library is None and not IN_CI:
        pytest.skip("libfaketime is not installed")
    return str(library)
