"""A site's guard over a clinical target: it pays for each noisy total, and adds its noise."""

import fnmatch
import re
from functools import cached_property
from hashlib import sha256
from itertools import compress

import numpy as np

from multibrain_client.disclosure.contributing import ContributingSet
from multibrain_client.disclosure.history.auditor import Auditor
from multibrain_client.disclosure.history.entries import Spent
from multibrain_client.disclosure.history.ledger import Ledger
from multibrain_client.disclosure.protection.account import Accounts
from multibrain_client.disclosure.protection.noise import Context, draw, edition
from multibrain_client.disclosure.secret import Secret
from multibrain_core.errors import listed
from multibrain_core.federation.plan import Plan
from multibrain_core.privacy.gaussian import share_deviation
from multibrain_core.privacy.refusal import Refusal, require
from multibrain_core.protocol.enrolment import study_id
from multibrain_core.protocol.messages import Request, Scaled, Update
from multibrain_core.statistics.protected.base import Protected
from multibrain_core.study.column_names import canonical_column
from multibrain_core.values import Array, Mask


class Guard:
    """One site's protection of one run of a study."""

    def __init__(self, members: ContributingSet, secret: Secret, salt: str, ledger: Ledger) -> None:
        self._secret, self._salt, self._ledger = secret, salt, ledger
        self._study, self._policy = members.study, members.records.policy
        self._features = members.records.features.columns.tolist()
        self.auditor = Auditor(members, secret, ledger)
        """Its tokens name the accounts, so that an account outlasts a change of IDs."""
        self.context = Context(self._study.seed)
        self.edition = (
            edition(members, secret) if self._study.protected and members.labelled else ""
        )

    def admit(self, plan: Plan | None = None) -> None:
        """Refuse a study that would skip the noise or overdraw an account, before it has begun.

        With a plan it is known whether the other sites' data are those of an earlier run.
        """
        study, policy = self._study, self._policy
        if study.release == "protected":
            own = study.replace(demographic=policy.demographic).clinical
            bare = [name for name in own if name not in study.clinical]
            detail = (
                f"the study would use {listed(bare)} without noise; add that to 'demographic' under"
                " [policy] in site.toml, or have it taken out of 'demographic' in the study"
            )
            require(not bare, Refusal.CLINICAL, detail)
            bare = self._clinical_features
            detail = (
                f"the study would use {listed(bare)} as a feature, without noise; have its "
                "'features' narrowed, or change 'clinical' under [policy] in site.toml"
            )
            require(not bare, Refusal.CLINICAL, detail)
        if self.edition:
            self._accounts.reserve(self.auditor.tokens, self._name(plan))

    def follow(self, update: Update) -> None:
        """Take in an update. Classes other than the study's could make a label fail to be coded."""
        if not self._study.protected:
            return
        if isinstance(update, Scaled):
            same = update.space.target.classes == self._study.classes
            require(same, Refusal.OUTSIDE, "the space has other classes than the study")
        self.context.follow(update)

    def noised(self, steps: Array, request: Request, plan: Plan, rows: Mask) -> Array:
        """The site's share of a total over these of its members, paid for and with its noise."""
        statistic = request.statistic
        assert isinstance(statistic, Protected)
        # Should the sum ever differ in one context, the noise must not be the same.
        key = self._secret.digest("noise", self.context.of(request) + (steps + 0.0).tobytes())
        entry = Spent(
            statistic=statistic.kind,
            mu=statistic.mu,
            people=tuple(compress(self.auditor.tokens, rows)),
            release=sha256(key).hexdigest()[:32],
            study=self._name(plan),
            run=self._salt,
        )
        self._accounts.pay(entry)
        deviation = share_deviation(statistic.mu, len(plan.sites(request.roster)))
        return steps + draw(key, np.size(steps), deviation)

    @cached_property
    def _clinical_features(self) -> list[str]:
        patterns = map(canonical_column, self._policy.clinical)
        clinical = re.compile("|".join(map(fnmatch.translate, patterns)))
        return list(filter(clinical.fullmatch, self._features))

    @property
    def _accounts(self) -> Accounts:
        return Accounts(self._ledger, self._policy, self._study.epsilon)

    def _name(self, plan: Plan | None) -> str:
        editions = [plan.peers[site].edition for site in plan.sites(plan.everyone)] if plan else []
        company = sha256(repr(editions).encode()).hexdigest()[:12] if plan else ""
        return f"{study_id(self._study)}/{self.edition}/{company}"
