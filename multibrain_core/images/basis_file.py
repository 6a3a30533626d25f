"""A basis of images on disk: a line that names the format, then each block after its length."""

from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path

from multibrain_core.errors import InputError
from multibrain_core.images.blocks import BasisBlock
from multibrain_core.system.files import writing

HEADING = b"MULTIBRAIN basis, format 1\n"
LENGTH_BYTES = 8
PATTERN = "basis-*.bin"


def basis_name(digest: str) -> str:
    """The file name of the basis with this digest."""
    return PATTERN.replace("*", digest[:16])


def start_basis(path: Path) -> None:
    """Write a basis file that has no blocks yet."""
    with writing(path):
        path.write_bytes(HEADING)


def append_block(path: Path, basis_block: BasisBlock) -> bytes:
    """Add a block to a basis file, and return the bytes that the digest is taken over."""
    content = basis_block.to_bytes()
    with writing(path), path.open("ab") as file:
        file.writelines([len(content).to_bytes(LENGTH_BYTES, "little"), content])
    return content


def read_basis(path: Path, digest: str | None = None) -> Iterator[BasisBlock]:
    """The blocks of a basis file, in order.

    If the file does not have this digest, an error takes the place of its end.
    """
    damaged = InputError(f"{path} is damaged, or from a later release; copy it again, or upgrade.")
    found, size = sha256(), path.stat().st_size
    with path.open("rb") as file:
        if file.readline(len(HEADING)) != HEADING:
            raise damaged
        while length := file.read(LENGTH_BYTES):
            content = file.read(min(int.from_bytes(length, "little"), size))
            if digest:
                found.update(content)
            try:
                basis_block = BasisBlock.from_bytes(content)
            except ValueError as error:
                raise damaged from error
            yield basis_block
    if digest and found.hexdigest() != digest:
        raise damaged
