"""site.toml: where a site's tables are and how it spells things. It never leaves the site."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from multibrain_core.errors import InputError, listed
from multibrain_core.images.formats.image import Orientation, ReadOptions
from multibrain_core.images.read import file_and_map
from multibrain_core.privacy.policy import Epsilon, Policy
from multibrain_core.study.column_names import canonical_level, snake_case, tidy
from multibrain_core.study.schema import Name, Names, one_or_more
from multibrain_core.values import Value

SITE_FILE = "site.toml"
ROWS = "rows"
UNNAMED = "Unnamed: 0"
"""What a first column without a name is called, as in pandas."""
FEWEST_SUBJECTS = Policy().min_subjects


def _codes(given: Any) -> list[Any]:
    codes = given if isinstance(given, list) else [given]
    return [canonical_level(str(c)) if isinstance(c, str | int | float) else c for c in codes]


Codes = Annotated[tuple[str, ...], BeforeValidator(_codes)]
"""One code or a list of them, in canonical spelling."""


def _texts(given: Any) -> Any:
    if isinstance(given, list):
        return [_texts(item) for item in given]
    return tidy(str(given)) if isinstance(given, str | int | float) else given


Text = Annotated[str, BeforeValidator(_texts)]
Ids = Annotated[tuple[str, ...] | str, BeforeValidator(_texts)]
"""A list of subject IDs, or the name of a file of them until that is read."""

Share = Annotated[float, Field(ge=0, le=1, strict=True)]


def _codec(name: str) -> str:
    try:
        b"a".decode(name, "ignore")
    except LookupError:
        raise ValueError(f'is {name!r}; name an encoding such as "cp1250" or "shift_jis"') from None
    return name


def id_expression(pattern: str) -> re.Pattern[str]:
    """The regular expression for an entry of `ids`."""
    meanings = {"{subject}": "(?P<subject>.+)", "{session}": "(?P<session>.+)", "*": ".*"}
    if "{subject}{session}" in pattern:  # They part after a digit, before the last letters.
        meanings |= {"{subject}": r"(?P<subject>.*\d)", "{session}": r"(?P<session>[^\W\d_]+\d*)"}
    pieces = re.split(r"(\{subject\}|\{session\}|\*)", re.sub(r"\*+", "*", pattern))
    return re.compile("".join(meanings.get(piece, re.escape(piece)) for piece in pieces))


def _id_patterns(patterns: tuple[str, ...]) -> tuple[str, ...]:
    for pattern in patterns:
        if sorted(re.findall(r"\{.*?\}", pattern)) not in (
            ["{subject}"],
            ["{session}", "{subject}"],
        ):
            raise ValueError(
                f"has {pattern!r}; give {{subject}} once, and {{session}} at most once"
            )
    return patterns


def _name_pattern(pattern: str) -> str:
    if "{column}" not in pattern:
        raise ValueError(f'is {pattern!r}; say where the old name goes, as in "{{column}}_FA"')
    return pattern


class SitePolicy(Value):
    """The `[policy]` table of site.toml, in which a site sets its own limits."""

    min_subjects: int = Field(default=FEWEST_SUBJECTS, ge=FEWEST_SUBJECTS, strict=True)
    epsilon: Epsilon = Policy().epsilon
    budget: float = Field(default=Policy().budget, ge=0)
    demographic: Names = Policy().demographic
    clinical: Names = Policy().clinical


class SiteFile(Value):
    """The keys of site.toml."""

    tables: Names = ()
    """Files, folders or patterns. None means the site's folder."""
    images: Annotated[Names, Field(max_length=2)] = ()
    """A pattern, a BIDS folder or one 4-D file. Two are the left and the right hemisphere's."""
    image_order: Ids = ()
    """Whose each volume of a 4-D file is, or "rows" for the order of the table's rows."""
    orientation: Annotated[tuple[Orientation, ...], BeforeValidator(one_or_more)] = ()
    mesh: Literal["", "fsaverage", "fs_LR"] = ""
    """Both settle what an image's header leaves open."""
    encoding: Annotated[str, AfterValidator(_codec)] = ""
    """Of the text files that are not in UTF-8."""
    ids: Annotated[Names, AfterValidator(_id_patterns)] = ()
    """Patterns that find the person and any session in an ID."""
    column_names: dict[Name, Annotated[Name, AfterValidator(_name_pattern)]] = Field(
        default_factory=dict
    )
    """For the tables whose file matches a pattern, what is put around each column's name."""
    units: dict[Name, Literal["years", "months", "weeks", "days"]] = Field(default_factory=dict)
    """For a column of ages, its unit here."""
    missing: dict[Name, Codes] = Field(default_factory=dict)
    """The codes for a missing value, by column name or pattern. A plain list is for all."""
    decimal: Literal[".", ","] | None = None
    columns: dict[Name, Names] = Field(default_factory=dict)
    """The study's name, or `subject`, `session` or `scanner`, and this site's name for it."""
    values: dict[Name, dict[Name, Codes]] = Field(default_factory=dict)
    """For a column, the study's level and this site's code for it."""
    exclude: Ids = ()
    reference: Ids = ()
    """Known members of the reference class."""
    expected_rates: dict[Name, Share] = Field(default_factory=dict)
    processing: dict[Name, Text] = Field(default_factory=dict)
    same_units: Names = ()
    policy: SitePolicy = SitePolicy()

    @property
    def id_files(self) -> dict[str, str]:
        """The keys that name a file of IDs."""
        lists = {"exclude": self.exclude, "reference": self.reference}
        lists["image_order"] = () if self.image_order == ROWS else self.image_order
        return {key: name for key, name in lists.items() if isinstance(name, str)}

    @property
    def read_options(self) -> ReadOptions:
        """What these settings state about the site's images."""
        wanted = max((file_and_map(given)[1] for given in self.images), default="")
        return ReadOptions(wanted, self.orientation, self.mesh)

    def rates(self, classes: tuple[str, ...]) -> tuple[float, ...]:
        """The expected share of each of a study's classes. A regression has none."""
        shares = {canonical_level(name): share for name, share in self.expected_rates.items()}
        if not shares or not classes:
            return ()
        if shares.keys() != set(map(canonical_level, classes)):
            raise InputError(
                f"{SITE_FILE}: [expected_rates] has {listed(self.expected_rates)}, but the study's "
                f"classes are {listed(classes)}; give a share for each of those."
            )
        return tuple(shares[canonical_level(name)] / sum(shares.values()) for name in classes)

    @field_validator("expected_rates")
    @classmethod
    def _adding_up(cls, rates: dict[str, float]) -> dict[str, float]:
        if rates and abs(sum(rates.values()) - 1) > 0.015:
            raise ValueError(f"adds up to {sum(rates.values()):g}; give shares that add up to 1")
        return rates

    @field_validator("processing")
    @classmethod
    def _comparable(cls, steps: dict[str, str]) -> dict[str, str]:
        _check_astray(steps)
        return {snake_case(step): value for step, value in steps.items()}

    @field_validator("missing", mode="before")
    @classmethod
    def _for_all_columns(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"*": given}

    @field_validator("columns", mode="before")
    @classmethod
    def _with_unnamed(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {name: UNNAMED if own == "" else own for name, own in given.items()}

    @field_validator("columns")
    @classmethod
    def _one_name_each(cls, columns: dict[str, Names]) -> dict[str, Names]:
        _check_astray(columns)
        if shared := _shared([{snake_case(name) for name in names} for names in columns.values()]):
            raise ValueError(f"gives {listed(shared)} two names; keep one")
        return columns

    @field_validator("values")
    @classmethod
    def _one_level_each(cls, values: dict[str, dict[str, Codes]]) -> dict[str, dict[str, Codes]]:
        for column, levels in values.items():
            _check_astray(levels.keys())
            if shared := _shared([set(codes) for codes in levels.values()]):
                raise ValueError(f"gives {listed(shared)} two levels of {column!r}; keep one")
        return values


def _check_astray(keys: Iterable[str]) -> None:
    """TOML puts a line that is added at the foot of a file into the last section."""
    above: tuple[str, ...] = (
        "tables",
        "images",
        "image_order",
        "missing",
        "decimal",
        "exclude",
        "reference",
    )
    above += ("ids", "encoding", "orientation")
    if astray := [key for key in keys if key in above]:
        raise ValueError(f"holds {listed(astray)}; move that line above the first [section]")


def _shared(groups: list[set[str]]) -> list[str]:
    counts = Counter(member for group in groups for member in group)
    return sorted(member for member, count in counts.items() if count > 1)
