"""A task's output on its way to whoever reads it."""

import re
import sys

from allotd.daemon.clients.cli.display.output import note, printable

_LONGEST_LINE_BYTES = 2**16
# Colours and progress bars may reach a terminal. Anything else could type, or read the clipboard.
_FORBIDDEN = re.compile(rb"\x1b(?!\[(?:[\d;]{0,40}[mAK]|\?25[hl]))|\xc2[\x80-\x9f]")
_CUT_SHORT = re.compile(rb"(?:\x1b(?:\[[\d;?]{0,40})?|\xc2)\Z")


class Printer:
    """Writes output as it comes or, with a `label`, in whole lines that start with it."""

    def __init__(self, label: str | None) -> None:
        self._prefix = b"" if label is None else f"[{printable(label)}] ".encode()
        self._terminal = sys.stdout.isatty()
        self._held = b""
        self.offset = 0
        self.has_gap = False
        """Whether some is missing from between what it was given."""

    def write(self, offset: int, data: bytes) -> None:
        if offset > self.offset:
            note(f"allotd: {offset - self.offset} bytes of older output are no longer kept")
            self.has_gap |= self.offset > 0
        self.offset = offset + len(data)
        data, self._held = self._held + data, b""
        if self._prefix:
            *lines, self._held = data.split(b"\n")
            data = b"".join(self._prefix + line + b"\n" for line in lines)
        elif self._terminal and (cut := _CUT_SHORT.search(data)):
            data, self._held = data[: cut.start()], cut[0]
        self._print(data)
        if len(self._held) > _LONGEST_LINE_BYTES:
            self.finish_line()

    def finish_line(self) -> None:
        if self._held:
            self._print(self._prefix + self._held + b"\n")
            self._held = b""

    def _print(self, data: bytes) -> None:
        if self._terminal:
            data = _FORBIDDEN.sub(lambda match: rb"\x%02x" % match[0][-1], data)
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
