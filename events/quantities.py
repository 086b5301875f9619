"""Amounts of resources: numbers or Kubernetes quantities outside, integers inside."""

import math
import re
from collections.abc import ItemsView, Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Any, Self

from allotd.events import limits
from allotd.events.errors import Invalid

GPU = "gpu"
WHOLE_GPU = 1000
FEW_BYTES = 2**20
"""Whoever types less memory or disk than this has likely left out the unit."""

KUBERNETES_NAMES = {"nvidia.com/gpu": GPU, "ephemeral-storage": "disk"}

_SUFFIXES = {
    **{name: Fraction(1000) ** power for power, name in enumerate("num kMGTPE", start=-3)},
    **{f"{name}i": Fraction(1024) ** power for power, name in enumerate("KMGTPE", start=1)},
}
_QUANTITY = re.compile(
    r"([+-]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40})(?:[eE][+-]?\d{1,3}$)?)([a-zA-Z]*)", re.ASCII
)
_IN_BYTES = re.compile(r"(.*[./_-])?(memory|disk|storage|bytes)|hugepages-.*")
_BUILT_IN = ("cpu", "memory", "disk", GPU)


@lru_cache(maxsize=4096)
def scale(resource: str) -> int:
    """Internal units in one outer unit: bytes are whole, and all else counts in thousandths."""
    return 1 if _IN_BYTES.fullmatch(resource) else 1000


def parse_quantity(quantity: object) -> Fraction:
    """The exact value of a number, or of a string such as `500m` or `1.5Gi`."""
    shown = repr(quantity)[:60]
    if type(quantity) not in (int, float, str):
        raise Invalid(f"{shown} is not a number or a quantity such as 500m or 1.5Gi")
    if type(quantity) is int:
        return Fraction(quantity)
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if not match:
        raise Invalid(f"{shown} is not a number or a quantity such as 500m or 1.5Gi")
    number, suffix = match.groups()
    if suffix and suffix not in _SUFFIXES:
        raise Invalid(
            f"{shown} has an unknown unit {suffix!r}; use m, k, M, G, T, Ki, Mi, Gi or Ti"
        )
    return Fraction(Decimal(number)) * _SUFFIXES.get(suffix, 1)


def to_units(resource: str, quantity: object) -> int:
    """A quantity in internal units, rounded up as Kubernetes does."""
    fits = 0 < len(resource) <= limits.ID_CHARACTERS
    if not (fits and resource.isprintable() and resource == resource.strip()):
        raise Invalid(
            f"{resource[:60]!r} is not a resource name: use 1 to {limits.ID_CHARACTERS} printable "
            "characters, with no space at either end"
        )
    if resource not in _BUILT_IN and resource.lower() in _BUILT_IN:
        raise Invalid(f"write the resource {resource} as {resource.lower()}")
    try:
        value = parse_quantity(quantity)
    except Invalid as error:
        raise Invalid(f"{resource}: {error}") from None
    if value < 0:
        raise Invalid(f"{resource}: {str(quantity)[:60]} is negative")
    units = math.ceil(value * scale(resource))
    if units > limits.QUANTITY_UNITS:
        most = limits.QUANTITY_UNITS // scale(resource)
        raise Invalid(f"{resource}: {str(quantity)[:60]} is too large; the limit is {most}")
    return units


def to_number(resource: str, units: int) -> float:
    """Internal units as cores, bytes or devices."""
    whole, rest = divmod(units, scale(resource))
    return units / scale(resource) if rest else whole


def to_numbers(amounts: Mapping[str, int]) -> dict[str, float]:
    return {name: to_number(name, units) for name, units in sorted(amounts.items())}


def describe(resource: str, units: int) -> str:
    """An amount for people to read: `2 GPUs`, `0.5 cpu`, `1.5 GiB memory`."""
    if resource == GPU:
        return f"{units / WHOLE_GPU:.12g} GPU{'' if units == WHOLE_GPU else 's'}"
    if scale(resource) > 1:
        return f"{to_number(resource, units):.12g} {resource}"
    power = min(max(abs(units).bit_length() - 1, 0) // 10, 5)
    unit = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")[power]
    return f"{round(units / 1024**power, 2):g} {unit} {resource}"


class Resources(Mapping[str, int]):
    """An immutable map from resource to internal units. Make one with `Resources.of`."""

    __slots__ = ("_hash", "gpu", "numbers", "units")

    exclusive = False

    def __init__(self, units: Mapping[str, int]) -> None:
        self.units = dict(sorted(units.items()))
        self.numbers = to_numbers(units)
        self.gpu = units.get(GPU, 0)
        self._hash = hash(tuple(self.units.items()))

    @classmethod
    def of(cls, quantities: Mapping[str, Any]) -> "Resources":
        """Read outer quantities, such as `{"cpu": "500m", "memory": "2Gi"}`."""
        if type(quantities) is Resources:
            return quantities
        if len(quantities) > limits.RESOURCE_NAMES:
            raise Invalid(f"{len(quantities)} resource names; the limit is {limits.RESOURCE_NAMES}")
        try:
            return _shared(*quantities, *quantities.values())
        except TypeError:
            raise Invalid("each resource must be a number or a quantity such as 1.5Gi") from None

    def __getitem__(self, resource: str) -> int:
        return self.units[resource]

    def __iter__(self) -> Iterator[str]:
        return iter(self.units)

    def __len__(self) -> int:
        return len(self.units)

    def items(self) -> ItemsView[str, int]:
        return self.units.items()

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is type(self) and self.units == other.units)

    def __reduce__(self) -> tuple[type[Self], tuple[dict[str, int]]]:
        return type(self), (self.units,)

    def __repr__(self) -> str:
        return f"Resources.of({self.numbers})"


class WholeNode(Resources):
    """The amounts of a task that shares its node with no other."""

    __slots__ = ()

    exclusive = True


@lru_cache(maxsize=16_384, typed=True)
def _shared(*names_then_quantities: Any) -> Resources:
    """Workloads repeat a few sizes, so each is parsed and kept in memory once."""
    half = len(names_then_quantities) // 2
    pairs = zip(names_then_quantities[:half], names_then_quantities[half:], strict=True)
    return Resources({name: to_units(name, quantity) for name, quantity in pairs})


NOTHING = Resources({})
