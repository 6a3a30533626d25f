"""Judge a draft plan by its groups' counts: which columns pass rule 1, if the groups do."""

from dataclasses import dataclass

import numpy as np

from multibrain_core.errors import InputError
from multibrain_core.federation.plan import Plan
from multibrain_core.privacy.policy import Policy
from multibrain_core.privacy.relations import sees_any_relation
from multibrain_core.statistics.preparation.screening import Screen
from multibrain_core.study.schema import Study
from multibrain_core.values import Array

COMBINATION = "a sum or other combination of other features"
CONSTANT = "the same for everyone"
OUTLIER = "one person's value outweighs the rest of a group"


class UnfitGroupsError(InputError):
    """A grouping of the sites fails rule 1, though another may pass."""


@dataclass(frozen=True)
class Settled:
    """The site groups and columns that passed rule 1."""

    plan: Plan
    policy: Policy
    """The strictest of the sites' policies."""
    with_log: bool
    set_aside: dict[str, str]
    """Columns that are not used, and why."""
    relations_seen: bool
    """Whether a site was large enough to find any relation, and found no near one."""


def screened(study: Study, draft: Plan, screens: list[Screen], policy: Policy) -> Settled:
    """Keep the columns of a draft plan that pass rule 1, or raise if its site groups fail it."""
    screen = Screen._make(map(np.array, zip(*screens, strict=True)))  # a row a group
    people = np.array([draft.group_people(group) for group in draft.groups])
    enough = np.array([policy.a_few(n) for n in people])[:, None, None]
    few = np.any((screen.varying > 0) & (screen.varying < enough), axis=(0, 1))
    if study.classes:
        _check_classes(study, screen, policy)
    elif study.target and few[-2]:
        raise UnfitGroupsError(
            f"Column {study.target!r} is the same for all but a few people of a group of sites, "
            "so totals would single them out; add sites where it varies."
        )

    reasons = {}
    for index, name in enumerate(draft.layout.columns):
        is_feature = index < len(draft.layout.features)
        if is_feature and (flat := screen.flat[:, index].sum()):
            where = "a site" if draft.within_sites else f"{flat:.0f} of the sites"
            reasons[name] = f"empty, constant or nearly so at {where}"
        elif few[index]:
            reasons[name] = "constant in all but a few people of a group"
        elif screen.outlying[:, index].any():
            reasons[name] = OUTLIER
        elif is_feature and screen.redundant[:, index].any():
            reasons[name] = COMBINATION
    counts = _check_levels(study, draft, screen, policy, reasons)
    check_confounds(study, reasons)

    plan = draft.replace(
        layout=draft.layout.without(set(reasons)),
        counts=tuple(map(tuple, np.hstack([screen.classes, *counts]).astype(int).tolist())),
    )
    numeric = bool(study.target) and not study.classes
    with_log = numeric and not (np.any(screen.not_positive) or screen.outlying[:, -1].any())
    # It searched among all features, including those that are now set aside.
    largest = max(part.people for part in draft.members(draft.everyone))
    seen = sees_any_relation(largest, len(draft.layout.features))
    return Settled(plan, policy, with_log, reasons, seen and not np.any(screen.near_relations))


def check_confounds(study: Study, reasons: dict[str, str]) -> None:
    """Refuse to set a confound or a term aside, since that would give a confounded result."""
    terms = {factor.column for term in study.parsed_terms for factor in term}
    for name in filter(reasons.__contains__, study.term_columns):
        if name not in terms and reasons[name] == CONSTANT:
            continue  # All are in the reference, or else none, which the design's counts refuse.
        raise UnfitGroupsError(
            f"Column {name!r} cannot be a term: {reasons[name]}; add sites, leave a rare level "
            "out under [include], or take the column out of the study."
        )
    for name in study.adjust_for:
        if reasons.get(name, CONSTANT) != CONSTANT:
            raise UnfitGroupsError(
                f"Column {name!r} cannot be adjusted for: {reasons[name]}; "
                "add sites, or take it out of 'adjust_for' in the study."
            )


def _check_classes(study: Study, screen: Screen, policy: Policy) -> None:
    """Each class must pass rule 1 in every group, and be in every training set."""
    for name, counts in zip(study.classes, screen.classes.T, strict=True):
        if np.count_nonzero(counts) < 2 or not policy.allows(*counts):
            raise UnfitGroupsError(
                f"Column {study.target!r}: class {name!r} needs {policy.min_subjects} people in "
                "each of two groups, and no grouping of the sites gave that; add sites that have "
                "it, or list it under 'predict_only' in place of 'classes' in the study."
            )
    if not policy.allows(*screen.varying[..., -len(study.classes) :].ravel()):
        raise UnfitGroupsError(
            f"Column {study.target!r}: in one group, all but a few people have the same class "
            "as the rest of their site, so totals would single those few out; add sites with "
            "several classes, or list the few under 'exclude' in their site.toml."
        )


def _check_levels(
    study: Study, draft: Plan, screen: Screen, policy: Policy, reasons: dict[str, str]
) -> list[Array]:
    """Add the categorical covariates that fail to `reasons`, and return the others' counts."""
    counts, start = [], len(study.classes)
    passed = list(range(start))
    for covariate in filter(lambda covariate: covariate.levels, draft.layout.covariates):
        own = list(range(start, start := start + len(covariate.levels)))
        cells = screen.levels[:, own]
        if covariate.name in study.adjust_for and study.reference:
            inside = screen.reference_levels[:, own]
            cells = np.hstack([inside, cells - inside])
        if not covariate.width:
            reasons[covariate.name] = CONSTANT
        elif not policy.allows(*cells.ravel()):
            reasons[covariate.name] = (
                "a level has only a few people in a group, or in a class of it"
            )
        elif not policy.allows(*screen.apart[:, own][..., passed].ravel()):
            reasons[covariate.name] = "it equals a class or another level in all but a few people"
        elif covariate.name not in reasons:
            counts.append(cells)
            passed += own
    return counts
