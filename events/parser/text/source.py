"""Text that arrives in pieces, from a file, a pipe or a request."""

import codecs
import io
import json
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Self

from allotd.events.parser.errors import ParseError

CHUNK_BYTES = 2**20
RECORD_CHARACTERS = 4 * 2**20
"""The longest line, or single JSON or YAML record. A list of records may be of any length."""


class Source:
    """Can be read once. Line ends come out as `\\n`, and a byte order mark is dropped."""

    def __init__(self, name: str, chunks: Iterable[bytes]) -> None:
        self.name = name
        self.bytes_read = 0
        self.has_no_break_space = False
        self._peeked: deque[str] = deque()
        self._unread = self._decode(map(self._count, chunks))

    @classmethod
    def of(cls, content: bytes | str, name: str = "input") -> Self:
        return cls(name, [content if isinstance(content, bytes) else content.encode()])

    @classmethod
    def open(cls, path: Path | str) -> Self:
        """The file at `path`, where `-` is standard input."""
        piped = str(path) == "-"
        return cls("standard input" if piped else str(path), _chunks(0 if piped else path))

    def peek(self) -> Iterator[str]:
        """Ever longer beginnings of the text, which stays unread."""
        if self._peeked:
            yield "".join(self._peeked)
        for text in self._unread:
            self._peeked.append(text)
            yield "".join(self._peeked)

    def read(self, _size: int = -1) -> str:
        """The next piece, as soon as there is one. Empty at the end."""
        return self._peeked.popleft() if self._peeked else next(self._unread, "")

    def lines(self) -> Iterator[str]:
        """Each line with its end."""
        rest, count = "", 0
        while text := self.read():
            *whole, rest = (rest + text).split("\n")
            for line in whole:
                yield line + "\n"
            count += len(whole)
            if len(rest) > RECORD_CHARACTERS:
                raise self.error(f"the line is over {RECORD_CHARACTERS:,} characters", count + 1)
        if rest:
            yield rest

    def error(self, cause: str, line: int | None = None) -> ParseError:
        return ParseError(cause, self.name, line)

    def _count(self, chunk: bytes) -> bytes:
        self.bytes_read += len(chunk)
        return chunk

    def _decode(self, chunks: Iterator[bytes]) -> Iterator[str]:
        line, newlines = 1, io.IncrementalNewlineDecoder(None, translate=True)
        try:
            first = next(chunks, b"")
            for piece in codecs.iterdecode(chain([first], chunks), json.detect_encoding(first)):
                if text := newlines.decode(piece):
                    line += text.count("\n")
                    self.has_no_break_space |= "\xa0" in text
                    yield text
            if last := newlines.decode("", final=True):
                yield last
        except UnicodeDecodeError as error:
            line += error.object.count(b"\n", 0, error.start)
            raise self.error("this is not UTF-8 text; save the file as UTF-8", line) from None
        except OSError as error:
            raise self.error(f"can't be read: {error.strerror}") from None


def _chunks(file: Path | str | int) -> Iterator[bytes]:
    with open(file, "rb", buffering=0, closefd=file != 0) as stream:
        while chunk := stream.read(CHUNK_BYTES):
            yield chunk
