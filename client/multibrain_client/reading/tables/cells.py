"""What a column's cells say: numbers, levels, or that a value is missing."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from multibrain_client.data.measures import OLDEST_PERSON, YEARS_IN, impossible, is_age, unit_in
from multibrain_client.reading.formats.decimals import plain_numbers
from multibrain_client.reading.formats.table import Cells, as_texts
from multibrain_client.reading.tables.choice import SCANNER_KEY, Choice
from multibrain_client.reading.tables.parts import Column, Measures, TablePart
from multibrain_core.errors import InputError, listed
from multibrain_core.study.column_names import canonical_level, matches, respelled
from multibrain_core.study.schema import OTHER
from multibrain_core.values import Array, Mask

ALWAYS_MISSING = frozenset({"", ".", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "#null!"})

NEGATIVE_CODES = (-99, -777, -888, -999, -7777, -8888, -9999, -99999, -999999)
POSITIVE_CODES = (999, 9999, 99999, 999999)
LARGEST = 1e30
"""Beyond this lie infinity and the fill values of statistics programs, but no measurement."""

_CODES = np.array([*NEGATIVE_CODES, *POSITIVE_CODES], dtype=float)
_SMALLEST_CODE = np.abs(_CODES).min()
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*(e[+-]\d+)?|inf|infinity)")


_CAPPED_AGE = re.compile(r"(?:>=?|≥)? ?(89|90)(?: ?\+| (?:or|and) (?:older|over|above))?")
_RUN_TOGETHER = re.compile(r"(\d+\.\d{6})\d+\.\d{6}")

Remarks = dict[str, set[str]]
"""What was done to some cells, and whose they are."""


def interpret(choice: Choice, remarks: Remarks, column: Column, subjects: Cells) -> Cells:
    """A column's values: floats, or text for a category, with NaN where missing.

    A target's level becomes its index.
    """
    if column.key == SCANNER_KEY:
        return as_words(choice, column, subjects)
    if levels := choice.levels.get(column.key):
        words = as_words(choice, column, subjects)
        if column.key == choice.target and choice.study.terms and levels[1:] == (OTHER,):
            words[~pd.isna(words) & (words != canonical_level(levels[0]))] = OTHER
        indices = _indices(words, levels, choice.names[column.key])
        values = np.arange(len(levels)) if column.key == choice.target else np.array(levels, object)
        return np.append(values, np.nan)[indices]
    if column.key in choice.covariates.values():
        return _as_covariate(choice, remarks, column, subjects)
    return as_numbers(choice, remarks, column, subjects)


def with_measures(parts: list[TablePart], choice: Choice) -> Iterator[TablePart]:
    """The parts with a matrix of the features that mean just what they say, whoever is chosen."""
    copies = Counter(column.key for part in parts for column in part.columns)
    for part in parts:
        plain = {
            column.key: numbers
            for column in part.columns
            if column.key in part.features
            and copies[column.key] == 1
            and (numbers := _as_measure(choice, column)) is not None
        }
        names = (c.holding(np.empty(0)) for c in part.columns if c.key in plain)
        measures = Measures(tuple(names), np.array(list(plain.values()))) if plain else None
        yield replace(
            part.holding(c for c in part.columns if c.key not in plain), measures=measures
        )


def _as_measure(choice: Choice, column: Column) -> Array | None:
    """A column's numbers, if `interpret` would neither change nor refuse any of them."""
    key = column.key
    if not choice.only_measures(key, column.spelling) or is_age(key) or _unit(choice, column):
        return None
    if (numbers := _without_codes(choice, column)) is None:
        return None
    doubtful = _may_be_codes(numbers).any() or impossible(key, numbers, each_alone=True).any()
    return None if doubtful else numbers


def as_words(choice: Choice, column: Column, subjects: Cells) -> Cells:
    """Each cell in canonical spelling, with the site's codes translated."""
    known = choice.known_levels(column.key)
    spelled = {code: respelled(meaning, known) for code, meaning in column.meanings.items()}
    described = {c: m for c, m in spelled.items() if m in known and c not in known}
    absent = (ALWAYS_MISSING - known) | choice.missing(column.key, column.spelling)
    meaning = (
        described | dict.fromkeys(absent, np.nan) | choice.recoding(column.key, column.spelling)
    )
    texts = as_texts(column.cells)
    words = {cell: canonical_level(cell.replace("−", "-")) for cell in set(texts)}
    levels = {cell: meaning.get(word, word) for cell, word in words.items()}
    wanted = known or ({"female", "male"} if {"female", "male"} & {*levels.values()} else set())
    levels |= {cell: respelled(w, wanted) for cell, w in levels.items() if isinstance(w, str)}
    return np.array([levels[cell] for cell in texts], dtype=object)


