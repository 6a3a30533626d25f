"""A site's refusal: a fixed sentence for the coordinator, and the details for its own log."""

from enum import StrEnum


class Refusal(StrEnum):
    """All that the coordinator learns of a failure. The details stay in the site's log."""

    INPUT = "its files cannot be used for this study; the site's log says why"
    CHANGED = "its files changed during the study"
    UNAPPROVED = "its operator has not approved this study"
    LEDGER = "the study differs slightly from an earlier one, and its operator has not accepted it"
    BUDGET = "the study would overdraw its people's privacy budget; the site's log has the account"
    CLINICAL = "it holds a column to be clinical that the study has as a feature or demographic"
    VERSION = "it runs another version of MULTIBRAIN"
    LOST = "it does not know this run, perhaps after a restart"
    MALFORMED = "the request was malformed, too large or of an unknown kind"
    OUTSIDE = "the request is no part of this study"
    COUNT = "the answer would rest on too few people"
    RANK = "the answer would hold too many dimensions or vectors for its people"
    GRADIENTS = "its lasting allowance of gradients is spent; `multibrain site accept` renews it"
    UNDECLARED = "the answer would be more than its statistic declares"
    OVERFLOW = "the answer was not finite, or too large to mask"
    STORAGE = "it could not write a file, for a full or read-only disk; the site's log names it"
    DAMAGED = "its ledger is damaged; the site's log names the file"
    MEMORY = "it ran out of memory"
    FAILED = "it met an unexpected error; the site's log has the details"


class Concern(StrEnum):
    """Why a ledger would refuse, as the coordinator is told. Who and how many stay at the site."""

    PEOPLE = "its people differ by too few"
    VALUES = "some of its values differ"
    COMBINED = "its columns combine to single out a few"
    SITES = "the totals of too small a part of a site group would follow"
    UNRECOGNISED = "it cannot tell which of its people are the same"
    DIMENSIONS = "its group's matrices would hold too many dimensions"
    GRADIENTS = "its lasting allowance of gradients could be passed"
    FORGOTTEN = "its ledger has lost the record of what it released"
    RENAMED = "it is as large as an absent site that it may have been"


class RefusedError(Exception):
    """A refusal. Its code goes to the coordinator, and the detail to the site's own log."""

    def __init__(self, code: Refusal, detail: str) -> None:
        super().__init__(detail)
        self.code = code


def require(condition: object, code: Refusal, detail: str) -> None:
    """Refuse unless the condition holds."""
    if not condition:
        raise RefusedError(code, detail)
