"""What an operator is shown before approving a study."""

from collections.abc import Iterator

from multibrain_core.protocol.enrolment import Offer, fingerprint, study_id


def describe(offer: Offer, own: str, pins: dict[str, str]) -> Iterator[str]:
    """The coordinator wrote every name here, so each is quoted, with control characters escaped."""
    yield f"Study {study_id(offer.study)}"
    for key, value in offer.study.model_dump(mode="json").items():
        if value not in ("", [], {}, None):
            yield f"  {key} = {value!r}"
    yield ""
    yield "Sites, and the fingerprints of their masking keys"
    width = max(map(len, map(repr, offer.keys)), default=0)
    for site, key in offer.keys.items():
        yield f"  {site!r:{width}}  {fingerprint(key)}  {_standing(site, key, own, pins)}"
    if any(pins.get(site, key) != key for site, key in offer.keys.items()):
        yield "Confirm a changed key with that site's operator: its holder can lift shared masks."


def _standing(site: str, key: str, own: str, pins: dict[str, str]) -> str:
    if site not in pins:
        return "this site" if site == own else "new"
    return "as before" if pins[site] == key else "CHANGED"
