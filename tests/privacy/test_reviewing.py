"""docs/reviewing.md lists every file that decides what leaves a site."""

import re
from pathlib import Path

from multibrain_core.statistics.catalogue import STATISTICS

ROOT = Path(__file__).parents[2]
FOLDERS = {"client": ROOT / "client/multibrain_client", "core": ROOT / "multibrain_core"}
SENT = "Reply|Share|VoxelShare|Census|Contribution|Greeting|Consent|Application"
DECIDES = re.compile(rf"(?<!\w)({SENT})\(|Refusal\.(COUNT|RANK|LEDGER|UNDECLARED)")


def listed():
    rows = re.findall(r"(?m)^\|.*", (ROOT / "docs/reviewing.md").read_text(encoding="utf-8"))
    for folder, name in re.findall(r"`(client|core)/(.+?)`", "".join(rows)):
        path = FOLDERS[folder] / name
        assert path.exists()
        yield from path.rglob("*.py") if path.is_dir() else [path]


def test_the_list_is_complete():
    sources = [path for folder in FOLDERS.values() for path in folder.rglob("*.py")]
    deciding = {path for path in sources if DECIDES.search(path.read_text(encoding="utf-8"))}
    statistics = {ROOT / f"{each.__module__.replace('.', '/')}.py" for each in STATISTICS}
    assert FOLDERS["client"] / "answering/release.py" in deciding
    assert deciding | statistics <= set(listed())
