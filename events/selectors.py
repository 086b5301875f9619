"""Which values of a node's label a task's selector allows, and which tolerations a taint takes.

Labels compare exactly, but for `gpu.model`: NVML, Kubernetes and Slurm each spell a model their own
way. A selector may leave out a model's memory and socket, so `a100` allows `A100-SXM4-80GB`. Any
other word makes another model, as in `H100-NVL`, `RTX-3090-Ti` or a MIG slice.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

GPU_MODEL_LABEL = "gpu.model"

_BRANDS = {"nvidia", "tesla", "geforce", "quadro"}
_DETAIL = re.compile(r"\d+gb|hbm\d?e?|sxm\d?|pcie")
_WORD = re.compile(r"[^\W_]+|\+")
_LETTERS_OR_DIGITS = re.compile(r"\d+|\D+")


class _Model(NamedTuple):
    name: tuple[str, ...]
    details: frozenset[str]


def allows(label: str, allowed: str | Collection[str], value: str | None) -> bool:
    """Whether a node passes one term of a selector. `value` is None if it lacks the label."""
    allowed = (allowed,) if isinstance(allowed, str) else allowed
    return value is not None and (value in allowed or [*matching(label, allowed, [value])] != [])


def matching(label: str, allowed: Collection[str], values: Collection[str]) -> Iterator[str]:
    """Those of a label's `values` that are allowed."""
    if label != GPU_MODEL_LABEL:
        return (value for value in allowed if value in values)
    wanted = defaultdict(set)
    for model in map(_model, allowed):
        wanted[model.name].add(model.details)

    def is_wanted(text: str) -> bool:
        model = _model(text)
        return any(details <= model.details for details in wanted.get(model.name, ()))

    # A node with several models joins them with +, and a task may get any of its devices.
    return (value for value in values if is_wanted(value) or all(map(is_wanted, value.split("+"))))


@lru_cache(maxsize=4_096)
def tolerating(taint: str) -> frozenset[str]:
    """A toleration may end in an effect, as in Kubernetes. A taint without one is `NoSchedule`."""
    named = taint.removesuffix(":NoExecute")
    effect = "NoSchedule" if named == taint else "NoExecute"
    key, _, value = named.partition("=")
    names = "*", key, f"{key}={value}"
    return frozenset((*names, *(f"{name}:{effect}" for name in names)))


@lru_cache(maxsize=4_096)
def _model(text: str) -> _Model:
    words = _WORD.findall(text.casefold())
    details = set(filter(_DETAIL.fullmatch, words))
    rest = (word for word in words if word not in details and word not in _BRANDS)
    name = tuple(part for word in rest for part in _LETTERS_OR_DIGITS.findall(word))
    if name[:2] == ("rtx", "a"):  # The RTX A6000 is known as the A6000.
        name = name[1:]
    if not name:
        return _Model((text.casefold(),), frozenset())
    return _Model(name, frozenset(details | {d[:3] for d in details if d.startswith("sxm")}))
