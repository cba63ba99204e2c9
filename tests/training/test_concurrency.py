"""Threads and processes."""

import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

import fusednll as fn
from fusednll.backends import errors, selection
from tests.training.cases import CASES, MASKED, POISSON, assert_same_bits, outcome


def test_concurrent_calls_give_the_bits_of_sequential_ones(kernel):
    jobs = [(case, case.inputs(kernel.device, 6000), upstream) for case in CASES for upstream in (1.0, 0.3)]

    def run(job):
        with fn.backend(kernel.name):
            return outcome(job[0].fused, *job[1:])

    expected = [run(job) for job in jobs]
    with kernel.passes(1), ThreadPoolExecutor(4) as pool:
        for found, wanted in zip(pool.map(run, jobs * 3), expected * 3, strict=True):
            assert_same_bits(found, wanted)


def test_a_long_cpu_kernel_releases_the_gil():
    x, done = torch.zeros(1 << 15).expand(1 << 11, -1), threading.Event()

    def losses():
        while not done.is_set():
            fn.poisson_nll_loss(x, x)

    # torch's getters release the GIL too, but only the kernel goes on working while another has it.
    worker = threading.Thread(target=losses)
    worker.start()
    try:
        clock = time.pthread_getcpuclockid(worker.ident)
        interval = sys.getswitchinterval()
        sys.setswitchinterval(1000)  # This thread now keeps the GIL, so the worker runs only native code.
        advances = []
        while len(advances) < 200 and not any(advances):
            time.sleep(0.002)
            begun, deadline = time.clock_gettime(clock), time.thread_time() + 0.02
            while time.thread_time() < deadline:
                pass
            advances.append(time.clock_gettime(clock) - begun > 0.002)
    finally:
        sys.setswitchinterval(interval)
        done.set()
        worker.join()
    assert any(advances)


def test_a_backend_or_a_mode_in_one_thread_does_not_reach_another():
    inputs = POISSON.inputs()

    def observe():
        return selection.request.name, type(POISSON.fused(*inputs).grad_fn)

    with ThreadPoolExecutor(1) as pool:
        expected = pool.submit(observe).result()
        with fn.backend("reference"), FlopCounterMode(display=False):
            assert pool.submit(observe).result() == expected


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_does_not_read_its_parents_error_flag():
    """A GPU's flag is pinned memory, which a child does not have."""
    inputs = POISSON.inputs()
    errors.flag(torch.device("cpu"))[0] = errors.code("gaussian_nll", "var")
    worker = multiprocessing.get_context("fork").Process(target=POISSON.fused, args=inputs)
    worker.start()
    worker.join()
    with pytest.raises(ValueError, match="earlier"):
        POISSON.fused(*inputs)
    assert worker.exitcode == 0


def masked_loss(samples):
    return MASKED.fused(*samples[0]).detach()


@pytest.mark.slow
def test_in_a_forked_data_loader_worker_after_the_parent_used_its_threads():
    samples = [MASKED.inputs(rows=50_000) for _ in range(2)]
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        expected = [masked_loss([sample]) for sample in samples]
        options = {"num_workers": 1, "timeout": 60, "multiprocessing_context": "fork"}
        assert_same_bits(list(DataLoader(samples, collate_fn=masked_loss, **options)), expected)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.slow
def test_importing_and_a_cpu_step_load_nothing_heavy_and_leave_the_gpu_alone():
    script = """
import sys, torch
before = set(sys.modules)
import fusednll
x = torch.ones(100_000, requires_grad=True)
fusednll.nll(fusednll.Poisson(x), x.detach()).backward()
heavy = {"triton", "scipy", "torch._dynamo", "torch.distributed.tensor"} & (set(sys.modules) - before)
assert not heavy, heavy
assert not torch.cuda.is_initialized()
assert not any(torch._C._cuda_hasPrimaryContext(index) for index in range(torch.cuda.device_count()))
"""
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stderr
