"""The sm_90 machine code keeps an H100's memory busy: few instructions, wide accesses and no spills."""

import random
import re
from unittest import mock

import pytest
import torch

import fusednll as fn
from fusednll.backends.cuda import nvrtc
from fusednll.families import LIKELIHOODS
from tests.simulator import budget, simulated
from tests.simulator.machine import Kernel
from tests.support.backends import SIMULATED_SHARE, needs_simulator
from tests.support.families import inputs_for, loss_of

pytestmark = needs_simulator

# Those with the least to spare, and a seeded sample of the others.
TIGHTEST = (
    "exponential, spikes uint8",
    "poisson softplus, spikes uint8",
    "poisson softplus, gaps",
    "categorical, pixels (2, 150",
    "poisson multinomial exact, tracks first (1024,",
    "poisson multinomial exact, tracks last (1,",
)
CASES = {
    name: case
    for name, case in (budget.CASES | budget.ROW_CASES).items()
    if name.startswith(TIGHTEST) or random.Random(name).random() < SIMULATED_SHARE
}


@pytest.mark.parametrize("name", CASES)
def test_a_step_is_within_budget_and_spills_nothing(name):
    found = budget.count(*CASES[name])
    assert found.instructions <= 1.15 * found.budget
    assert [launch.kernel.stack_bytes for launch in found.launches] == [0] * len(found.launches)


def share_loaded_in_16_bytes(launch):
    moved = {}
    for opcode, count in launch.opcodes.items():
        if opcode.startswith("LDG"):
            bits = re.search(r"\.[US]?(8|16|64|128)\b", opcode)
            moved[opcode] = count * int(bits[1] if bits else 32)
    return sum(bits for opcode, bits in moved.items() if ".128" in opcode) / sum(moved.values())


@pytest.mark.parametrize(
    ("name", "loads"),
    [
        ("normal, genomics (3, 211, 1777)", 0.95),
        ("normal, gaps (256, 45, 182)", 0.9),  # Rows of 8,190, whose ends go one by one.
        ("normal, cells (128, 20000)", 0.9),
        ("normal, genes (128, 20000)", 0.9),
        ("normal, forecast (2003, 77, 7)", 0.95),
        ("normal, depth (8, 416, 544)", 0.8),  # The mask comes 8 bytes at a time.
    ],
)
def test_accesses_are_wide(name, loads):
    main = max(budget.count(*budget.CASES[name]).launches, key=lambda launch: launch.instructions)
    assert share_loaded_in_16_bytes(main) > loads
    # Not as a share of the stores, where a warp counts in full when one thread stores a sum.
    _, make, shape, parameters = budget.CASES[name]
    assert 16 * main.opcodes["STG.E.128"] > 0.9 * sum(head.nbytes for head in make(shape, parameters).heads)


# The loss and the gradients in the raw parameters a, b and c, as a textbook has them. CUDA has no digamma, so
# its usual series stands in.
_TEXTBOOK = r"""
__device__ float softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }
__device__ float digamma(float x) {
  float sum = 0;
  for (; x < 6; ++x) sum -= 1 / x;
  const float u = 1 / x, v = u * u;
  return sum + logf(x) - 0.5f * u - v * (1 / 12.f - v * (1 / 120.f - v / 252));
}
extern "C" __global__ void textbook(float4* data) {
  float4& slot = data[blockIdx.x * 128 + threadIdx.x];
  const float4 raw = slot;
  const float a = softplus(raw.x), b = softplus(raw.y), c = softplus(raw.z), y = raw.w;
  float loss, da = 0, db = 0, dc = 0;
  FORMULA;
  slot = {da / (1 + expf(-raw.x)), PARAMETERS > 1 ? db / (1 + expf(-raw.y)) : 0,
          PARAMETERS > 2 ? dc / (1 + expf(-raw.z)) : 0, loss};
}
"""
TEXTBOOK = {
    "poisson": (fn.Poisson, 1, "loss = a - y * logf(a) + lgammaf(y + 1), da = 1 - y / a"),
    "gamma": (
        fn.Gamma,
        2,
        "loss = lgammaf(a) - a * logf(b) - (a - 1) * logf(y) + b * y, "
        "da = digamma(a) - logf(b) - logf(y), db = y - a / b",
    ),
    "von_mises": (
        fn.VonMises,
        2,
        "loss = logf(6.2831853f * cyl_bessel_i0f(b)) - b * cosf(y - a), "
        "da = -b * sinf(y - a), db = cyl_bessel_i1f(b) / cyl_bessel_i0f(b) - cosf(y - a)",
    ),
    "student_t": (
        fn.StudentT,
        3,
        "const float z = (y - b) / c, w = z * z / a; "
        "loss = logf(c) + logf(3.1415927f * a) / 2 + lgammaf(a / 2) - lgammaf((a + 1) / 2) "
        "+ (a + 1) / 2 * log1pf(w), "
        "da = (1 / a + digamma(a / 2) - digamma((a + 1) / 2) + log1pf(w) - (a + 1) * w / (a + a * w)) / 2, "
        "db = -(a + 1) * z / (c * (a + z * z)), dc = 1 / c + db * z",
    ),
    "negative_binomial": (
        fn.NegativeBinomial,
        2,
        "loss = lgammaf(b) + lgammaf(y + 1) - lgammaf(y + b) + b * log1pf(a / b) + y * log1pf(b / a), "
        "da = (b + y) / (a + b) - y / a, "
        "db = digamma(b) - digamma(y + b) + log1pf(a / b) + (y - a) / (a + b)",
    ),
}


@pytest.mark.parametrize("family", TEXTBOOK)
def test_a_long_formula_is_shorter_than_the_textbooks(family):
    build, parameters, formula = TEXTBOOK[family]
    rows = torch.randn(2**20, 4)
    rows[:, 3] = torch.poisson(torch.full((2**20,), 2.0)) + (family == "gamma")
    raw = [column.bfloat16().contiguous().requires_grad_() for column in rows.T[:parameters]]
    with simulated(sample=True) as launches:
        torch.autograd.grad(fn.nll(build(*map(fn.Softplus, raw)), rows[:, 3].contiguous()), raw)
    ours = sum(launch.instructions for launch in launches) / len(rows)

    defines = f"#define FORMULA {formula}\n#define PARAMETERS {parameters}\n"
    with mock.patch.object(nvrtc, "_OPTIONS", ()):  # The compiler's defaults, which contract.
        kernel = Kernel(nvrtc.cubin(defines + _TEXTBOOK, 90), "textbook")
    address = rows.data_ptr()
    run = kernel.run(
        len(rows) // 128, 128, address.to_bytes(8, "little"), [(address, rows.nbytes)], sample=True
    )
    print(f"{family}: {ours:.0f} instructions, and the textbook {run.instructions / len(rows):.0f}")
    assert ours < run.instructions / len(rows)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("family", LIKELIHOODS)
def test_no_family_spills_with_every_gradient_and_sums_both_ways(family, dtype):
    inputs = inputs_for(family, (6, 40), "cpu", dtype)
    inputs[0] = inputs[0][0]
    inputs = [x.requires_grad_() for x in inputs]
    with simulated() as launches:
        torch.autograd.grad(loss_of(family, "softplus", dim=-1, mask=inputs[-1] > 1)(*inputs).sum(), inputs)
    assert [launch.kernel.stack_bytes for launch in launches] == [0, 0, 0]
