"""For tests of what the CPU backend compiles as it runs."""

import importlib

import pytest

from fusednll.backends import selection
from fusednll.backends.cpu import compiler

needs_compiler = pytest.mark.skipif(bool(compiler.obstacle()), reason="needs a C++ compiler")


@pytest.fixture
def environment(monkeypatch):
    """Sets a variable that decides which compiler is found."""
    importlib.import_module("torch._inductor.config")  # It would keep the CXX that it was imported under.

    def forget():
        compiler._compiler.cache_clear()
        selection.warn_once.cache_clear()

    yield lambda **variables: ([monkeypatch.setenv(*each) for each in variables.items()], forget())
    monkeypatch.undo()
    forget()
