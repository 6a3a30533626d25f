"""Each person's lasting account of privacy spent, which is kept in the site's ledger.

Amounts are squares of μ, since those add.
"""

from collections import Counter
from collections.abc import Iterable

from multibrain_client.disclosure.history.entries import Spent
from multibrain_client.disclosure.history.ledger import Ledger
from multibrain_core.privacy.gaussian import mu_of
from multibrain_core.privacy.policy import Policy
from multibrain_core.privacy.refusal import Refusal, require

ROUNDING = 1e-9


class Accounts:
    """What the ledger says that each person has spent, and the limits of the site's policy."""

    def __init__(self, ledger: Ledger, policy: Policy, epsilon: float | None = None) -> None:
        """`epsilon` is a study's own limit, which binds if it is under the policy's."""
        self._ledger, self._policy = ledger, policy
        self._epsilon = min(policy.epsilon, epsilon or policy.epsilon)
        self._entries = [e for e in ledger.entries(releases=False) if isinstance(e, Spent)]

    def left(self, people: Iterable[str]) -> float:
        """What remains to whichever of these people has spent most."""
        return self._policy.budget * self._policy.mu**2 - most_spent(self._entries, people)

    def reserve(self, people: Iterable[str], study: str) -> None:
        """Refuse a study that could overdraw an account. What it has paid before counts for it."""
        earlier = [entry for entry in self._entries if entry.study.startswith(study)]
        self._afford(people, mu_of(self._epsilon) ** 2 - most_spent(earlier, people))

    def pay(self, entry: Spent) -> None:
        """Enter a release before it leaves. One that has left before is free."""
        if any(entry.release == earlier.release for earlier in self._entries):
            return
        run = [earlier for earlier in self._entries if earlier.run == entry.run]
        within = most_spent(run, entry.people) + entry.mu**2 <= mu_of(self._epsilon) ** 2 + ROUNDING
        require(within, Refusal.BUDGET, f"it would pass ε = {self._epsilon:g} in one study")
        self._afford(entry.people, entry.mu**2)
        self._ledger.append(entry)
        self._entries.append(entry)

    def _afford(self, people: Iterable[str], amount: float) -> None:
        left, worth = self.left(people), self._policy.mu**2
        detail = (
            f"it needs {amount / worth:.2f} studies' worth of the privacy budget, and some people "
            f"here have {max(left, 0) / worth:.2f} left; lower 'epsilon' in the study, or raise "
            "'budget' under [policy] in site.toml"
        )
        require(amount <= max(left, 0) + ROUNDING, Refusal.BUDGET, detail)


def most_spent(entries: list[Spent], people: Iterable[str] | None = None) -> float:
    """What these entries cost whoever paid most, of everyone or of the people named."""
    spent: Counter[str] = Counter()
    for entry in entries:
        spent.update(dict.fromkeys(entry.people, entry.mu**2))
    return max((spent[person] for person in people or spent), default=0)
