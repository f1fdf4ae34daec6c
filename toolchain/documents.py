"""Reading JSON that people may have edited. Each error is a ValueError that names the field."""

import json
from typing import Any, TypeVar

MAX_JSON_BYTES = 16 << 20

_T = TypeVar("_T")


def load_json(text: bytes) -> Any:
    """In any Unicode encoding, with or without a byte order mark."""
    if len(text) > MAX_JSON_BYTES:
        raise ValueError(f"the JSON may have at most {MAX_JSON_BYTES >> 20} MiB")
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"this is not JSON: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for key, value in pairs:
        if key in record:
            raise ValueError(f'"{key}" is given twice')
        record[key] = value
    return record


def optional_field(record: Any, key: str, kind: type[_T]) -> _T | None:
    """Null is the same as absent."""
    value = record.get(key) if isinstance(record, dict) else None
    if kind is float and type(value) is int and abs(value) < 2**53:
        value = float(value)
    if value is None or type(value) is kind:
        return value
    raise ValueError(f'"{key}" must be of type {kind.__name__}, not {abridged(value)}')


def field(record: Any, key: str, kind: type[_T], default: _T | None = None) -> _T:
    value = optional_field(record, key, kind)
    if value is not None:
        return value
    if default is None:
        raise ValueError(f'"{key}" is missing from {abridged(record)}')
    return default


def require_only(record: Any, what: str, *keys: str) -> None:
    if not isinstance(record, dict):
        raise ValueError(f"{what} is a JSON object, not {abridged(record)}")
    if unknown := record.keys() - keys:
        raise ValueError(f'{what} has no "{min(unknown)}"; it has {", ".join(keys)}')


def require_version(version: int, ours: int) -> None:
    if version != ours:
        advice = "; upgrade gfxforge" if version > ours else ""
        raise ValueError(f"the file has version {version}, and this gfxforge reads {ours}{advice}")


def abridged(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
