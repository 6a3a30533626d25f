"""When two spellings are one column, or one level."""

import re
import unicodedata
from collections.abc import Container
from fnmatch import fnmatchcase
from functools import lru_cache

FREESURFER_CORNER = re.compile(r"measure:.+|[lr]h_(aparc|ba)_.*(area|volume|thickness|curv)")
"""The first cell of FreeSurfer's tables, in snake case. It stands above the IDs."""

_SEXES = {"m": "male", "f": "female", "male": "m", "female": "f"}
_INVISIBLE = dict.fromkeys(map(ord, "\0\u00ad\u200b\u200e\u200f\u2060\ufeff"))
_FULL_STOP = re.compile(r"(?<=\w)\.$")
_DECIMAL = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")

# A minus sign (x_-4), a decimal point (1.5T) and a pattern's range ([0-9]) separate nothing.
_SEPARATORS = re.compile(r"(?:[ _]|-(?!\d)|(?<=[^\W_])-|\.(?!\d)|(?<!\d)\.)+(?![^\[]*\])")

_RESPELLINGS = [
    (re.compile(old), new)
    for old, new in {
        # ENIGMA's cortical tables
        r"_thickavg$": "_thickness",
        r"_surfavg$": "_area",
        r"^([lr])_(?=.+_(thickness|area)$)": r"\1h_",
        r"^([lr])thickness$": r"\1h_meanthickness_thickness",
        r"^([lr])surfarea$": r"\1h_whitesurfarea_area",
        # FreeSurfer's versions
        r"thalamus_proper": "thalamus",
        r"corticalwhitemattervol$": "cerebralwhitemattervol",
        r"^(icv|(estimatedtotal)?intracranialvol)$": "etiv",
        # R puts an X before a leading digit
        r"^x(?=\d(rd|th)_ventricle$)": "",
    }.items()
]

_ENIGMA_VOLUMES = {
    side[0] + short: f"{side}_{structure}"
    for side in ("left", "right")
    for short, structure in {
        "latvent": "lateral_ventricle",
        "thal": "thalamus",
        "caud": "caudate",
        "put": "putamen",
        "pal": "pallidum",
        "hippo": "hippocampus",
        "amyg": "amygdala",
        "accumb": "accumbens_area",
    }.items()
}


def tidy(text: str) -> str:
    """Text as it looks: no invisible characters or spare spaces, and accents in one form."""
    return " ".join(unicodedata.normalize("NFC", text.translate(_INVISIBLE)).split())


def fold(text: str) -> str:
    """Text without differences of case, spacing, character width or a closing full stop."""
    return _FULL_STOP.sub("", tidy(unicodedata.normalize("NFKC", text).casefold()))


def canonical_level(level: str) -> str:
    """One spelling for ` M` and `m`, and one for `1`, `01` and `1.0`."""
    level = fold(level)
    if _DECIMAL.fullmatch(level):
        return repr(float(level.replace(",", ".")) + 0.0).removesuffix(".0")
    return level


def respelled(level: str, wanted: Container[str]) -> str:
    """A canonical level as `wanted` spells it: `m` for `male`, or `male` for `m`."""
    other = _SEXES.get(level, level)
    return other if level not in wanted and other in wanted else level


@lru_cache(maxsize=1 << 17)
def snake_case(name: str) -> str:
    """A name in lower case, with one underscore between its words."""
    return _SEPARATORS.sub("_", fold(name).replace("&", "_and_")).strip("_")


@lru_cache(maxsize=1 << 17)
def canonical_column(name: str) -> str:
    """The name that every site gives a column: FreeSurfer 7's, in snake case."""
    name = snake_case(name)
    for old, new in _RESPELLINGS:
        name = old.sub(new, name)
    return _ENIGMA_VOLUMES.get(name, name)


def is_pattern(name: str) -> bool:
    """Whether a name has shell-style wildcards."""
    return any(character in name for character in "*?[")


def matches(column: str, wanted: str) -> bool:
    """Whether a name or shell-style pattern means this column, as spelled or canonically."""
    name, pattern = canonical_column(column), canonical_column(wanted)
    return name == pattern or fnmatchcase(name, pattern) or fnmatchcase(fold(column), fold(wanted))
