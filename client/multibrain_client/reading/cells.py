"""What a column's cells say: numbers, levels, or that a value is missing."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from multibrain_client.reading.choice import Choice
from multibrain_client.reading.parts import Column
from multibrain_client.reading.table import Cells, as_texts
from multibrain_core.errors import InputError, listed
from multibrain_core.names import canonical_column, canonical_level, matches
from multibrain_core.values import Array

ALWAYS_MISSING = frozenset({"", ".", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null"})

NEGATIVE_CODES = (-99, -777, -888, -999, -7777, -8888, -9999, -99999, -999999)
POSITIVE_CODES = (999, 9999, 99999, 999999)
_CODES = np.array([*NEGATIVE_CODES, *POSITIVE_CODES], dtype=float)
LARGEST = 1e30
"""Beyond this lie infinity and the fill values of statistics programs, but no measurement."""

_NUMBER = re.compile(r"-?(\d+\.?\d*(e[+-]\d+)?|inf|infinity)")


def interpret(column: Column, subjects: Cells, choice: Choice) -> Cells:
    """Floats, or text for a categorical covariate; NaN where missing. A class is its index."""
    try:
        return _interpret(column, subjects, choice)
    except InputError as error:
        raise InputError(f"{column.place}: {error}") from error


def _interpret(column: Column, subjects: Cells, choice: Choice) -> Cells:
    name, levels = _declared(column.key, choice)
    recoding, missing = _recoding(column, choice), _missing(column, choice)
    if not levels and not recoding and (numbers := _plain_numbers(column.cells)) is not None:
        if codes := [float(code) for code in missing if _NUMBER.fullmatch(code)]:
            numbers = np.where(np.isin(numbers, codes), np.nan, numbers)
        return _without_codes(numbers)

    allowed = {canonical_level(level): level for level in levels}
    if len(allowed) < len(levels):
        raise InputError(f"two of the study's levels {listed(levels)} are the same; keep one.")
    described = {c: m for c, m in column.meanings.items() if m in allowed and c not in allowed}
    absent = (ALWAYS_MISSING - allowed.keys()) | missing
    rows, distinct = pd.factorize(as_texts(column.cells))
    words = [
        recoding.get(word, "" if word in absent else described.get(word, word))
        for word in (canonical_level(cell.replace("−", "-")) for cell in distinct)
    ]
    if levels:
        _check_levels(words, allowed, name)
        if column.key == choice.target:
            indices = {word: float(index) for index, word in enumerate(allowed)}
            return np.array([indices.get(word, np.nan) for word in words])[rows]
        return np.array([allowed.get(word, np.nan) for word in words], dtype=object)[rows]

    numbers = np.array([float(w) if _NUMBER.fullmatch(w) else np.nan for w in words])[rows]
    is_word = np.array([bool(word) for word in words], dtype=bool)[rows] & np.isnan(numbers)
    if not is_word.any():
        return _without_codes(numbers)
    if recoding and not any(map(_NUMBER.fullmatch, recoding.values())):
        unmapped = filter(_NUMBER.fullmatch, words)
        _check_levels(unmapped, {level: level for level in recoding.values()}, name)
    if column.key in choice.covariates.values() and is_word.sum() > np.sum(~np.isnan(numbers)):
        _without_codes(numbers)
        return np.array([word or np.nan for word in words], dtype=object)[rows]
    stray = np.argmax(is_word)
    raise InputError(
        f"{distinct[rows[stray]]!r:.60} (subject {subjects[stray]!r}) is not a number; "
        f"{_remedy(column.key, choice, all_words=bool(np.isnan(numbers).all()))}."
    )


def _declared(key: str, choice: Choice) -> tuple[str, Sequence[str]]:
    """The study's name for a column, and the levels that it gives it."""
    if key == choice.target:
        return choice.study.target, choice.study.classes
    name = next((name for name, other in choice.covariates.items() if other == key), key)
    return name, choice.study.levels.get(name, ())


def _recoding(column: Column, choice: Choice) -> dict[str, str]:
    return {
        code: canonical_level(level)
        for name, levels in choice.settings.values.items()
        if canonical_column(name) in (column.key, canonical_column(column.spelling))
        for level, codes in levels.items()
        for code in codes
    }


def _missing(column: Column, choice: Choice) -> set[str]:
    return {
        code
        for pattern, codes in choice.settings.missing.items()
        if matches(column.key, pattern) or matches(column.spelling, pattern)
        for code in codes
    }


def _plain_numbers(cells: Cells) -> Array | None:
    """The quick way, for a column of nothing but numbers and gaps."""
    if cells.dtype != object:
        return cells
    with suppress(ValueError):
        if "_" not in "".join(cells):  # Python would read 1_2 as 12.
            gaps = (cells == "") | (cells == "NA") | (cells == "n/a")
            return np.where(gaps, "nan", cells).astype(float)
    return None


def _without_codes(numbers: Array) -> Array:
    """Refuse infinities, and the usual missing codes where they lie far from all other values."""
    if not np.any(np.abs(numbers) >= np.abs(_CODES).min()):
        return numbers
    is_code = np.any(numbers[:, None] == _CODES, axis=1)
    others = numbers[~is_code & np.isfinite(numbers)]
    low, high = others.min(initial=0), others.max(initial=0) if len(others) else np.inf
    far = (numbers < 2 * low) | (numbers > 5 * high)
    for value in numbers[(is_code & far) | (np.abs(numbers) > LARGEST)][:1]:
        raise InputError(
            f"{value:.15g} looks like a code and not a measurement; correct it, or declare it "
            f"with missing = [{canonical_level(str(value))}] in site.toml."
        )
    return numbers


def _check_levels(words: Iterable[str], allowed: dict[str, str], name: str) -> None:
    found = set(words) - {""}
    if strays := sorted(found - allowed.keys()):
        known = [level for word, level in allowed.items() if word in found]
        section = name if re.fullmatch(r"[\w-]+", name, re.ASCII) else f'"{name}"'
        raise InputError(
            f"found {listed([*strays, *known], 10)} where the levels allowed are "
            f"{listed(allowed.values(), 10)}; map this site's codes under [values.{section}] in "
            "site.toml (level = code), or list those that mean no value under 'missing'."
        )


def _remedy(key: str, choice: Choice, *, all_words: bool) -> str:
    if all_words and key == choice.target:
        return "write numbers only, or list the levels under 'classes' in the study"
    if all_words:
        return "write numbers only, or narrow the study's 'features' to leave this column out"
    remedy = "correct it, or list it under 'missing' in site.toml"
    if key in choice.covariates.values():
        return f"{remedy}, or give a category's levels under [levels] in the study"
    return remedy
