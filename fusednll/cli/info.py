"""`python -m fusednll info`: what was built, what is chosen, and why anything is missing."""

import torch

from fusednll import _native
from fusednll.backends import cpu, disk_cache, selection
from fusednll.backends.cuda.kernels import precompiled_architectures
from fusednll.core import threads


def devices() -> list[torch.device]:
    return [torch.device("cpu"), *[torch.device("cuda", index) for index in range(torch.cuda.device_count())]]


def report() -> str:
    chosen = _native.instruction_sets[cpu.instruction_set]
    lines = [
        f"torch {torch.__version__}, {torch.get_num_threads()} CPU threads",
        f"CPU kernels: {chosen} (this processor runs {', '.join(_native.instruction_sets)})",
        f"OpenMP: {threads.OPENMP_RUNTIME or 'this torch has none, so the CPU kernels run on one thread'}",
        f"CUDA kernels: compiled at first use into {disk_cache.folder()}; the usual ones precompiled for "
        + (", ".join(f"sm_{each}" for each in precompiled_architectures()) or "no GPU"),
    ]
    for device in devices():
        title = f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device
        lines.append(f"{title}: uses {selection.requested() or selection.default_name(device)}")
        lines += [
            f"  {name:<10}{selection.obstacle(name, device) or 'available'}" for name in selection.NAMES
        ]
    if not torch.cuda.is_available():
        built = torch.version.cuda or torch.version.hip
        lines.append(f"GPU: {'torch finds none' if built else 'this torch is built for the CPU only'}")
    return "\n".join(lines)
