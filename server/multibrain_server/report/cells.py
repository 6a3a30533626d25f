"""How numbers and names are written for a reader."""

from collections.abc import Iterable

from multibrain_core.study.schema import Range

Cell = str | float | None
"""None where a value does not apply or is undefined."""

WITHHELD = "withheld"
"""In place of a value that would rest on too few people."""

MOST_DECIMALS = 6


def decimals(size: float, digits: int = 3) -> int:
    """The decimal places that show this many digits of a number of this size."""
    _, exponent = f"{size:.{digits - 1}e}".split("e")
    return max(digits - 1 - int(exponent), 0)


def fixed(value: float, places: int = 0) -> str:
    """A number with separated thousands and so many decimals."""
    return _minus(f"{value:z,.{places}f}" if places <= MOST_DECIMALS else f"{value:z.2e}")


def rounded(value: float) -> str:
    """A whole number as it is, and any other to three digits."""
    return fixed(value, 0 if value == round(value) else decimals(value))


def percent(value: float) -> str:
    """A share as a whole percentage."""
    return f"{value:.0%}"


def probability(value: float) -> str:
    """A p-value to three decimals."""
    return "< 0.001" if value < 0.001 else f"{value:.3f}"


def span(interval: tuple[float, float], places: int) -> str:
    """An interval, as in 1.2 to 3.4."""
    return " to ".join(fixed(end, places) for end in interval)


def counted(count: int, noun: str, plural: str = "") -> str:
    """A count with its noun, as in 1 site or 2 sites."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def prose(names: Iterable[str]) -> str:
    """Names as a list in a sentence: a, b and c."""
    *first, last = list(names) or [""]
    return f"{', '.join(first)} and {last}" if first else last


def sentence(phrase: str) -> str:
    """A phrase with a capital and a full stop."""
    return f"{phrase[:1].upper()}{phrase[1:]}."


def condition(rule: tuple[str, ...] | Range) -> str:
    """A rule of inclusion, to follow "age was"."""
    if not isinstance(rule, Range):
        return " or ".join(rule)
    ends = {"at least": rule.min, "at most": rule.max}
    limits = [f"{word} {_minus(f'{end:.12g}')}" for word, end in ends.items() if end is not None]
    return prose(limits) or "known"


def _minus(text: str) -> str:
    return text.replace("-", "−")
