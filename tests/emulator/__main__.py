"""`python -m tests.emulator [pytest arguments]`: the suite under ASan and UBSan, with CUDA emulated."""

import fcntl
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pybind11

SOURCE = Path(__file__).parent
BUILD = SOURCE.parents[1] / "build" / "emulator"
COMPILER = os.environ.get("CXX", "g++")
# A -k or -m on the command line comes later, and so replaces the one here.
SELECTION = ["-k", "on_cuda or on_baseline or on_avx", "-m", "not slow", "-p", "tests.emulator.rotation"]


def build() -> Path:
    configure = [
        *("cmake", "-S", SOURCE, "-B", BUILD, "-G", "Ninja", "--log-level=WARNING"),
        f"-DCMAKE_CXX_COMPILER={COMPILER}",
        f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={BUILD}",
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
    ]
    # The environment's own cmake and ninja, even if it was not activated.
    environment = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    BUILD.mkdir(parents=True, exist_ok=True)
    with (BUILD / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Two builds in one folder would corrupt it.
        for command in (configure, ["cmake", "--build", BUILD]):
            if status := subprocess.run(command, env=environment).returncode:
                sys.exit(status)
    return BUILD / f"_native{sysconfig.get_config_var('EXT_SUFFIX')}"


def sanitized_environment(module: Path) -> dict[str, str]:
    # Python links neither library. ASan must come first, and looks for C++'s `throw` as it starts.
    libraries = [
        subprocess.check_output([COMPILER, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    # Python leaks by design. Recording a stack at each allocation would slow everything down.
    options = "detect_leaks=0:abort_on_error=1:allocator_may_return_null=1:malloc_context_size=0"
    # The default quarantine of 256 MiB has most allocations fault in new pages. A test frees far less.
    options += ":quarantine_size_mb=16:allocator_release_to_os_interval_ms=-1"
    return os.environ | {
        "FUSEDNLL_TEST_NATIVE": str(module),
        "FUSEDNLL_TEST_EMULATOR": str(BUILD / "libemulator.so"),
        "CUDA_VISIBLE_DEVICES": "",
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": f"{options}:{os.environ.get('ASAN_OPTIONS', '')}",
        "UBSAN_OPTIONS": "print_stacktrace=1:abort_on_error=1",
    }


if __name__ == "__main__":
    # pytest's default capture would swallow a sanitizer's report along with the process.
    command = [sys.executable, "-m", "pytest", "--capture=sys", *SELECTION, *sys.argv[1:]]
    os.execve(sys.executable, command, sanitized_environment(build()))
