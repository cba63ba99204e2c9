"""The language of formulas, and the code that is written from it."""

import math
import re
import shutil
import subprocess
from unittest import mock

import pytest

from fusednll.backends.cuda import nvrtc
from fusednll.families import FAMILIES, Interval
from fusednll.families.declaration import NON_NEGATIVE, family
from fusednll.formulas import Parameter, Terms, Value, log
from fusednll.formulas.writers import cpp, hoisting, triton
from tools.write_headers import CSRC, headers


def unformatted(text):
    return re.sub(r"\s|//", "", text)


def test_the_headers_are_fresh():
    fresh = headers()
    stale = [x.name for x in fresh if not x.exists() or unformatted(x.read_text()) != unformatted(fresh[x])]
    stale += [path.name for path in (CSRC / "families").iterdir() if path not in fresh]
    assert not stale, "run python tools/write_headers.py"


def test_the_build_had_those_headers():
    """It copies them beside the module. So the kernels have the declared formulas, domains and traits."""
    built = {path.name: path.read_text() for path in (nvrtc.HEADERS / "families").iterdir()}
    assert built == {path.name: path.read_text() for path in (CSRC / "families").iterdir()}, "build again"


def test_headers_keep_the_formulas_names_and_comments():
    text = (CSRC / "families/student_t.h").read_text()
    assert "// w / (1 + w)\n" in text and "share = w * rest;" in text


def test_costly_terms_in_one_parameter_are_found():
    counts = {
        name: [term.slot for term in hoisting.find_terms(FAMILIES[name].trace()).values()]
        for name in FAMILIES
    }
    assert counts["laplace"] == []
    assert counts["von_mises"] == [1, 1, 1]  # The Bessel functions, and their argument.
    assert counts["poisson_nll_log_input"] == [0]


def test_triton_source_depends_only_on_what_is_asked():
    def source(output):
        return triton.source("f", [FAMILIES["von_mises"].trace()[output]], lambda flag: False)

    assert source(0) == source(0)
    assert "BesselLog" in source(0) and "BesselRatio" not in source(0) and "Bessel" not in source(1)


@pytest.fixture
def own_registry():
    with mock.patch.dict(FAMILIES):
        yield


def test_bad_declarations_are_refused(own_registry):
    def halved(rate: Parameter, y: Value) -> Terms:
        return Terms(rate.value if y > 0 else y, (1, 0))

    with pytest.raises(ValueError, match="no input 'scale'"):
        family({"scale": NON_NEGATIVE})(halved)
    family()(halved)
    with pytest.raises(ValueError, match="already a family"):
        family()(halved)
    with pytest.raises(TypeError, match="use select"):
        FAMILIES["halved"].trace()


DRIVER = """
#include <cstdio>
#include "core/element.h"
using namespace fusednll;
struct Lane : PortableLane<double, double, uint64_t> {
  static double fma(double a, double b, double c) { return a * b + c; }
  static bool any(bool a) { return a; }
};
int main() {
  using V = Pack<Lane, 1>;
  Formula formula{};
  formula.sources = 0x7f;  // The inputs and the mask.
  formula.outputs = 1 << kLoss | 1 << gradient_of(4);
  for (double y, mask; scanf("%lf %lf", &y, &mask) == 2;) {
    int32_t error = 0;
    evaluate_pack<families::five>(
        formula, V(1),
        [&](int slot) { return V(slot == 5 ? y : slot == 6 ? mask : slot < 5 ? slot + 1 : 1); },
        [](int, V pack) { printf("%.17g ", pack.part[0]); }, error);
    printf("%d\\n", error);
  }
}
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_a_new_family_with_five_parameters_and_an_interval(own_registry, tmp_path):
    @family({"target": Interval(0.25, 1.0)}, stand_ins={"target": 1.0})
    def five(a: Parameter, b: Parameter, c: Parameter, d: Parameter, e: Parameter, y: Value) -> Terms:
        total = a.value + b.value + c.value + d.value + e.value
        surprise = -log(1 - y)
        return Terms(total * surprise, (*[surprise * x.slope for x in (a, b, c, d, e)], total / (1 - y)))

    (tmp_path / "five.cpp").write_text(
        cpp.family_header(FAMILIES["five"]).replace("#pragma once", "") + DRIVER
    )
    subprocess.run(["c++", "-std=c++17", f"-I{CSRC}", "five.cpp", "-o", "five"], cwd=tmp_path, check=True)
    cases = "0.5 1  1.5 0  1.5 1  0.2 1"
    printed = subprocess.run(
        [tmp_path / "five"], input=cases, stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    inside, dropped, *outside = ([float(word) for word in line.split()] for line in printed.splitlines())
    assert inside == pytest.approx([15 * math.log(2), math.log(2), 0])
    assert dropped == [0, 0, 0]  # Though the formula is infinite at the stand-in.
    assert [(math.isnan(loss), error) for loss, _, error in outside] == [(True, 1 + 5)] * 2
    assert (
        FAMILIES["five"].domains["target"].complaint("target") == "target has entry/entries outside [0.25, 1]"
    )
