"""The source is easy to find one's way in: small packages, distinct names, and docstrings."""

import ast
from collections import Counter, defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDERS = ("multibrain", "multibrain_core", "client", "server", "simulations")
MODULES = {
    path.relative_to(ROOT): ast.parse(path.read_bytes())
    for folder in FOLDERS
    for path in sorted((ROOT / folder).rglob("*.py"))
}
MOST_LOOSE_MODULES = 8


def public(*kinds):
    """Each public module-level definition of these kinds, with its file."""
    found = [
        (path, node)
        for path, module in MODULES.items()
        for node in module.body
        if isinstance(node, kinds) and not node.name.startswith("_")
    ]
    assert found
    return found


def test_no_package_has_many_loose_modules():
    counts = Counter(path.parent for path in MODULES if path.name != "__init__.py")
    assert counts
    assert {folder: n for folder, n in counts.items() if n > MOST_LOOSE_MODULES} == {}


def test_no_public_class_name_is_defined_twice():
    files = defaultdict(list)
    for path, node in public(ast.ClassDef):
        files[node.name].append(path)
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}


def test_each_public_class_and_function_has_a_docstring():
    definitions = public(ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
    assert [f"{path}: {n.name}" for path, n in definitions if not ast.get_docstring(n)] == []
