#!/usr/bin/env bash
# tools/on_aarch64.sh [Python's arguments]: cross-compiles the module for aarch64 Linux and runs Python under qemu.
# Needs Debian with g++-aarch64-linux-gnu and qemu-user, and pip, cmake, ninja and pybind11 on the path.
# Everything goes into build/aarch64, about 5 GB, since PyPI's torch for aarch64 brings the CUDA libraries.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$PWD/build/aarch64
root=$work/root
python=$root/usr/bin/emulated-python

unpack_python() {
  mkdir -p "$work"/apt/{lists,archives}/partial "$root"
  touch "$work/apt/status"
  # With a state of its own, apt leaves the system's packages and architectures alone.
  local apt=(apt-get --quiet=2 -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o "Dir::State=$work/apt" -o "Dir::State::status=$work/apt/status" -o "Dir::Cache=$work/apt")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends python3 libpython3-dev libstdc++6
  for package in "$work"/apt/archives/*.deb; do dpkg --extract "$package" "$root"; done
  # torch crashes on the host's description of its processors. qemu looks under $root first.
  mkdir -p "$root/proc"
  for ((core = 0; core < $(nproc --all); core++)); do
    printf '%s\t: %s\n' processor "$core" Features "fp asimd" "CPU implementer" 0x41 "CPU architecture" 8 \
      "CPU variant" 0x4 "CPU part" 0xd0c "CPU revision" 1
    echo
  done >"$root/proc/cpuinfo"
  # -0 makes this script sys.executable, so that child processes are emulated too.
  printf '#!/bin/sh\nexec qemu-aarch64 -cpu neoverse-n1 -L %q -0 %q %q "$@"\n' \
    "$root" "$python" "$root/usr/bin/python3" >"$python"
  chmod +x "$python"
}

install_packages() {
  local platforms=(--platform manylinux2014_aarch64)
  for minor in {18..28}; do platforms+=(--platform "manylinux_2_${minor}_aarch64"); done
  python -m pip install --quiet --target "$work/packages" --python-version "$version" "${platforms[@]}" \
    --only-binary :all: --no-compile torch numpy scipy expecttest hypothesis mpmath pytest
}

[ -x "$python" ] || unpack_python
version=$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')
[ -d "$work/packages" ] || install_packages

export CXX=aarch64-linux-gnu-g++ # Also for users' families, which are compiled at run time.
cmake -S . -B "$work/cmake" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 "-DCMAKE_CXX_FLAGS=-idirafter $root/usr/include" \
  "-DCMAKE_LIBRARY_OUTPUT_DIRECTORY=$work/products" "-DPython_EXECUTABLE=$python" \
  "-DPython_INCLUDE_DIR=$root/usr/include/python$version" "-Dpybind11_DIR=$(python -m pybind11 --cmakedir)"
cmake --build "$work/cmake"

# A copy of the checkout, whose own package holds the build for this machine.
rm -rf "$work/checkout" && mkdir "$work/checkout"
git ls-files --cached --others --exclude-standard -z | xargs -0 cp --parents --preserve=timestamps -t "$work/checkout"
cp -r "$work/products/." "$work/checkout/fusednll"
cd "$work/checkout"
PYTHONPATH=$work/packages:$PWD exec "$python" "$@"
