"""`fetch`, and the manual's examples as they are written, against a mirror on loopback."""

import json
import re
import shlex
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
from helpers import age_study, by_site, multibrain, run

from multibrain_client.reading.site_file import SiteFile
from multibrain_core.study.schema import Study
from multibrain_core.study.toml import check_settings

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, flags=re.DOTALL | re.MULTILINE)


@pytest.fixture
def mirror(data, tmp_path, monkeypatch):
    """What the mirror serves, by file name."""
    served = {path.name: path for name in ("abide", "fcon1000") for path in (data / name).iterdir()}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = served.get(self.path.rpartition("/")[2])
            self.send_response(200 if path else 404)
            self.end_headers()
            self.wfile.write(path.read_bytes() if path else b"")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("MULTIBRAIN_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield served
        server.shutdown()


@pytest.mark.parametrize(("name", "credit"), [("abide", "Di Martino"), ("fcon1000", "Biswal")])
def test_fetched_sites_give_the_result_of_the_joined_table(name, credit, mirror, data, tmp_path):
    assert credit in multibrain("fetch", name, "public")
    study = Path("public/study.toml")
    study.write_text(study.read_text() + 'methods = ["pooled"]\n')
    multibrain("simulate", study, "public/sites", "--out", "out")
    fetched = json.loads(Path("out/results.json").read_text())["methods"]["pooled"]
    joined = run(age_study(methods="pooled"), by_site(data / f"{name}_thickness.csv"), tmp_path)
    assert fetched["mae"] == pytest.approx(joined.scores("pooled").mae)
    assert "new folder" in multibrain("fetch", name, "public", status=2)


def test_a_missing_or_altered_download_is_an_error_and_lays_out_nothing(mirror):
    mirror["fcon1000.csv"] = mirror["aseg_table.tsv"]
    assert "not the file that was pinned" in multibrain("fetch", "fcon1000", "public", status=1)
    del mirror["fcon1000.csv"]
    assert "Could not download" in multibrain("fetch", "fcon1000", "public", status=1)
    assert not Path("public/sites").exists()


def follow(page):
    for block in blocks(page, "toml"):
        Path(block.splitlines()[0].removeprefix("# ")).write_text(block)
    for line in "".join(blocks(page, "sh")).splitlines():
        match shlex.split(line):
            case ["multibrain", *arguments]:
                multibrain(*arguments)
            case ["mv", source, destination]:
                Path(source).rename(destination)
            case _:
                pytest.fail(f"{page} has a command that this test cannot run: {line}")


def test_the_normative_example_runs(mirror, monkeypatch):
    monkeypatch.setattr("multibrain_client.analyses.normative.MOST_PAGES", 1)
    follow("docs/normative.md")
    assert Path("scores/z.csv").read_text().startswith("subject,lh_bankssts_thickness,")
    assert "data:image/png" in next(Path("scores/z-pages").iterdir()).read_text(encoding="utf-8")


def test_the_tutorial_runs(mirror):
    follow("docs/tutorial.md")
    found = json.loads(Path("differences/results.json").read_text())["findings"][0]
    assert (found["higher"], found["lower"]) == (4, 2)
    assert len(Path("yale.csv").read_text().splitlines()) == 1 + 56


def test_the_readme_runs(mirror):
    lines = "".join(blocks("README.md", "sh")).splitlines()
    for _, *arguments in (shlex.split(line) for line in lines if line.startswith("multibrain")):
        multibrain(*arguments)
    methods = json.loads(Path("results/results.json").read_text())["methods"]
    for name in ("hierarchical", "pooled", "combat", "mean"):
        assert f"{methods[name]['mae']:.2f}" in (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_page_on_images_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    multibrain(*shlex.split(blocks("docs/images.md", "sh")[0])[1:])
    assert "data:image/png" in Path("demo-images/report.html").read_text(encoding="utf-8")
    study, site = map(tomllib.loads, blocks("docs/images.md", "toml"))
    assert study.items() <= tomllib.loads(Path("demo-images/study.toml").read_text()).items()
    assert site == tomllib.loads(Path("demo-images/data/site00/site.toml").read_text())


def test_the_page_on_association_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = blocks("docs/association.md", "sh")[0].splitlines()[0]
    assert "lower in alzheimers than in control" in multibrain(*shlex.split(command)[1:])
    page = Path("demo-association/report.html").read_text(encoding="utf-8")
    parts = "data:image/png", 'id="participants"', "figures/forest.svg", "<blockquote>"
    assert sorted(parts, key=page.index) == list(parts)
    check_settings(tomllib.loads("".join(blocks("docs/association.md", "toml"))), Study)


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks("docs/python.md", "python"):
        exec(block, names)
    assert -names["scores"].mean() < names["y"].std()


@pytest.mark.parametrize(("page", "kind"), [("study-files", Study), ("site-files", SiteFile)])
def test_a_reference_page_has_every_key_and_a_valid_example(page, kind):
    check_settings(tomllib.loads(blocks(f"docs/{page}.md", "toml")[0]), kind)
    text = (ROOT / f"docs/{page}.md").read_text(encoding="utf-8")
    assert [key for key in kind.model_fields if not re.search(rf"`\[?{key}\b", text)] == []
