"""Reading the answers of a later daemon, whose fields and values this version may not know."""

from typing import Any

from msgspec import inspect


def known_part(value: Any, kind: inspect.Type) -> Any:
    """Without unknown fields, and without the unknown values of fields that can do without."""
    options = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
    for option in options:
        if isinstance(option, inspect.StructType) and isinstance(value, dict):
            return dict(_known_fields(value, option))
        if isinstance(option, inspect.ListType | inspect.VarTupleType) and isinstance(value, list):
            items = (each for each in value if not _is_unknown(each, option.item_type))
            return [known_part(each, option.item_type) for each in items]
        if isinstance(option, inspect.DictType) and isinstance(value, dict):
            return {k: v for k, v in value.items() if not _is_unknown(k, option.key_type)}
    return value


def _known_fields(value: dict[str, Any], kind: inspect.StructType) -> Any:
    for field in kind.fields:
        if (name := field.encode_name) not in value:
            continue
        if not _is_unknown(value[name], field.type):
            yield name, known_part(value[name], field.type)
        elif field.required:
            yield name, None


def _is_unknown(value: object, kind: inspect.Type) -> bool:
    options = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
    literals = [each for each in options if isinstance(each, inspect.LiteralType)]
    return (
        isinstance(value, str) and bool(literals) and all(value not in e.values for e in literals)
    )
