"""What a study would expose, as its site's operator is told and may accept."""

from collections.abc import Sequence

from multibrain_core.errors import listed
from multibrain_core.privacy.refusal import Concern, Refusal, RefusedError
from multibrain_core.values import Value


class Exposure(Value):
    """One thing that would follow from a study and an earlier one."""

    concern: str
    """The name of a `Concern`."""
    earlier: str
    people: int
    few: bool
    """Whether they are fewer than the minimum."""
    names: tuple[str, ...]
    """Of the columns or sites concerned."""
    key: str
    """A keyed digest of who is exposed, and how. An acceptance holds for this alone."""

    @property
    def sentence(self) -> str:
        who = "ONE PERSON" if self.people == 1 else f"{self.people or 'some'} people"
        earlier, names = f"study {self.earlier!r}", listed(self.names)
        if self.people == 1:
            follows = "Subtraction would give that person's exact values."
        elif self.few or not self.people:
            follows = "Subtraction would give their totals, and from so few their own values."
        else:
            follows = (
                "Subtraction would give their totals. These single nobody out, but hold more "
                "dimensions than the rules allow so many, so someone who has a scan could tell "
                "whether it is among them."
            )
        return {
            Concern.PEOPLE: f"This study and {earlier} differ by {who} here. {follows}",
            Concern.VALUES: f"Against {earlier}, {names} differs for {who} here. {follows}",
            Concern.COMBINED: (
                f"The columns of this study and of {earlier} combine to single out {who} here. "
                f"{follows}"
            ),
            Concern.SITES: (
                f"The site groups of this study and of {earlier} would differ by {names}, with "
                f"{who}. {follows} If they are another site's, ask its operator first."
            ),
            Concern.UNRECOGNISED: (
                f"The ledger cannot match this study's {names or 'new subject IDs'} with those of "
                f"{earlier}. If they differ by only a few people, subtraction would give those "
                "people's values."
            ),
            Concern.DIMENSIONS: (
                f"With {earlier}, the totals of this site's group would hold more dimensions of "
                "the features than a third of its people. The more they hold, the more of each "
                "person's values can be inferred."
            ),
            Concern.GRADIENTS: (
                f"The studies up to {earlier} have left little of the lasting allowance of "
                "gradients for this site's people. Accepting renews it. The more gradients leave, "
                "the more of unusual people's values may be inferred."
            ),
            Concern.FORGOTTEN: (
                f"Other sites remember {who} of this site in {earlier}, of which this ledger has "
                "no record, so it cannot tell what subtraction would give. Restore .multibrain "
                "from a backup, or accept only if no person or value has changed since."
            ),
            Concern.RENAMED: (
                f"Site {names}, now absent, had {who} in {earlier}, about as many as this one. If "
                "they are the same people, subtraction could give the values of any who changed, "
                "so take part under that name, with its .multibrain. Accept if they are others."
            ),
        }[Concern[self.concern]]


def sentences(exposures: Sequence[Exposure]) -> list[str]:
    """What an operator reads. Of several sets that columns combine to, the smallest is told."""
    combined = [each for each in exposures if each.concern == Concern.COMBINED.name]
    told = [each.sentence for each in exposures if each not in combined]
    if combined:
        more = f" Other small sets follow too ({len(combined) - 1})." if combined[1:] else ""
        told.append(min(combined, key=lambda each: each.people).sentence + more)
    return list(dict.fromkeys(told))


class DiffersError(RefusedError):
    """A refusal of a study that would expose people beside an earlier one."""

    def __init__(self, exposed: tuple[Exposure, ...]) -> None:
        super().__init__(Refusal.LEDGER, " ".join(sentences(exposed)))
        self.exposures = exposed
