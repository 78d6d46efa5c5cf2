#!/usr/bin/env bash
# Builds the release wheels into dist/, for manylinux_2_28 on x86-64, with every kernel inside.
# It needs Debian 12 and micromamba, and no card. A second run builds only what has changed.
set -euo pipefail
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
source "$root/scripts/setup.sh"
(($# == 0)) || die "scripts/build_wheels.sh takes no arguments."

has_program micromamba || die "The wheels need micromamba, which fetches their toolchain."
want "the wheels" g++ libhwy-dev clang-22 "${compiler_packages[@]}" || exit 2
unset LONGWAVE_BACKENDS LONGWAVE_COMPILER LONGWAVE_SAMPLED_TARGETS
# sm_86 and sm_89 run sm_80's code, and later cards their own family's.
export LONGWAVE_CUDA_TARGETS="80;90;100;120"

work=$root/build-wheels
toolchain=$work/toolchain
sysroot=$toolchain/x86_64-conda-linux-gnu/sysroot
# nanobind has a stable ABI from 3.12. Its split mode reaches further back, but needs a shared
# libstdc++, and manylinux_2_28's is too old for C++20.
pythons=(3.10 3.11 3.12)

# environment FOLDER PACKAGE...
environment() {
  [[ -f $1/complete ]] && return
  micromamba create -q -y -p "$1" --override-channels -c conda-forge "${@:2}"
  touch "$1/complete"
}

say "== The toolchain"
environment "$toolchain" gxx_impl_linux-64=12 sysroot_linux-64=2.28 cuda-version=13.0 \
  cuda-nvcc-impl cuda-cudart-static cmake ninja patchelf
# conda-forge's Highway needs a newer libgcc than manylinux_2_28 has.
ln -sfn /usr/include/hwy "$sysroot/usr/include/hwy"
for version in "${pythons[@]}"; do environment "$work/python$version" "python=$version" pip; done
# One copy for every Python, so that no include path changes, and the engine compiles once.
mapfile -t requirements < <(listed_requirements requires)
[[ -d $work/tools ]] ||
  "$work/python${pythons[0]}/bin/python" -m pip install -q --target "$work/tools" \
    "${requirements[@]}" auditwheel
export PYTHONPATH=$work/tools CMAKE_PREFIX_PATH=$work/tools CMAKE_GENERATOR=Ninja
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
export PATH=$PATH:$toolchain/bin

# Of the code that a wheel holds, or has compiled in.
licences=$work/third-party
mkdir -p "$licences"
cp "$work"/tools/nanobind-*.dist-info/licenses/LICENSE "$licences/nanobind"
cp "$work"/tools/nlohmann_json-*.dist-info/licenses/LICENSE "$licences/nlohmann-json"
sed '/\*\//q' "$work/tools/nanobind/ext/robin_map/include/tsl/robin_map.h" >"$licences/robin-map"
cp /usr/share/doc/libhwy-dev/copyright "$licences/highway"

say "== The scheduling compiler, which generates AMD's GEMMs and links this machine's LLVM"
"$toolchain/bin/cmake" -S "$root" -B "$work/compiler" --log-level=WARNING \
  -DLONGWAVE_BACKENDS=cpu -DLONGWAVE_COMPILER=ON
"$toolchain/bin/cmake" --build "$work/compiler" --target longwave-compile

# libgcc stays shared. glibc unwinds a daemon thread with it at exit, and a second unwinder aborts.
export CXX=$toolchain/bin/x86_64-conda-linux-gnu-g++ LDFLAGS=-static-libstdc++
export CUDACXX=$toolchain/bin/nvcc CUDAHOSTCXX=$CXX CMAKE_EXECUTABLE=$toolchain/bin/cmake
rm -rf "$work/unrepaired" "$work/repaired"
for version in "${pythons[@]}"; do
  say "== Python $version"
  settings=(
    "build-dir=$work/engine"
    "wheel.license-files=LICENSE;${licences#"$root"/}/*"
    "cmake.define.LONGWAVE_BACKENDS=cuda,hip"
    "cmake.define.LONGWAVE_COMPILER=$work/compiler/compiler/longwave-compile"
    "cmake.define.CMAKE_REQUIRE_FIND_PACKAGE_hwy=ON"
    "cmake.define.hwy_DIR=/usr/lib/x86_64-linux-gnu/cmake/hwy"
  )
  if [[ $version == "${pythons[-1]}" ]]; then settings+=("wheel.py-api=cp${version/./}"); fi
  # The cache names the last Python. Objects outlive it.
  rm -f "$work/engine/CMakeCache.txt"
  "$work/python$version/bin/python" -m pip wheel -v --no-deps --no-build-isolation \
    --wheel-dir "$work/unrepaired" "${settings[@]/#/--config-settings=}" "$root"
done

say "== auditwheel"
"$work/python${pythons[0]}/bin/python" -m auditwheel repair --only-plat \
  --plat manylinux_2_28_x86_64 --wheel-dir "$work/repaired" "$work"/unrepaired/*.whl

# A module links even with a symbol missing, so only an import shows that.
for version in "${pythons[@]}"; do
  interpreter=$work/python$version/bin/python
  "$interpreter" -m pip install -q --no-deps --upgrade --target "$work/installed$version" \
    "$work"/repaired/*-"cp${version/./}"-*.whl
  PYTHONPATH=$work/installed$version/longwave "$interpreter" -c 'import _core'
done
mkdir -p "$root/dist"
cp "$work"/repaired/*.whl "$root/dist"
