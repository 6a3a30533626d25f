"""A damaged file, a lack of memory and NFS's locks end in a sentence or do no harm."""

import errno
import fcntl
import os
from contextlib import suppress
from pathlib import Path

from helpers import multibrain

from multibrain_client.prediction import offline
from multibrain_core.errors import InputError
from multibrain_core.methods.model_file import ModelFile
from multibrain_core.system.locks import in_use, sole_use

STORED = Path(__file__).parents[1] / "stored/0.1.0/age"


def test_a_model_with_any_byte_damaged_is_refused_or_the_same(tmp_path):
    model, damaged = STORED / "models/mean.npz", tmp_path / "damaged.npz"
    content, whole, opened = model.read_bytes(), ModelFile.load(model).to_bytes(), []
    for place in range(0, len(content), 3):
        damaged.write_bytes(content[:place] + bytes([content[place] ^ 85]) + content[place + 1 :])
        with suppress(InputError):
            opened.append(ModelFile.load(damaged).to_bytes())
    assert set(opened) == {whole}
    assert len(opened) < len(content) / 6


def test_a_lack_of_memory_is_a_sentence(tmp_path, monkeypatch):
    monkeypatch.setattr(offline, "predict_scans", lambda *_: bytearray(2**60))
    command = "predict", STORED / "models/mean.npz", STORED / "new", "--out", tmp_path / "p.csv"
    assert "too little memory" in multibrain(*command, status=1)


def test_locks_work_where_their_kind_must_match_the_files_mode(tmp_path, monkeypatch):
    """As flock(2) describes for NFS, where it stands for a lock by fcntl."""
    flock = fcntl.flock

    def as_nfs(file, kind):
        mode = fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE
        if mode == (os.O_WRONLY if kind & fcntl.LOCK_SH else os.O_RDONLY):
            raise OSError(errno.EBADF, "Bad file descriptor")
        flock(file, kind)

    monkeypatch.setattr(fcntl, "flock", as_nfs)
    lock = tmp_path / "lock"
    assert not in_use(lock)
    with sole_use(lock, "The test"):
        assert in_use(lock)
    assert not in_use(lock)
