"""The stubs say what the extension has, and a type checker finds every public name through them."""

import ast
import inspect
import sys
from pathlib import Path

import pytest

import acoll
import acollpy
from acollpy.runtime import engine

PACKAGE = Path(acollpy.__file__).parent
DEFINITIONS = (ast.FunctionDef, ast.ClassDef, ast.AnnAssign)


def declared(body):
    named = {getattr(node, "name", None) or node.target.id: node for node in body if isinstance(node, DEFINITIONS)}
    return {name: node for name, node in named.items() if not name.startswith("_")}


def stub(*modules):
    return declared(node for module in modules for node in ast.parse((PACKAGE / f"{module}.pyi").read_text()).body)


def public(owner):
    return {name for name in vars(owner) if not name.startswith("_")}


@pytest.mark.parametrize("modules", [("_calls", "_collectives"), ("_rows",), ("_engine",)], ids=lambda each: each[0])
def test_a_stub_and_its_module_have_the_same_names(modules):
    module, names = sys.modules[f"acollpy.{modules[0]}"], stub(*modules)
    assert names.keys() == public(module)
    for name, node in names.items():
        if isinstance(node, ast.ClassDef):
            assert declared(node.body).keys() == public(getattr(module, name)), name


def test_the_collectives_have_their_stubs_parameters():
    for name, node in stub("_collectives").items():
        for parameter in ast.walk(node.args):
            if isinstance(parameter, ast.arg):
                parameter.annotation = None
        assert f"({ast.unparse(node.args)})" == str(inspect.signature(getattr(engine.calls, name))), name


def test_type_checkers_are_told_of_the_names_that_are_there_at_run_time():
    branches = (node for node in ast.parse(Path(acollpy.__file__).read_text()).body if isinstance(node, ast.If))
    (branch,) = (node for node in branches if ast.unparse(node.test) == "TYPE_CHECKING")
    homes = {alias.asname: node.module for node in branch.body for alias in node.names if alias.asname}
    assert homes.keys() | stub("_collectives", "_persistent").keys() == set(acoll.__all__)
    assert all(getattr(acoll, name) is getattr(sys.modules[home], name) for name, home in homes.items())
