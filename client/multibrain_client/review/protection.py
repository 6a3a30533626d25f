"""What an operator is told of a study's protection, and of the site's privacy budget."""

from collections.abc import Iterator

from multibrain_client.disclosure.history.entries import Entry, Opened, Spent
from multibrain_client.disclosure.protection.account import most_spent
from multibrain_core.errors import listed
from multibrain_core.privacy.gaussian import best_guess, epsilon_of, mu_of
from multibrain_core.privacy.policy import Policy
from multibrain_core.study.schema import Study


def promise(study: Study, policy: Policy) -> Iterator[str]:
    """What the study would and would not keep secret at a site with this policy."""
    own = study.replace(demographic=policy.demographic).clinical
    if study.release == "exact":
        what = listed(dict.fromkeys((*study.clinical, *own))) or "every column"
        yield (
            f"EXACT RELEASE: no noise would protect {what}. Someone who holds this site's scans "
            "could work out each person's value from the results. It needs `site approve --exact`."
        )
    elif study.protected:
        epsilon = min(policy.epsilon, study.epsilon or policy.epsilon)
        yield (
            f"{study.target!r} would leave only in sums with noise (differential privacy, ε = "
            f"{epsilon:g}). Someone who holds every scan could guess between two equally likely "
            f"values of one person's at most {best_guess(mu_of(epsilon)):.0%} of the time."
        )
        known = f", {listed(study.extras, 20)}" if study.extras else ""
        yield f"Not hidden: who takes part or is left out, the features{known}."
    elif not own:
        yield "The study sums no clinical column, so it needs no noise and costs no budget."
    if selecting := study.replace(demographic=policy.demographic).selecting:
        yield (
            f"Who takes part depends on {listed(selecting)}. Someone who holds the scans may be "
            "able to tell who did, and so on which side of the study's rule each person's value is."
        )


def cost(spent: list[Spent]) -> float:
    """The ε of some noisy totals together, for the person who paid most."""
    return epsilon_of(most_spent(spent) ** 0.5)


def balance(entries: list[Entry], policy: Policy | None = None) -> Iterator[str]:
    """How much of the budget is left, by this policy or else by that of the latest study."""
    spent = [entry for entry in entries if isinstance(entry, Spent)]
    policies = [e.census.policy for e in entries if isinstance(e, Opened) and e.census]
    if policy or spent:
        policy = policy or policies[-1]
        left = max(policy.budget - most_spent(spent) / policy.mu**2, 0)
        used = f" In all they have spent ε = {cost(spent):.2f}." if spent else ""
        yield (
            f"Privacy budget: those who have spent most have {left:.2f} of {policy.budget:g} "
            f"studies' worth left.{used}"
        )
