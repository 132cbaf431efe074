#!/bin/bash
# Run the engine's tests and the demo on an emulated 64-bit Arm CPU: benchmarks/arm.sh [DIRECTORY]
#
# Requires micromamba, a Python with pip, and Debian's qemu-user and libc6-arm64-cross. DIRECTORY caches the Arm Python,
# its packages and the compiled kernels for the next run. Emulation checks correctness only, not speed.
set -euo pipefail

project_directory=$(cd "$(dirname "$0")/.." && pwd)
prefix=$(realpath -m "${1:-${TMPDIR:-/tmp}/foldwise-arm}")
python_version=$(cat "$project_directory/.python-version")
site_packages=$prefix/lib/python$python_version/site-packages

if [ ! -d "$prefix/bin" ]; then
    micromamba create -y -q -p "$prefix" --platform linux-aarch64 -c conda-forge "python=$python_version" libstdcxx
fi
if [ ! -d "$site_packages/numba" ]; then
    mapfile -t dependencies < <(python3 -c '
import sys, tomllib
print(*tomllib.load(open(sys.argv[1], "rb"))["project"]["dependencies"], sep="\n")' "$project_directory/pyproject.toml")
    python3 -m pip install -q --no-compile --target "$site_packages" \
        --python-version "$python_version" --only-binary :all: \
        --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
        "${dependencies[@]}" hypothesis pandas pytest pytest-timeout pytest-xdist
fi

# Tests start subprocesses through sys.executable, so that must be a wrapper that the host can execute.
emulated_python=$prefix/bin/emulated-python
cat > "$emulated_python" <<END
#!/bin/sh
exec qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu \\
    -0 "$emulated_python" "$prefix/bin/python$python_version" "\$@"
END
chmod +x "$emulated_python"

unset NUMBA_CPU_NAME NUMBA_CPU_FEATURES OPENBLAS_CORETYPE
export PYTHONPATH=$project_directory/src NUMBA_CACHE_DIR=$prefix/kernels
"$emulated_python" -c '
import platform
from foldwise.engine.simd import cpu
print(platform.machine(), cpu.LANES, "lanes")'
cd "$project_directory"
# The compilation cache's tests would compile the engine several more times, and do not depend on the CPU.
"$emulated_python" -m pytest -q -p no:cacheprovider --timeout 0 tests/engine --ignore tests/engine/test_jit.py
cd "$(mktemp -d)"
"$emulated_python" -m foldwise demo
