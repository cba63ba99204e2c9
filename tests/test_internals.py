"""Private torch APIs are in one file, which says what a torch release has taken away."""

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
