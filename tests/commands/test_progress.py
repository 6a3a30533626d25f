"""What long work shows of its progress."""

from itertools import count

import pytest

from multibrain import progress as shown
from multibrain_core import progress


def reports(monkeypatch, items, seconds):
    monkeypatch.setattr(progress, "monotonic", count(0, seconds).__next__)
    said = []
    assert list(progress.paced("Reading", range(items), items, said.append)) == list(range(items))
    return said


def test_short_work_says_nothing(monkeypatch):
    assert reports(monkeypatch, 100, 0.01) == []


def test_each_tenth_gives_the_time_left(monkeypatch):
    said = reports(monkeypatch, 100, 2)
    assert len(said) == 9
    assert said[0] == "Reading: 10%, about 3 min left"
    assert said[-1] == "Reading: 90%, about 20 s left"


def test_hours_of_work_do_not_wait_for_a_tenth(monkeypatch):
    assert reports(monkeypatch, 1000, 10)[0] == "Reading: 0%, about 2.8 h left"


@pytest.mark.parametrize("terminal", [False, True])
def test_a_command_shows_steps_and_reading(monkeypatch, capsys, terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(terminal)))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "monotonic", count(0, 5).__next__)
    with shown.progress() as watch:
        list(progress.paced("Reading [b]", "ab", 2))
        watch("Fitting", 7)
    text = capsys.readouterr().err
    assert "Reading [b]: 50%, about 5 s left" in text
    assert ("Fitting, round 7" if terminal else "Fitting\n") in text


def test_a_log_repeats_only_a_long_step(monkeypatch, capsys):
    monkeypatch.setattr(shown, "monotonic", iter([0, 0, 10, 40, 40, 50]).__next__)
    with shown.progress() as watch:
        for number in range(1, 5):
            watch("Fitting", number)
    assert capsys.readouterr().err.splitlines() == ["Fitting", "Fitting, round 3"]
