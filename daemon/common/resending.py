"""What an end of a stream keeps, so that a broken connection loses none of it."""

from collections import deque

# More than can be on its way: a stream's credit, and the pipes and pieces at both of its ends.
_KEPT_BYTES = 4 * 2**20
_SMALL_BYTES = 2**12


class Sent:
    """The last bytes that were sent. `size` counts all of them, kept or not."""

    def __init__(self) -> None:
        self._pieces: deque[bytes] = deque()
        self._first = self.size = 0

    def add(self, data: bytes) -> None:
        self.size += len(data)
        if self._pieces and len(self._pieces[-1]) < _SMALL_BYTES:
            data = self._pieces.pop() + data
        self._pieces.append(data)
        while self.size - self._first - len(self._pieces[0]) >= _KEPT_BYTES:
            self._first += len(self._pieces.popleft())

    def since(self, offset: int) -> bytes | None:
        """None if that is no longer kept, or was never sent."""
        if not self._first <= offset <= self.size:
            return None
        return b"".join(self._pieces)[offset - self._first :]
