"""All that a site sends in a study. Only the code that a reviewer reads may import this."""

from multibrain_core.privacy.refusal import Refusal
from multibrain_core.protocol.census import Census, Standing
from multibrain_core.values import Array, Value, VoxelArray


class Share(Value):
    """A site's part of a total: the fields' shapes, and their numbers end to end."""

    shapes: tuple[tuple[int, ...], ...]
    whole: tuple[bool, ...]
    """Which fields are counts or flags."""
    numbers: Array
    """A vector if plain, and a matrix of fixed-point limbs if masked."""


class WordShare(Value):
    """A site's part of a total that travels as machine words."""

    words: VoxelArray


Answer = Share | WordShare | Refusal


class Reply(Value):
    """A site's answer to one round."""

    refusal: Refusal | None = None
    """Set if the whole round was refused."""
    census: Census | None = None
    standing: Standing | None = None
    shares: tuple[Answer, ...] = ()
    """One for each request."""
