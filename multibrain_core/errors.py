"""The failures that users are told about in a sentence."""

from collections.abc import Iterable


class MultibrainError(Exception):
    """A failure whose message is meant for the user. The command exits with status 1."""


class InputError(MultibrainError):
    """Input that cannot be used. The message names the place and the remedy; the status is 2."""


class FitError(MultibrainError):
    """One method could not be fitted. The study reports it and goes on with the others."""


def listed(names: Iterable[object], most: int = 5) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more
