"""Whether a device meets a selector, which is written in CEL."""

import re
from functools import lru_cache
from typing import Any

import cel
import msgspec

from allotd.daemon.clients.kubernetes.devices.objects import Device
from allotd.events.errors import Invalid
from allotd.events.kubernetes.selectors import CannotPlace
from allotd.events.quantities import parse_quantity

_LOOKS_AT_ALL = re.compile(r"\b(size|all|exists|exists_one|map|filter)\(")
_QUOTED = re.compile(r"""["']([\w.-]+)["']""")
_VERSION = re.compile(r"(\d+)\.(\d+)\.(\d+)(-[^+]*)?(\+.*)?")


def selects(expression: str, driver: str, device: Device) -> bool:
    """Only the names that it mentions are passed, so that like devices share one answer."""
    keeps_all = _LOOKS_AT_ALL.search(expression)
    parts = [
        {
            name: value
            for name, value in (each or {}).items()
            if keeps_all or name.rpartition("/")[2] in expression
        }
        for each in (device.attributes, device.capacity)
    ]
    return _evaluate(expression, driver, msgspec.json.encode(parts))


@lru_cache(maxsize=16_384)
def _evaluate(expression: str, driver: str, parts: bytes) -> bool:
    """As in kube-scheduler, a selector that fails for one device stops its pod."""
    device: dict[str, Any] = {"driver": driver, "allowMultipleAllocations": False}
    try:
        for field, given in zip(
            ("attributes", "capacity"), msgspec.json.decode(parts), strict=True
        ):
            # A domain that a device lacks is an empty map.
            device[field] = {domain: {} for domain in (driver, *_QUOTED.findall(expression))}
            for qualified, value in given.items():
                domain, _, name = qualified.rpartition("/")
                device[field].setdefault(domain or driver, {})[name] = _value(value)
        answer = _compiled(expression).execute(cel.Context({"device": device}, _FUNCTIONS))
    except (ArithmeticError, Invalid, LookupError, RuntimeError, TypeError, ValueError) as error:
        cause = f"there is no {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise CannotPlace(
            "Unsupported", f"Its selector {expression[:200]} fails: {cause}"
        ) from None
    return answer is True


def _value(typed: dict[str, Any]) -> Any:
    if "version" in typed:
        return _semver(typed["version"])
    return _quantity(typed["value"]) if "value" in typed else next(iter(typed.values()), None)


def _quantity(text: str) -> float:
    return float(parse_quantity(text))


def _semver(text: str) -> list[int | str]:
    """It compares as a list does. A pre-release comes before its release."""
    if not (match := _VERSION.fullmatch(text)):
        raise ValueError(f"{text} is not a version")
    return [*map(int, match.group(1, 2, 3)), match[4] or "~"]


_compiled = lru_cache(maxsize=1024)(cel.compile)
_FUNCTIONS: dict[str, Any] = {
    "quantity": _quantity,
    "semver": _semver,
    "compareTo": lambda one, other: (one > other) - (one < other),
    "isGreaterThan": lambda one, other: one > other,
    "isLessThan": lambda one, other: one < other,
    "asInteger": int,
    "major": lambda version: version[0],
    "minor": lambda version: version[1],
    "patch": lambda version: version[2],
    "lowerAscii": lambda text: text.lower(),
    "upperAscii": lambda text: text.upper(),
}
