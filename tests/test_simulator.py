"""The simulator itself, on tiny kernels whose right answers are known."""

import functools
import struct
from fractions import Fraction

import numpy as np
import pytest
import scipy.special
import torch

from fusednll.backends.cuda import nvrtc
from tests.simulator import machine, rounding
from tests.simulator.machine import Kernel, KernelFault
from tests.support.backends import needs_simulator

pytestmark = needs_simulator

THREADS = 128
C_TYPES = {
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "uint16": "unsigned short",
    "int32": "int",
    "uint32": "unsigned",
    "int64": "long long",
    "uint64": "unsigned long long",
    "float32": "float",
    "float64": "double",
}


@functools.cache
def compiled(source):
    return nvrtc._compile(source, ("-arch=sm_90", "--fmad=false"))


def kernel_of(body, **arrays):
    """`body` sees each array under its name, and its thread's index in the grid as `i`."""
    pointers = ", ".join(f"{C_TYPES[array.dtype.name]}* {name}" for name, array in arrays.items())
    index = "unsigned i = blockIdx.x * blockDim.x + threadIdx.x;"
    return Kernel(compiled(f'extern "C" __global__ void k({pointers}) {{ {index} {body} }}'), "k")


def launch(body, blocks=1, sample=False, shared_bytes=0, **arrays):
    memory = [(array.ctypes.data, array.nbytes) for array in arrays.values()]
    parameters = b"".join(struct.pack("<Q", address) for address, _ in memory)
    return kernel_of(body, **arrays).run(blocks, THREADS, parameters, memory, sample, shared_bytes)


