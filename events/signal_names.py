"""The log keeps signals by name, since their numbers differ between systems."""

from typing import Self

from allotd.events.errors import Invalid

# In the order of their numbers on Linux, from 1.
_NAMES = """HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT
    STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS""".split()  # noqa: SIM905
_SPELLINGS = {
    spelling: name
    for number, name in enumerate(_NAMES, 1)
    for spelling in (name, f"SIG{name}", str(number))
}


class SignalName(str):
    """A name without `SIG`, such as `USR1`."""

    __slots__ = ()

    @classmethod
    def of(cls, given: object) -> Self:
        """Read `USR1`, `sigusr1` or `10`."""
        name = _SPELLINGS.get(str(given).upper())
        if name is None:
            raise Invalid(f"unknown signal {str(given)[:40]!r}; use a name such as TERM or USR1")
        return cls(name)
