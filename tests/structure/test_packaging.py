"""What an installation needs and offers: its dependencies, version, types and Python names."""

import ast
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import multibrain

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = [
    ROOT / path for path in PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
]
DECLARED = {
    canonicalize_name(Requirement(each).name) for each in PYPROJECT["project"]["dependencies"]
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


@pytest.mark.slow
def test_the_wheel_imports_only_itself_and_what_it_declares():
    imported = {
        name for each in PACKAGES for path in each.rglob("*.py") for name in imported_by(path)
    }
    foreign = imported - sys.stdlib_module_names - {each.name for each in PACKAGES}
    providers = packages_distributions()
    assert "numpy" in foreign
    assert [
        name
        for name in foreign
        if DECLARED.isdisjoint(map(canonicalize_name, providers.get(name, [])))
    ] == []


def test_every_dependency_is_locked():
    lines = (ROOT / "requirements.lock").read_text().splitlines()
    assert DECLARED - {canonicalize_name(Requirement(line).name) for line in lines} == set()


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.name)
def test_each_package_says_that_it_is_typed(package):
    assert (package / "py.typed").is_file()


def test_the_flower_app_and_the_changelog_have_this_version():
    app = tomllib.loads((ROOT / "flower-app/pyproject.toml").read_text())
    assert app["project"]["version"] == multibrain.__version__
    assert f"## {multibrain.__version__}\n" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")


def test_every_exported_name_is_there_and_documented():
    assert set(multibrain.__all__) <= set(dir(multibrain))
    for name in set(multibrain.__all__) - {"__version__"}:
        assert getattr(multibrain, name).__name__ == name
        assert getattr(multibrain, name).__doc__
    assert not hasattr(multibrain, "run_studies")


def test_the_command_line_starts_without_the_heavy_libraries():
    program = "import sys, multibrain.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "typer" in loaded
    assert {"flwr", "pandas", "sklearn"}.isdisjoint(loaded)


@pytest.mark.slow
def test_the_slowest_libraries_are_imported_only_when_they_are_used():
    program = """
import sys, multibrain.terminal, multibrain_client.daemon.app, multibrain_simulations.simulation
from multibrain_core.study.analysis_specs import ANALYSES
from multibrain_server.analyses import analysis_named
list(map(analysis_named, ANALYSES))
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    slow = {"matplotlib", "sklearn", "scipy.stats", "scipy.optimize", "scipy.interpolate"}
    assert not slow.intersection(loaded)
