"""Private torch APIs are in one file, which says what a release has taken away. The C++ is in layers."""

import graphlib
import importlib.util
import re
from pathlib import Path

import pytest
import torch

import fusednll as fn
from fusednll.core import internals

PRIVATE = re.compile(r"\btorch(\.\w+)*\._[a-zA-Z]|^from torch[\w.]* import (.*, )?_", re.MULTILINE)


def test_no_other_file_names_a_private_api():
    paths = [path for path in Path(fn.__file__).parent.rglob("*.py") if path != Path(internals.__file__)]
    assert [path.name for path in paths if PRIVATE.search(path.read_text(encoding="utf-8"))] == []


def test_a_missing_api_is_named_with_the_version(monkeypatch):
    monkeypatch.delattr(torch._C, "_len_torch_dispatch_stack")
    spec = importlib.util.spec_from_file_location("another_copy", internals.__file__)
    expected = f"torch._C._len_torch_dispatch_stack, which torch {torch.__version__}"
    with pytest.raises(ImportError, match=re.escape(expected)):
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


def test_no_two_folders_of_cpp_include_each_other():
    included = {}
    for path in (Path(__file__).parents[1] / "csrc").glob("*/*.*"):
        folders = re.findall(r'^#include "(\w+)/', path.read_text(encoding="utf-8"), re.MULTILINE)
        included.setdefault(path.parent.name, set()).update(set(folders) - {path.parent.name})
    assert next(graphlib.TopologicalSorter(included).static_order()) == "math"
