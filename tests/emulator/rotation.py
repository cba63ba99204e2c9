"""For pytest: under the sanitizers, most tests take the CPU's instruction sets in turn, one for each case.

The ordinary run gives every test all of them. What a sanitizer could find in only one is in its loads, stores
and conversions, so the tests of those keep all.
"""

import re
from collections import defaultdict

import pytest

_WITH_EVERY_SET = re.compile(r"test_(layouts|cpu_\w+|special_functions)\.py|test_mixed_dtypes")
_INSTRUCTION_SET = re.compile(r"on_(avx512|avx2|baseline)")


@pytest.hookimpl(trylast=True)  # So that the turns go round what -k has left.
def pytest_collection_modifyitems(config, items):
    alike = defaultdict(list)
    for item in items:
        if not _WITH_EVERY_SET.search(item.nodeid):
            alike[_INSTRUCTION_SET.sub("", item.nodeid)].append(item)
    left_out = set()
    for turn, cases in enumerate(alike.values()):
        left_out.update(case for case in cases if case is not cases[turn % len(cases)])
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]
