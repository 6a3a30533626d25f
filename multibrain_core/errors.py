"""The failures that users are told about in a sentence."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class MultibrainError(Exception):
    """A failure whose message is meant for the user. The command exits with status 1."""


class InputError(MultibrainError):
    """Input that cannot be used. The message names the place and the remedy; the status is 2."""


class FitError(MultibrainError):
    """One method could not be fitted. The study reports it and goes on with the others."""


class StorageError(MultibrainError):
    """A file could not be written, mostly because its disk is full."""


class DamagedError(MultibrainError):
    """A file that MULTIBRAIN keeps for itself, such as a ledger, cannot be read."""


class PassingError(MultibrainError):
    """A failure that may be over by the next try, such as a site that stays away."""


OUT_OF_MEMORY = (
    "There was too little memory. Close other programs, use a larger machine, or give the study "
    "fewer `features` or `methods`."
)


@contextmanager
def within(place: str, joint: str = ": ") -> Iterator[None]:
    """Put a place before the message of any failure to read."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}{joint}{error}") from error
    except OSError as error:
        problem = f"cannot be read ({error.strerror}); check its path and permissions."
        raise InputError(f"{place}{joint}{error.filename or 'it'} {problem}") from error


def listed(names: Iterable[object], most: int = 5) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more