def evaluate(expressions, dtype, **inputs):
    """A row for each C expression of the inputs' elements."""
    (count,) = {len(array) for array in inputs.values()}
    out = np.zeros((len(expressions), count), dtype)
    reads = "".join(f"auto {name} = {name}s[i];" for name in inputs)
    writes = "".join(f"out[{row * count} + i] = {text};" for row, text in enumerate(expressions))
    arrays = {f"{name}s": array for name, array in inputs.items()}
    launch(f"if (i >= {count}) return; {reads} {writes}", -(-count // THREADS), out=out, **arrays)
    return out


def check_exact(expected, dtype, **inputs):
    for (text, right), found in zip(expected.items(), evaluate(expected, dtype, **inputs), strict=True):
        np.testing.assert_array_equal(found, np.asarray(right).astype(dtype), err_msg=text)


def ulps(found, truth):
    """As CUDA counts them: from the correctly rounded result."""
    rounded = truth.astype(found.dtype)
    return np.abs(found - rounded) / np.spacing(np.abs(rounded))


@pytest.fixture
def random():
    with np.errstate(all="ignore"):
        yield np.random.default_rng(0)


def any_bits(random, dtype, count=2000):
    return np.frombuffer(random.bytes(count * np.dtype(dtype).itemsize), dtype).copy()


def integers(random, dtype):
    """Of every magnitude."""
    x = any_bits(random, dtype)
    return x >> random.integers(0, 8 * x.itemsize, x.size).astype(dtype)


def reals(random, dtype):
    """Of every magnitude, then ordinary ones, with the special values among both."""
    x = np.concatenate([any_bits(random, dtype, 1000), random.normal(0, 9, 1000).astype(dtype)])
    limits = np.finfo(dtype)
    special = [0.0, -0.0, 1, np.inf, -np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal]
    x[random.choice(x.size, 400)] = random.choice(special, 400)
    return np.where(np.isnan(x), np.nan, x)  # numpy's fmin treats a signalling NaN differently.


# Results


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_integer_arithmetic(random, dtype):
    x, y = integers(random, dtype), integers(random, dtype)
    y[(y == 0) | (y == -1)] = 3
    bits = 8 * x.itemsize
    shift = y & bits - 1
    high = {"int32": "__mulhi", "uint32": "__umulhi", "int64": "__mul64hi", "uint64": "__umul64hi"}[dtype]
    expected = {
        "x - y": x - y,
        "x * y + 5": x * y + 5,
        "y - x * 4": y - x * 4,
        "x * 8 - y": x * 8 - y,
        "x / y": (x - np.fmod(x, y)) // y,
        "x % y": np.fmod(x, y),
        "x / 7": (x - np.fmod(x, 7)) // 7,
        f"x >> (y & {bits - 1})": x >> shift,
        f"x << (y & {bits - 1})": x << shift,
        "min(x + y, x * 3)": np.minimum(x + y, x * 3),
        "max(x, y)": np.maximum(x, y),
        "x <= y": x <= y,
        "(x & y) | (~x & 5)": x & y | ~x & 5,
        f"{high}(x, y)": x.astype(object) * y.astype(object) >> bits,
    }
    check_exact(expected, dtype, x=x, y=y)


def test_bit_operations(random):
    x, y = integers(random, "uint32"), any_bits(random, "uint32")
    x_bytes, y_bytes = (z.view(np.uint8).reshape(-1, 4).astype(np.uint32) for z in (x, y))
    expected = {
        "__popc(x)": [int(z).bit_count() for z in x],
        "__clz(x)": [32 - int(z).bit_length() for z in x],
        "__ffs(x)": [(int(z) & -int(z)).bit_length() for z in x],
        "__brev(x)": [int(f"{z:032b}"[::-1], 2) for z in x],
        "__byte_perm(x, y, 0x5140)": x & 255 | (y & 255) << 8 | (x >> 8 & 255) << 16 | y >> 8 << 24,
        "__dp4a(x, y, 9u)": (x_bytes * y_bytes).sum(1) + 9,
        "__funnelshift_l(x, y, x)": (y.astype(np.uint64) << 32 | x) << x % 32 >> 32,
        "(signed char)(y >> 8)": (y >> 8).astype(np.int8),
        "x & ((1u << y % 32) - 1)": x & (1 << y % 32) - 1,
    }
    check_exact(expected, "uint32", x=x, y=y)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_correctly_rounded_operations(random, dtype):
    x, y = reals(random, dtype), reals(random, dtype)
    expected = {
        "x - fabs(y)": x - abs(y),
        "x * y": x * y,
        "x / y": x / y,
        "1 / x": 1 / x,
        "sqrt(x)": np.sqrt(x),
        "fmin(x, y)": np.fmin(x, y),
        "fmax(x, y)": np.fmax(x, y),
        "floor(x)": np.floor(x),
        "rint(x)": np.rint(x),
        "x < y": x < y,
        "!(x >= y)": ~(x >= y),
        "x != y": x != y,
    }
    check_exact(expected, dtype, x=x, y=y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mode", rounding.MODES)
def test_fma_rounds_once(random, dtype, mode):
    a, b = random.normal(size=(2, 900)).astype(dtype)
    c = (-a * b * np.repeat([1, 1e-9, 1e9], 300)).astype(dtype)
    # Products that fall halfway between two floats, so that a tiny addend decides. Then subnormal results.
    a[:100], b[:100] = 1 + (2 * np.arange(100) + 1) * np.finfo(dtype).eps, 1.5
    c[:100] = random.choice([-1e-35, 1e-35], 100)
    a[300:400] *= np.finfo(dtype).tiny
    c[300:400] *= np.finfo(dtype).tiny
    found = (rounding.fma32 if dtype is np.float32 else rounding.fma64)(a, b, c, mode)
    for row in zip(a, b, c, found, np.nextafter(found, -np.inf), np.nextafter(found, np.inf), strict=True):
        x, y, z, result, below, above = map(Fraction, map(float, row))
        exact = x * y + z
        if mode == "RN":
            assert abs(result - exact) <= min(abs(below - exact), abs(above - exact))
        elif mode == "RM" or (mode == "RZ" and exact > 0):
            assert result <= exact < above
        else:
            assert below < exact <= result


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_mathematical_library(random, dtype):
    """Within the errors that CUDA documents. In expf, the unit alone may use up those 2 ulps."""
    x = np.exp(random.uniform(-8, 4, 2000)).astype(dtype)
    wide = x.astype(np.longdouble)
    limits = {
        "exp(x)": (np.exp(wide), 3 if dtype == "float32" else 1),
        "log(x)": (np.log(wide), 1),
        "log1p(x)": (np.log1p(wide), 1),
        "sin(x)": (np.sin(wide), 2),
        "cos(x * 1048576)": (np.cos(wide * 2**20), 2),  # Its slow path reads a table and uses the stack.
        "lgamma(x + 3)": (scipy.special.gammaln((x + 3).astype(float)), 6),
        "cyl_bessel_i0(x)": (scipy.special.i0(x.astype(float)), 6),
    }
    for (text, (truth, limit)), found in zip(limits.items(), evaluate(limits, dtype, x=x), strict=True):
        assert ulps(found, truth).max() <= limit, text


def ptx(instruction, result, *arguments):
    """A C expression for one PTX instruction. Each of the others is a (constraint, C text) pair."""
    places = ", ".join(f"%{place}" for place in range(len(arguments) + 1))
    inputs = ", ".join(f'"{constraint}"({text})' for constraint, text in arguments)
    return (
        f'[&] {{ {result[1]} r; asm("{instruction} {places};" : "={result[0]}"(r) : {inputs}); return r; }}()'
    )


def test_the_special_function_unit_is_as_wrong_as_allowed(random):
    x = np.exp(random.uniform(-4, 4, 2000)).astype(np.float32)
    x[:3] = 0, 1, 1e-40
    names = ["ex2", "lg2", "rcp", "rsqrt", "sqrt"]
    found = evaluate(
        [ptx(f"{name}.approx.ftz.f32", ("f", "float"), ("f", "x")) for name in names], "float32", x=x
    )
    at_zero = [1, -np.inf, np.inf, np.inf, 0]
    assert found[:, :3].T.tolist() == [at_zero, [2, 0, 1, pytest.approx(1), pytest.approx(1)], at_zero]
    (ex2, lg2, rcp, rsqrt, sqrt), x = found[:, 3:], x[3:].astype(float)
    errors_over_bounds = [
        (ex2.view(np.int32) - np.exp2(x).astype(np.float32).view(np.int32)) / 2,
        (lg2 - np.log2(x)) / np.maximum(abs(np.log2(x)), 1) / 2**-22,
        (rcp - 1 / x) / np.spacing((1 / x).astype(np.float32)),
        (rsqrt * np.sqrt(x) - 1) / 2**-22.9,
        (sqrt / np.sqrt(x) - 1) / 2**-23,
    ]
    for name, error in zip(names, errors_over_bounds, strict=True):
        assert -1 <= error.min() < -0.9 and 0.9 < error.max() <= 1, name


@pytest.mark.parametrize("dtype", [name for name in C_TYPES if "int" in name])
def test_integers_convert(random, dtype):
    x = integers(random, dtype)
    check_exact({"(float)x": x.astype(np.float32), "(double)x": x.astype(np.float64)}, "float64", x=x)


def test_reals_convert(random):
    x = reals(random, "float32")
    x = x[~np.isnan(x)]
    half, brain = (
        torch.from_numpy(x).to(dtype).view(torch.uint16).numpy() for dtype in (torch.half, torch.bfloat16)
    )
    short, single = ("h", "unsigned short"), ("f", "float")
    expected = {
        ptx("cvt.rn.f16.f32", short, ("f", "x")): half,
        ptx("cvt.rn.bf16.f32", short, ("f", "x")): brain,
        ptx("cvt.rn.bf16.f64", short, ("d", "(double)x")): brain,
        ptx("cvt.rn.bf16x2.f32", ("r", "unsigned"), ("f", "x"), ("f", "0.f")): brain.astype(np.uint32) << 16,
        ptx("cvt.f32.f16", single, ("h", "h")): half.view(np.float16),
        "__float2int_rz(x)": np.trunc(x.astype(float)).clip(-(2**31), 2**31 - 1),
    }
    check_exact(expected, "float64", x=x, h=half)


def test_switches_and_arrays_on_the_stack(random):
    which, x = random.integers(0, 9, 256, np.int32), random.uniform(1, 2, 256).astype(np.float32)
    cases = "".join(f"case {n}: x[i] = table[which[i + 1 & 255] + {n}] / {n + 3}; break;" for n in range(8))
    body = f"""
      float table[64];
      _Pragma("unroll 1") for (int j = 0; j < 64; ++j) table[j] = x[i] * j;
      switch (which[i]) {{ {cases} }}
    """
    expected = np.where(which < 8, x * np.float32(np.roll(which, -1) + which) / np.float32(which + 3), x)
    assert kernel_of(body, x=x, which=which).stack_bytes == 256
    assert launch(body, 2, x=x, which=which).opcodes["BRX"] > 0
    np.testing.assert_array_equal(x, expected)


def test_warps_and_blocks_agree(random):
    x = random.integers(0, 200, (4 * THREADS,), np.uint32)
    warps, blocks = x.reshape(-1, 32), x.reshape(-1, THREADS)
    expected = {
        "__shfl_sync(~0u, x, 5)": warps[:, 5].repeat(32),
        "__shfl_down_sync(~0u, x, 1, 16)": x.reshape(-1, 16)[:, [*range(1, 16), 15]].ravel(),
        "__shfl_up_sync(~0u, x, 1)": warps[:, [0, *range(31)]].ravel(),
        "__ballot_sync(~0u, x & 1)": ((warps & 1) << np.arange(32)).sum(1).repeat(32),
        "__any_sync(~0u, x < 5)": (warps < 5).any(1).repeat(32),
        "__reduce_add_sync(~0u, x)": warps.sum(1).repeat(32),
        "__syncthreads_count(x < 50)": (blocks < 50).sum(1).repeat(THREADS),
        "__syncthreads_or(x == 7) != 0": (blocks == 7).any(1).repeat(THREADS),
        "__syncthreads_and(x != 7) != 0": (blocks != 7).all(1).repeat(THREADS),
    }
    check_exact(expected, "uint32", x=x)


def test_shuffles_after_divergence(random):
    """Where the compiler cannot tell that a warp is whole, it tests for that and keeps a second path."""
    body = """
      for (int row = threadIdx.x / 32; row < rows[0]; row += 4) {
        int sum = 0;
        for (int j = threadIdx.x % 32; j < lengths[row]; j += 32) sum += j;
        for (int step = 1; step < rows[1]; step *= 2) sum += __shfl_xor_sync(~0u, sum, step);
        if (threadIdx.x % 32 == 0) out[row] = sum;
      }
      if (i % 32 < 16) out[10 + i] = __shfl_xor_sync(0xffff, i, 1);
      __syncwarp();
    """
    lengths, out = random.integers(0, 200, 10, np.int32), np.zeros(10 + THREADS, np.int32)
    launch(body, rows=np.int32([10, 32]), lengths=lengths, out=out)
    i = np.arange(THREADS)
    np.testing.assert_array_equal(out, [*(lengths * (lengths - 1) // 2), *np.where(i % 32 < 16, i ^ 1, 0)])


def test_a_struct_of_parameters_indexed_at_run_time_and_a_call():
    source = """
      struct Arguments { double* out; short table[8]; };
      __device__ __noinline__ double inverse(double x) { return x > 0 ? 1 / x : x; }
      extern "C" __global__ void k(const __grid_constant__ Arguments a) {
        if (threadIdx.x % 3) a.out[threadIdx.x] = inverse(a.table[threadIdx.x % 8]);
      }
    """
    out, table, i = np.zeros(THREADS), np.arange(-3, 13, 2), np.arange(THREADS)
    parameters = struct.pack("<Q8h", out.ctypes.data, *table)
    Kernel(compiled(source), "k").run(1, THREADS, parameters, [(out.ctypes.data, out.nbytes)])
    np.testing.assert_array_equal(out, np.where(table > 0, 1 / table, table)[i % 8] * (i % 3 != 0))


SUM = """
  extern __shared__ double warps[];
  __shared__ bool last;
  double sum = 0;
  for (; i < 50000; i += gridDim.x * blockDim.x) sum += x[i];
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x == 0) {
    partial[blockIdx.x] = warps[0] + warps[1] + warps[2] + warps[3];
    __threadfence();
    last = atomicInc(counter, gridDim.x - 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (last && threadIdx.x == 0) {
    for (int block = 0; block < gridDim.x; ++block) out[0] += __ldcg(partial + block);
    out[1] = blockIdx.x;
  }
"""


def sum_in_blocks(blocks, sample):
    arrays = {"x": np.arange(50000.0), "partial": np.zeros(blocks), "out": np.zeros(2)}
    counter = np.zeros(1, np.uint32)
    result = launch(SUM, blocks, sample, shared_bytes=32, counter=counter, **arrays)
    return result, arrays, counter


def test_the_last_block_finishes_a_sum(monkeypatch):
    monkeypatch.setattr(machine, "BATCH_THREADS", 16 * THREADS)
    _, arrays, counter = sum_in_blocks(40, sample=False)
    total, last = arrays["out"]
    assert total == arrays["x"].sum() and counter[0] == 0
    assert last != 39


# Counts


def test_a_sample_is_scaled_to_the_grid_and_leaves_counters_alone():
    whole, _, _ = sum_in_blocks(300, sample=False)
    sampled, arrays, counter = sum_in_blocks(300, sample=True)
    ran = np.flatnonzero(arrays["partial"])
    assert len(ran) == machine.SAMPLED_BLOCKS and np.diff(ran).max() < 2 * 300 / len(ran)
    assert sampled.instructions == pytest.approx(whole.instructions, rel=0.03)
    assert counter[0] == 0


def test_straight_code_counts_each_instruction_for_every_thread():
    body, x = "x[i] += 1;", np.zeros(3 * THREADS, np.float32)
    result, listing = launch(body, 3, x=x), kernel_of(body, x=x).listing
    length = listing.index("EXIT") + 1
    assert result.profile == [x.size] * length + [0] * (len(listing) - length)
    assert result.instructions == result.opcodes.total() == length * x.size
    assert result.opcodes["LDG.E"] == x.size


def test_a_diverged_warp_pays_for_each_path_and_then_reconverges():
    body = """
      float y = x[i];
      _Pragma("unroll 1") for (int n = 0; n < trips[i]; ++n) y = __sinf(y);
      x[i] = __log2f(y / x[i]);
    """
    trips, x = np.zeros(THREADS, np.int32), np.ones(THREADS, np.float32)
    trips[[0, 1, 40]] = 5, 2, 3
    x[[1, 70]] = 1e-40  # These threads call the slow path of division, which lies after the kernel's end.
    opcodes = launch(body, x=x, trips=trips).opcodes
    assert opcodes["MUFU.SIN"] == 32 * (5 + 3)
    assert opcodes["CALL.REL.NOINC"] == 32 * 2
    assert opcodes["MUFU.LG2"] == opcodes["STG.E"] == THREADS


# Faults

SHARED = "__shared__ volatile int s[128];"
FAULTS = {
    "x[i + 1] = 1;": r"global access of 4 bytes at 0x\w+ is out of bounds, in `STG.*block 1, thread 127",
    "x[i] = x[(int)i - 1];": "global access .* out of bounds, in `LDG.*block 0, thread 0",
    "if (i == 133) *(int2*)(x + i) = {1, 2};": "misaligned global access of 8 bytes.*block 1, thread 5",
    SHARED + "s[threadIdx.x + 1] = 1;": "shared access .* out of bounds.*thread 127",
    "volatile int a[4]; a[x[i] + i % 5] = 1;": "local access .* out of bounds",
    SHARED + "s[threadIdx.x] = i; x[i] = s[threadIdx.x ^ 32];": "race.*LDS",
    SHARED + "x[i] = s[threadIdx.x ^ 32]; s[threadIdx.x] = i;": "race.*STS",
    SHARED + "s[threadIdx.x % 32] = i;": "race.*STS",
    "if (threadIdx.x < 64) { x[i] = 1; __syncthreads(); x[i ^ 32] = 2; }": "divergent barrier",
    "if (i == 3) return; x[i] = __shfl_xor_sync(~0u, i, 1);": "divergent shuffle: lane 3.*block 0, thread 2",
    "x[i] = __match_any_sync(~0u, x[i]);": "unknown instruction MATCH",
    "atomicAdd((float*)x + i, 1.f);": "unknown modifier F32",
    "x[i] = clock();": "unknown special register",
    "if (x[i] == 0) __trap();": "trapped",
}


@pytest.mark.parametrize("body", FAULTS)
def test_a_fault_is_caught(body):
    with pytest.raises(KernelFault, match=FAULTS[body]):
        launch(body, 2, x=np.zeros(2 * THREADS, np.int32))


def test_shared_memory_starts_as_poison():
    x = np.zeros(THREADS)
    launch("__shared__ volatile double s[128]; x[i] = s[i];", x=x)
    assert np.isnan(x).all()


def test_parameters_of_the_wrong_size_are_refused():
    with pytest.raises(ValueError, match="takes 8 bytes of parameters, not 4"):
        kernel_of("x[i] = 1;", x=np.zeros(1)).run(1, THREADS, bytes(4), [])
