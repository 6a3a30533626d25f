"""site.toml: where a site's tables are and how it spells things. It never leaves the site."""

from collections import Counter
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from multibrain_core.errors import listed
from multibrain_core.names import canonical_level, snake_case
from multibrain_core.policy import Policy
from multibrain_core.study import Name, Names
from multibrain_core.values import Value

SITE_FILE = "site.toml"
FEWEST_SUBJECTS = Policy().min_subjects


def _codes(given: Any) -> list[Any]:
    codes = given if isinstance(given, list) else [given]
    return [canonical_level(str(c)) if isinstance(c, str | int | float) else c for c in codes]


Codes = Annotated[tuple[str, ...], BeforeValidator(_codes)]
"""One code or a list of them, in canonical spelling."""


class SitePolicy(Value):
    min_subjects: int = Field(default=FEWEST_SUBJECTS, ge=FEWEST_SUBJECTS, strict=True)


class SiteFile(Value):
    tables: Names = ()
    """Files, folders or patterns. None means the site's folder."""
    images: Any = None
    missing: dict[Name, Codes] = Field(default_factory=dict)
    """The codes for a missing value, by column name or pattern. A plain list is for all."""
    decimal: Literal[".", ","] | None = None
    columns: dict[Name, Names] = Field(default_factory=dict)
    """The study's name, or `subject`, and this site's name for it."""
    values: dict[Name, dict[Name, Codes]] = Field(default_factory=dict)
    """For a column, the study's level and this site's code for it."""
    policy: SitePolicy = SitePolicy()

    @field_validator("images")
    @classmethod
    def _unsupported(cls, _: Any) -> None:
        raise ValueError("is not supported yet; remove it, and give the measures as tables")

    @field_validator("missing", mode="before")
    @classmethod
    def _for_all_columns(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"*": given}

    @field_validator("columns")
    @classmethod
    def _one_name_each(cls, columns: dict[str, Names]) -> dict[str, Names]:
        if astray := [name for name in columns if name in ("tables", "missing", "decimal")]:
            raise ValueError(f"holds {listed(astray)}; move that line above the first [section]")
        if shared := _shared([{snake_case(name) for name in names} for names in columns.values()]):
            raise ValueError(f"gives {listed(shared)} two names; keep one")
        return columns

    @field_validator("values")
    @classmethod
    def _one_level_each(cls, values: dict[str, dict[str, Codes]]) -> dict[str, dict[str, Codes]]:
        for column, levels in values.items():
            if shared := _shared([set(codes) for codes in levels.values()]):
                raise ValueError(f"gives {listed(shared)} two levels of {column!r}; keep one")
        return values


def _shared(groups: list[set[str]]) -> list[str]:
    counts = Counter(member for group in groups for member in group)
    return sorted(member for member, count in counts.items() if count > 1)
