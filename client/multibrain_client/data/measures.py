"""What a column's name says that it measures: an age and its unit, a thickness, a parcellation."""

import re
from collections.abc import Collection

import numpy as np

from multibrain_core.study.column_names import snake_case
from multibrain_core.values import Array, Mask

YEARS_IN = {"years": 1.0, "months": 1 / 12, "weeks": 7 / 365.25, "days": 1 / 365.25}
OLDEST_PERSON = 125
MOST_CODES = 3
"""Impossible values are codes if they are this few and whole. A centred column has many."""

DESIKAN, DKT = "Desikan", "DKT"
FEWEST_DKT_REGIONS = 31

_AGE = re.compile(r"(interview_)?age(_.*)?|age(years?|months?|mos?|weeks?|days?)")
_NO_AGE = re.compile(r".*_(gap|delta|diff|z|cent(er|r)ed|demeaned|group)(_.*)?")
_UNITS = {
    "years": re.compile(r"(^|_|\(|age)(years?|yrs?)(_|\)|$)|^[ay]$"),
    "months": re.compile(r"(^|_|\(|age)(months?|mos?)(_|\)|$)|^interview_age$"),  # The NDA's.
    "weeks": re.compile(r"(^|_|\(|age)(weeks?|wks?)(_|\)|$)"),
    "days": re.compile(r"(^|_|\(|age)days?(_|\)|$)"),
}
_THICKNESS = re.compile(r"(^|_)thick(ness)?(_|$)(?!.*(std|sd|diff|change))")
_CORTICAL = re.compile(r"[lr]h_(.+)_(thickness|area|volume)")
_ONLY_DESIKAN = frozenset({"bankssts", "frontalpole", "temporalpole"})
_DESIKAN_FILE = re.compile(r"[lr]h\.aparc\.stats|dk40")


def is_age(name: str) -> bool:
    """Whether a column's name says that it is an age."""
    return bool(_AGE.fullmatch(name := snake_case(name))) and not _NO_AGE.fullmatch(name)


def unit_in(text: str) -> str:
    """The unit of time in a column's name or in BIDS's `Units`, if there is one."""
    return next((unit for unit, sign in _UNITS.items() if sign.search(snake_case(text))), "")


def impossible(key: str, numbers: Array, *, each_alone: bool = False) -> Mask:
    """The cells that can only stand for a missing value: a negative age, or no thickness.

    With `each_alone`, as a protected column needs, no cell's reading depends on another's.
    """
    cells = numbers <= 0 if _THICKNESS.search(key) else (numbers < 0) & is_age(key)
    if not cells.any():
        return cells
    codes = cells & np.isin(numbers, range(-99, 1))
    only_codes = np.array_equal(codes, cells) and len(np.unique(numbers[codes])) <= MOST_CODES
    return codes & (each_alone or only_codes)


def parcellation(title: str, keys: Collection[str], used: Collection[str]) -> str:
    """Desikan or DKT, if a table's title or columns tell which the `used` columns are of.

    DKT has Desikan's names for regions with other borders, and lacks three of them.
    """
    if not any(map(_CORTICAL.fullmatch, used)):
        return ""
    regions = {found[1] for found in map(_CORTICAL.fullmatch, keys) if found}
    if regions & _ONLY_DESIKAN:
        return DESIKAN
    if "dkt" in title.lower():
        return DKT
    if _DESIKAN_FILE.search(title.lower()):
        return DESIKAN
    return DKT if "caudalmiddlefrontal" in regions and len(regions) >= FEWEST_DKT_REGIONS else ""