def as_numbers(choice: Choice, remarks: Remarks, column: Column, subjects: Cells) -> Array:
    """A column's cells as floats in the study's unit, with NaN for whatever means missing."""

    def remark(text: str, cells: Mask) -> None:
        if cells.any():
            remarks.setdefault(text, set()).update(subjects[cells])

    if is_age(column.key) and column.cells.dtype == object:
        capped = _capped_ages(choice, column)
        cells = np.array([capped.get(cell, cell) for cell in column.cells], dtype=object)
        remark("An age such as 89+ was read as its number", cells != column.cells)
        column = column.holding(cells)
    numbers = _as_written(choice, column, subjects)
    protected = choice.study.protected and column.key == choice.target
    # One person's protected value must not decide whether another's is refused.
    _refuse_codes(numbers, everywhere=not _vouched(choice, column) if protected else None)
    if (absent := impossible(column.key, numbers, each_alone=protected)).any():
        what = "A negative age" if is_age(column.key) else "A thickness of 0 or less"
        remark(f"{what} was taken for a missing value", absent)
        numbers = np.where(absent, np.nan, numbers)
    wanted = unit_in(column.key) or "years"
    if (own := _unit(choice, column)) and own != wanted:
        remarks[f"{column.place} is in {own}, and was converted to {wanted}"] = set()
        numbers = numbers * YEARS_IN[own] / YEARS_IN[wanted]
    if is_age(column.key) and wanted == "years" and not (protected or _vouched(choice, column)):
        _check_lifespan(numbers, subjects)
    return numbers


def _check_lifespan(ages: Array, subjects: Cells) -> None:
    """Refuse a stray age that nobody reaches. A whole column in months is for the study to see."""
    if not (ages > OLDEST_PERSON).any():
        return
    oldest = np.nanargmax(ages)
    if 0 < np.nanmedian(ages) < min(ages[oldest] / 2, OLDEST_PERSON):
        raise InputError(
            f"{ages[oldest]:g} (subject {subjects[oldest]!r}) is no age in years; correct it, list "
            "it under 'missing' in site.toml, or give the column's unit under [units] there."
        )


def _capped_ages(choice: Choice, column: Column) -> dict[str, str]:
    """The number in each cell such as 89+, unless site.toml says what that cell means."""
    key, spelling = column.key, column.spelling
    declared = {*choice.missing(key, spelling), *choice.recoding(key, spelling)}
    cells = (cell for cell in set(column.cells) if cell.strip() not in declared)
    return {cell: found[1] for cell in cells if (found := _CAPPED_AGE.fullmatch(cell.strip()))}


def _unit(choice: Choice, column: Column) -> str:
    """The unit of time that site.toml, a BIDS sidecar or the site's name for a column states."""
    for name, unit in choice.settings.units.items():
        if matches(column.key, name) or matches(column.spelling, name):
            return unit
    if not is_age(column.key) or _vouched(choice, column):
        return ""
    if column.unit.casefold() not in ALWAYS_MISSING and not unit_in(column.unit):
        raise InputError(
            f"its sidecar gives the unit {column.unit!r:.40}, which is not known; state it under "
            f'[units] in site.toml, as in {column.key} = "years" or "months".'
        )
    return unit_in(column.unit) or unit_in(column.spelling)


def _vouched(choice: Choice, column: Column) -> bool:
    names = (*choice.study.same_units, *choice.settings.same_units)
    return any(matches(column.key, name) for name in names)


def _without_codes(choice: Choice, column: Column) -> Array | None:
    """A column of nothing but numbers and blanks, with NaN for the site's missing codes."""
    missing = choice.missing(column.key, column.spelling)
    codes = [float(code) for code in missing if _NUMBER.fullmatch(code)]
    numbers = _plain_numbers(column.cells)
    if numbers is None or not codes:
        return numbers
    return np.where(np.isin(numbers, codes), np.nan, numbers)


