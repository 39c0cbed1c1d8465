"""Checks the names and types of what a user sets, before anything is built from it."""

import difflib
import json
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

import numpy as np

_WORDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    NoneType: "None",
}


def as_json(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns values as a saved run will give them back, so that a resumed one compares equal."""
    return json.loads(json.dumps(values, default=lambda value: np.asarray(value).tolist()))


def check_names(given: Iterable[str], allowed: Collection[str]) -> None:
    for name in given:
        if name not in allowed:
            close = difflib.get_close_matches(name, allowed, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"They are: {', '.join(allowed)}."
            raise ValueError(f"Unknown setting {name!r}. {hint}")


def _fits(value: Any, annotation: Any) -> bool:
    if isinstance(annotation, UnionType):
        return any(_fits(value, option) for option in get_args(annotation))
    if get_origin(annotation) is Sequence:
        return isinstance(value, list) and all(_fits(x, *get_args(annotation)) for x in value)
    if annotation is bool:
        return value in (False, True)
    if annotation is float:
        return type(value) in (int, float) and not math.isnan(value)
    return type(value) is annotation or annotation not in _WORDS


def _describe(annotation: Any) -> str:
    if isinstance(annotation, UnionType):
        return " or ".join(map(_describe, get_args(annotation)))
    if get_origin(annotation) is Sequence:
        return f"a list, with {_describe(*get_args(annotation))} in each place"
    return _WORDS.get(annotation, str(annotation))


def check_type(name: str, value: Any, annotation: Any) -> None:
    """Refuses a JSON value that is not of a plain type. Any other annotation accepts anything."""
    if not _fits(value, annotation):
        raise ValueError(f"{name} must be {_describe(annotation)}, not {value!r}.")
