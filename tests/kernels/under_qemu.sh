#!/usr/bin/env bash
# Cross-compiles the package for aarch64, and runs the NEON kernels' tests under qemu-user.
# Needs Debian 12's mmdebstrap, qemu-user and gcc-aarch64-linux-gnu, and a built checkout.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$PWD/build/aarch64

if [ ! -d "$work/packages" ]; then
    rm -rf "$work" && mkdir -p "$work"
    mmdebstrap --quiet --variant=extract --arch=arm64 \
        --include=python3,libpython3-dev,libstdc++6 bookworm "$work/root"
    python -m pip install --quiet --target "$work/packages" --only-binary=:all: \
        --python-version 3.11 --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
        numpy scipy protobuf threadpoolctl pillow tqdm pytest Cython setuptools
fi
rm -rf "$work/tree" && mkdir "$work/tree"
tar -c --exclude='*.so' setup.py pyproject.toml README.md LICENSE pycaffe_lite pyx cuda_src tests \
    | tar -x -C "$work/tree"

cd "$work/tree"
export PYTHONPATH=$work/packages QEMU_LD_PREFIX=$work/root
export CC="aarch64-linux-gnu-gcc -idirafter $work/root/usr/include -I$work/root/usr/include/python3.11"
qemu-aarch64 "$work/root/usr/bin/python3.11" setup.py -q build_ext --inplace
# The top conftest.py starts a second interpreter, which qemu cannot.
qemu-aarch64 "$work/root/usr/bin/python3.11" -m pytest --confcutdir tests/kernels \
    tests/kernels/test_tuned.py tests/kernels/test_merged.py -k neon "$@"