def _as_written(choice: Choice, column: Column, subjects: Cells) -> Array:
    recoded = choice.recoding(column.key, column.spelling)
    if not recoded and (numbers := _without_codes(choice, column)) is not None:
        return numbers
    words = as_words(choice, column, subjects)
    numbers = _numbers_among(words)
    if (is_word := np.isnan(numbers) & ~pd.isna(words)).any():
        cell = as_texts(column.cells)[is_word][0]
        remedy = _remedy(choice, column.key, all_words=bool(np.isnan(numbers).all()))
        if column.key == "etiv" and (both := _RUN_TOGETHER.fullmatch(cell)):
            remedy = (
                "ENIGMA's script has run eTIV and FreeSurfer 8's sTIV together, so keep the first "
                f"of each pair, here {canonical_level(both[1])}"
            )
        raise InputError(
            f"{cell!r:.60} (subject {subjects[is_word][0]!r}) is not a number; {remedy}."
        )
    return numbers


def _as_covariate(choice: Choice, remarks: Remarks, column: Column, subjects: Cells) -> Cells:
    """A category if most of its cells are words, and otherwise numbers."""
    mapped = sorted(set(choice.recoding(column.key, column.spelling).values()))
    if not mapped and _plain_numbers(column.cells) is not None:
        return as_numbers(choice, remarks, column, subjects)
    words = as_words(choice, column, subjects)
    numbers = _numbers_among(words)
    is_number = ~np.isnan(numbers)
    if mapped and not any(map(_NUMBER.fullmatch, mapped)):
        _indices(words[is_number], mapped, choice.names[column.key])  # No code was left unmapped.
    if 2 * is_number.sum() >= np.sum(~pd.isna(words)):
        return as_numbers(choice, remarks, column, subjects)
    _refuse_codes(numbers)
    return words


def _indices(words: Iterable[str | float], levels: Sequence[str], name: str) -> list[int]:
    """Each word's place among the levels, or -1 where missing."""
    places = {canonical_level(level): place for place, level in enumerate(levels)}
    if len(places) < len(levels):
        raise InputError(f"two of the study's levels {listed(levels)} are the same; keep one.")
    found = {word for word in words if isinstance(word, str)}
    if strays := sorted(found - places.keys()):
        known = [levels[place] for word, place in places.items() if word in found]
        section = name if re.fullmatch(r"[\w-]+", name, re.ASCII) else f'"{name}"'
        raise InputError(
            f"found {listed([*strays, *known], 10)} where the levels allowed are "
            f"{listed(levels, 10)}; map this site's codes under [values.{section}] in site.toml "
            "(level = code), or leave the others out with [include] in the study."
        )
    return [places[word] if isinstance(word, str) else -1 for word in words]


def _numbers_among(words: Cells) -> Array:
    numbers = {w: float(w) for w in set(words) if isinstance(w, str) and _NUMBER.fullmatch(w)}
    return np.array([numbers.get(word, np.nan) for word in words], dtype=float)


def _plain_numbers(cells: Cells) -> Array | None:
    return plain_numbers(cells.tolist()) if cells.dtype == object else cells


def _may_be_codes(numbers: Array) -> Mask:
    if not (large := np.abs(numbers) >= _SMALLEST_CODE).any():
        return large
    return np.asarray(np.any(numbers[:, None] == _CODES, axis=1) | (np.abs(numbers) > LARGEST))


def _refuse_codes(numbers: Array, everywhere: bool | None = None) -> None:
    """Refuse infinities and the usual missing codes, by default where far from all other values."""
    if not _may_be_codes(numbers).any():
        return
    is_code = np.any(numbers[:, None] == _CODES, axis=1)
    others = numbers[~is_code & np.isfinite(numbers)]
    low, high = others.min(initial=0), others.max(initial=0) if len(others) else np.inf
    far = (numbers < 2 * low) | (numbers > 5 * high) if everywhere is None else everywhere
    if len(codes := numbers[(is_code & far) | (np.abs(numbers) > LARGEST)]):
        code = canonical_level(str(codes[0]))
        raise InputError(
            f"{code} looks like a code and not a measurement; correct it, "
            f"or declare it with missing = [{code}] in site.toml."
            + (" If it is right, name the column under 'same_units'." if everywhere else "")
        )


def _remedy(choice: Choice, key: str, *, all_words: bool) -> str:
    if all_words and key in choice.rules:
        return "write numbers only, or give levels in place of a range under [include] in the study"
    if all_words and key == choice.target:
        where = "[levels]" if choice.study.terms else "'classes'"
        return f"write numbers only, or list the levels under {where} in the study"
    if all_words:
        return "write numbers only, or narrow the study's 'features' to leave this column out"
    remedy = "correct it, or list it under 'missing' in site.toml"
    if key in choice.covariates.values():
        return f"{remedy}, or give a category's levels under [levels] in the study"
    return remedy
