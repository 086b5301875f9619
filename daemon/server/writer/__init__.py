"""The one place where the log is written."""

from allotd.daemon.server.writer.loop import Listener, Writer

__all__ = ["Listener", "Writer"]
