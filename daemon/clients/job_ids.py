"""Ids for jobs that are given none."""

import os
import re


def id_after(name: str, random_bytes: int) -> str:
    stem = re.sub(r"[^\w.]+", "-", name, flags=re.ASCII).strip("-.")
    return f"{stem[:40] or 'job'}-{os.urandom(random_bytes).hex()}"
