"""Say which column a study needs that no table has."""

from multibrain_client.reading.tables.choice import ROLES, Choice
from multibrain_client.reading.tables.parts import TablePart
from multibrain_core.errors import InputError, listed
from multibrain_core.study.column_names import canonical_column, snake_case
from multibrain_core.study.toml import suggestion

MAP_IT = "add it, or map this site's name for it under [columns] in site.toml"


class NoFeatureError(InputError):
    """No table that was read has one of the study's features."""


def check_columns(choice: Choice, parts: list[TablePart], headers: dict[str, list[str]]) -> None:
    """Refuse tables that lack a column which the study or site.toml names."""
    spellings = [spelling for header in headers.values() for spelling in header]
    files = ", ".join(list(headers)[:5]) + (", ..." if len(headers) > 5 else "")
    if problem := _renaming_problem(choice, spellings) or _lack(choice, spellings):
        raise InputError(f"{files}: {problem}.")
    if problem := _lacking_feature(choice, parts, spellings):
        raise NoFeatureError(f"{files}: {problem}.")


def _renaming_problem(choice: Choice, spellings: list[str]) -> str | None:
    """A slip under [columns] would otherwise pass for a site without labels."""
    present = set(map(snake_case, spellings))
    for name, owns in choice.settings.columns.items():
        if not present.isdisjoint(map(snake_case, owns)):
            continue
        for own in owns:
            if canonical_column(name) in (*ROLES, *choice.named):
                return (
                    f"there is no column {own!r}{suggestion(own, spellings)}, which site.toml "
                    f"gives for {name!r}; correct or remove that line under [columns]"
                )
            if canonical_column(own) in (*ROLES, *choice.named):
                return f'[columns] in site.toml has {name!r} back to front; write {own} = "{name}"'
    return None


def _lack(choice: Choice, spellings: list[str]) -> str | None:
    """The first column that the study needs and no table has."""
    if not spellings:
        return (
            f"no row has the names of the study's columns, such as {choice.study.features[0]!r}; "
            "add a row of names above the data, with a row a person under it, or map this site's "
            "under [columns] in site.toml"
        )
    keys = set(map(choice.key, spellings))
    if choice.site and choice.site not in keys:
        hint = suggestion(choice.site, spellings)
        return f"there is no site column {choice.site!r}{hint}; name one of {listed(spellings)}"
    for name, key in choice.covariates.items():
        # Like one without labels, a site without the reference's column still gets its scores.
        if key not in keys and name not in choice.study.reference_levels:
            return f"the covariate {name!r} has no column{suggestion(name, spellings)}; {MAP_IT}"
    for name in () if choice.everyone else choice.study.include:
        if canonical_column(name) not in (*keys, choice.target):
            hint = suggestion(name, spellings)
            return f"the inclusion rule on {name!r} has no column{hint}; {MAP_IT}"
    return None


def _lacking_feature(choice: Choice, parts: list[TablePart], spellings: list[str]) -> str | None:
    answered = {name for part in parts for name in part.answers}
    for name in choice.study.features:
        if (key := canonical_column(name)) not in answered and key not in choice.reserved:
            hint = suggestion(name, spellings)
            hint = hint or f" among {listed(dict.fromkeys(spellings), 8)}"
            return f"no feature column matches {name!r}{hint}; {MAP_IT}"
    if not answered:
        return "the study's features are all its target or covariates; name others"
    return None
