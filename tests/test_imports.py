"""Imports run one way, and the light parts of the library stay light."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import coldpac_utils

PACKAGE = Path(coldpac_utils.__file__).parent
# A part may import only from itself and from the layers below its own.
LAYERS = [
    {"publishing"},
    {"experiments"},
    {"plots"},
    {"evaluation"},
    {"posteriors", "theory", "models"},
    {"bounds", "data"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}
TORCH_FREE = ["bounds", "plots", "publishing", "theory"]
HEAVY = {"laplace", "netcal", "torch", "torchvision"}


def modules(part):
    """The name and path of each module in a subpackage."""
    for path in sorted((PACKAGE / part).rglob("*.py")):
        yield ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts), path


def imports(module, path):
    """Every name that a module imports, in functions too, as a list of its dotted pieces."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from ([*base.split("."), alias.name] for alias in node.names)


def part_of(name):
    """The subpackage behind `coldpac_utils.name`, which may be a lazily loaded public name."""
    lazy = coldpac_utils._MODULES | coldpac_utils._DEFINED_IN
    return lazy.get(name, name).split(".")[0]


def loaded_by(code):
    script = f"{code}\nimport sys; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_every_subpackage_has_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == DEPTH.keys()


@pytest.mark.parametrize("part", DEPTH)
def test_imports_run_one_way(part):
    upward = [
        (module, ".".join(name))
        for module, path in modules(part)
        for name in imports(module, path)
        if name[0] == "coldpac_utils" and name[1:] and (other := part_of(name[1])) != part
        if DEPTH.get(other, len(LAYERS)) <= DEPTH[part]
    ]
    assert upward == []


@pytest.mark.parametrize("part", TORCH_FREE)
def test_torch_free_parts_never_name_torch(part):
    heavy = [m for m, path in modules(part) for name in imports(m, path) if name[0] in HEAVY]
    assert heavy == []


def test_torch_free_parts_do_not_load_torch_through_others():
    names = [m.removesuffix(".__init__") for part in TORCH_FREE for m, _ in modules(part)]
    names.append("coldpac_utils.experiments.parameters")
    assert loaded_by(f"import {', '.join(names)}") & HEAVY == set()


def test_importing_the_package_loads_nothing_heavy():
    assert loaded_by("import coldpac_utils") & {*HEAVY, "matplotlib", "pandas", "sympy"} == set()
