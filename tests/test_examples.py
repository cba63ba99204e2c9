"""Each example runs at its reduced size, and shows what it says it shows."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fusednll as fn

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path):
    def run(name, *launcher):
        # The package under test may be a checkout that is not installed.
        paths = [str(Path(fn.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        result = subprocess.run(
            [sys.executable, *launcher, str(EXAMPLES / f"{name}.py"), "--small"],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert result.returncode == 0, result.stderr
        assert name in ("quickstart", "scvi_vae") or (tmp_path / "results" / f"{name}.png").stat().st_size > 0
        return result.stdout

    return run


def numbers_after(label, output):
    return [float(number) for number in re.findall(rf"{label} (\d+\.?\d*)", output)]


def test_quickstart(run):
    output = run("quickstart")
    assert "intercept 0.700353, summed NLL with Stirling 62177.983" in output
    assert "grows as income^1." in output
    assert "compile" in output and "geometric mean" in output
    eager, fused = numbers_after(": loss", output)  # Of the single-cell step.
    assert fused == pytest.approx(eager, rel=1e-5)


def test_counts(run):
    output = run("counts")
    for label in ("mean NLL", "calibration error"):
        poisson, negative_binomial = numbers_after(label, output)
        assert negative_binomial < poisson


def test_heteroscedastic(run):
    mse, learned = numbers_after("held-out NLL", run("heteroscedastic"))
    assert learned < mse


def test_wind(run):
    output = run("wind")
    direction, _ = numbers_after("held-out NLL", output)
    assert direction < 1.8  # A uniform direction has log(2 pi) = 1.84.
    assert numbers_after("cover", output) == pytest.approx([80, 80], abs=10)


def test_large_batch(run):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    output = run("large_batch", *torchrun, "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0")
    eager, fused = numbers_after("final NLL", output)
    assert fused == pytest.approx(eager, abs=2e-4)


def test_survival(run):
    output = run("survival")
    censored, naive = numbers_after("calibration error", output)
    assert censored < naive
    censored, naive = numbers_after("age 50 is", output)
    assert censored > naive


def needs(package):
    is_missing = importlib.util.find_spec(package) is None
    return pytest.mark.skipif(is_missing, reason=f"needs {package}, which ./run models installs")


def assert_same_losses(output):
    """At each of two batch sizes."""
    losses = numbers_after(": loss", output)
    assert len(losses) == len(numbers_after("step", output)) == len(numbers_after("peak", output)) == 4
    assert losses[1::2] == pytest.approx(losses[::2], rel=1e-4)


@needs("scvi")
def test_scvi_vae(run):
    output = run("scvi_vae")
    assert_same_losses(output)
    stock, fused = numbers_after("negative ELBO", output)
    assert fused == pytest.approx(stock, rel=1e-3)


@needs("gluonts")
def test_gluonts_forecast(run):
    output = run("gluonts_forecast")
    assert_same_losses(output)
    assert numbers_after("differ by at most", output)[0] < 0.01


def test_tweedie(run):
    assert numbers_after("largest difference", run("tweedie")) == pytest.approx([0], abs=1e-6)
