"""Reads files and messages into allotd's own structs, and writes them back. A file per dialect."""

from allotd.events.parser.errors import ParseError
from allotd.events.parser.files import read_config, read_jobs

__all__ = ["ParseError", "read_config", "read_jobs"]
