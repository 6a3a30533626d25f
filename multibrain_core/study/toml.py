"""Read a TOML file into a typed value, with errors that name the file and the key."""

import re
import tomllib
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from multibrain_core.errors import InputError
from multibrain_core.study.column_names import snake_case
from multibrain_core.system.text import read_text
from multibrain_core.values import Value

V = TypeVar("V", bound=Value)

MOST_SETTINGS_BYTES = 10_000_000

_EXPECTED = {
    "string_type": "text in quotes",
    "string_too_short": "a name",
    "too_short": "a list with at least one entry",
    "tuple_type": 'a list such as ["a", "b"]',
    "dict_type": "a [section] with keys under it",
    "model_type": "a [section] with keys under it",
    "int_type": "a whole number without quotes",
    "int_parsing": "a whole number",
    "int_from_float": "a whole number",
    "float_type": "a number without quotes",
    "float_parsing": "a number",
    "bool_parsing": "true or false",
    "less_than_equal": "{le} or less",
    "greater_than_equal": "{ge} or more",
}

_TYPING_SLIPS = {
    r"^\s*```": "delete the code fence",
    r"[“”„‘’«»]": 'replace the curly quotes with straight ones (")',  # noqa: RUF001
    r"[^\S \t]": "retype its spaces, since one is a non-breaking or wide space",
    r"\\": "write paths with / in place of \\",
    r"^\s*(//|;)": "start comments with #",
    r"^[^=]*:": "write key = value, with = in place of the colon",
    r"^\s*[^\s\"'=]+ +[^\s=]+[^=]*=": "put a key that has spaces in quotes",
    r"": 'write each key once, with text in quotes and lists in brackets: key = ["a", "b"]',
}


_MEMBERS = ("str", "constrained-str", "Range", "Template")


def read_settings(path: Path, kind: type[V], encoding: str = "") -> V:
    """The value of type `kind` that a TOML file describes."""
    try:
        return check_settings(_parse(read_text(path, MOST_SETTINGS_BYTES, encoding)), kind)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); check the path.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def check_settings(given: dict[str, Any], kind: type[V]) -> V:
    """Make a value from keys as a person typed them."""
    try:
        return kind.model_validate(_with_known_keys(given, kind))
    except ValidationError as error:
        raise InputError(_sentence(max(error.errors(), key=_depth))) from error


def suggestion(name: str, known: Iterable[str]) -> str:
    """A remark on the nearest known name, if one is near, to put after `name` in a message."""
    spellings = {snake_case(other): other for other in known}
    nearest = get_close_matches(snake_case(name), spellings, n=1, cutoff=0.7)
    return f" (did you mean {spellings[nearest[0]]!r}?)" if nearest else ""


def _parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError as error:
        raise InputError("its brackets are nested too deeply; flatten them.") from error
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().split("\n")[-1]
        remedy = next(fix for slip, fix in _TYPING_SLIPS.items() if re.search(slip, line))
        raise InputError(f"{line[:80]!r} is not valid TOML: {error}; {remedy}.") from error


def _with_known_keys(given: dict[str, Any], kind: type[Value], section: str = "") -> dict[str, Any]:
    """Respell keys as the fields of `kind`, whatever their case and spacing."""
    known: dict[str, Any] = {}
    where = f" under [{section}]" if section else ""
    for key, value in given.items():
        name = snake_case(key)
        if name not in kind.model_fields:
            remedy = f"use one of {', '.join(kind.model_fields)}"
            if section:
                remedy += ", or move it above the first [section]"
            hint = suggestion(key, kind.model_fields)
            raise InputError(f"the key {key!r}{where} is unknown{hint}; {remedy}.")
        if name in known:
            raise InputError(f"the key {name!r}{where} is given twice; keep one.")
        inner = kind.model_fields[name].annotation
        if isinstance(value, dict) and isinstance(inner, type) and issubclass(inner, Value):
            value = _with_known_keys(value, inner, name)
        known[name] = value
    return known


def _keys(error: ErrorDetails) -> list[str]:
    """Where the error is, without list positions and pydantic's names for a union's members."""
    parts = [part for part in error["loc"] if isinstance(part, str)]
    return [part for part in parts if "[" not in part and part not in _MEMBERS]


def _depth(error: ErrorDetails) -> tuple[bool, int]:
    """Of a union's members, the one that got furthest says most."""
    return error["type"] in ("value_error", "extra_forbidden"), len(error["loc"])


def _sentence(error: ErrorDetails) -> str:
    key = repr(".".join(_keys(error)))
    context = error.get("ctx", {})
    if error["type"] == "missing":
        return f"the key {key} is missing; add it above the first [section]."
    if error["type"] == "extra_forbidden":
        return f"the key {key} is unknown; correct or remove it."
    if error["type"] == "value_error":
        return f"{key} {context['error']}." if error["loc"] else f"{context['error']}."
    if error["type"] not in _EXPECTED:
        return f"{key} is {error['input']!r:.80}: {error['msg']}."
    expected = _EXPECTED[error["type"]].format_map(context)
    return f"{key} has {error['input']!r:.80}; make it {expected}."
