"""The ways to protect gradients from dropped elements."""

import pytest

from fusednll.distributions import dropped as ways


@pytest.fixture(params=["looking", "clearing", "replacing", "replacing on a GPU"])
def each_way(request, monkeypatch):
    """Switches off the cheaper ways, so that each is tested alone."""
    if request.param != "looking":
        monkeypatch.setattr(ways, "log_prob_if_harmless", lambda *_: None)
    if request.param.startswith("replacing"):
        monkeypatch.setattr(ways, "log_prob_with_clearing", lambda *_: None)
    if request.param == "replacing on a GPU":
        monkeypatch.setattr(ways, "is_eager_on_cpu", lambda _: False)
    return request.param
