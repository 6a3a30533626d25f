"""What the operator has agreed to. An approval covers one study, its sites and their keys."""

import time
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from multibrain_core.errors import InputError, listed
from multibrain_core.protocol.enrolment import Offer, study_id
from multibrain_core.system.stored import Stored

CURRENT_SECONDS = 30
"""A coordinator repeats an offer for as long as it waits. An older one has likely been dropped."""


class Pins(Stored):
    """Each site's public key for secure aggregation, as last approved in any study."""

    keys: dict[str, str] = Field(default_factory=dict)


@dataclass(frozen=True)
class Approvals:
    """The studies that a site has been offered, and those that its operator has approved."""

    folder: Path

    @property
    def pins(self) -> dict[str, str]:
        return Pins.load(self._pins).keys if self._pins.exists() else {}

    def receive(self, offer: Offer) -> bool:
        """Keep an offer for the operator to see, and say whether it is news."""
        path = self._path("offered", offer)
        if offer in Offer.load_readable([path]):
            path.touch()
            return False
        offer.save(path)
        return True

    def allows(self, offer: Offer) -> bool:
        """An exact study needs consent to that too, which no approval of 0.1.0 gave."""
        kinds = ("approved", "exact") if offer.study.release == "exact" else ("approved",)
        approved = all(offer in Offer.load_readable([self._path(kind, offer)]) for kind in kinds)
        return approved and offer.keys.items() <= self.pins.items()

    def approve(self, offer: Offer, exact: bool = False) -> None:
        if offer.study.release == "exact":
            if not exact:
                raise InputError(
                    "This study asks for exact release, which does not protect clinical values; "
                    "if the consortium's agreement allows that, approve it with --exact."
                )
            offer.save(self._path("exact", offer))
        Pins(keys=self.pins | offer.keys).save(self._pins)
        offer.save(self._path("approved", offer))

    def revoke(self, name: str | None) -> str:
        """Withdraw one approval, which need not be named if it is the only one."""
        name = study_id(_pick(self._offers("approved"), name, "approved").study)
        (self.folder / "approved" / f"{name}.json").unlink()
        (self.folder / "exact" / f"{name}.json").unlink(missing_ok=True)
        return name

    def waiting(self, name: str | None = None) -> Offer:
        """One offer that is not approved, which need not be named if it is the only one."""
        offers = self._offers("offered")
        if name in offers:
            return offers[name]
        undecided = {key: offer for key, offer in offers.items() if not self.allows(offer)}
        current = {key: offer for key, offer in undecided.items() if self._is_current(offer)}
        return _pick(current or undecided, name, "waiting for approval")

    def _is_current(self, offer: Offer) -> bool:
        return time.time() - self._path("offered", offer).stat().st_mtime < CURRENT_SECONDS

    def _offers(self, kind: str) -> dict[str, Offer]:
        offers = Offer.load_readable(self.folder.glob(f"{kind}/*.json"))
        return {study_id(offer.study): offer for offer in offers}

    def _path(self, kind: str, offer: Offer) -> Path:
        return self.folder / kind / f"{study_id(offer.study)}.json"

    @property
    def _pins(self) -> Path:
        return self.folder / "pins.json"


def _pick(offers: dict[str, Offer], name: str | None, state: str) -> Offer:
    if name in offers:
        return offers[name]
    if name is None and len(offers) == 1:
        return next(iter(offers.values()))
    if not offers:
        raise InputError(f"No study is {state}.")
    raise InputError(f"Give --study one of those {state}: {listed(offers, len(offers))}.")
