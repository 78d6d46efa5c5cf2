# shellcheck shell=bash
# What ./run, ./test and .ci/run share: system packages, and the build into .venv.
# The caller sets `root` to the checkout. Everything here talks on standard error.

# shellcheck disable=SC2154
venv=$root/.venv
build=$venv/build
python=${PYTHON:-python3}
emulator_packages=(clang-22 lld-22 llvm-22 llvm-22-dev)
compiler_packages=(lld-22 llvm-22-dev libmlir-22-dev mlir-22-tools)

say() { printf '%s\n' "$*" >&2; }
die() { say "$*" && exit 2; }
has_program() { command -v "$1" >/dev/null; }
has_nvcc() { PATH=${CUDA_HOME:-/usr/local/cuda}/bin:/usr/local/cuda/bin:$PATH has_program nvcc; }

has_header() {
  printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$1" |
    "${CXX:-c++}" -x c++ -E - >/dev/null 2>&1
}

# Whether the machine has what a Debian package gives, however it came by it.
has_package() {
  case $1 in
    g++) has_program "${CXX:-c++}" ;;
    python3-venv) "$python" -c 'import ensurepip' 2>/dev/null ;;
    python3-dev)
      "$python" -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' \
        2>/dev/null
      ;;
    libhwy-dev) has_header hwy/highway.h ;;
    libgtest-dev) has_header gtest/gtest.h ;;
    libgmock-dev) has_header gmock/gmock.h ;;
    lld-22) has_program ld.lld-22 ;;
    llvm-22) has_program llvm-objdump-22 ;;
    llvm-22-dev) [[ -f ${LLVM_ROOT:-/usr/lib/llvm-22}/include/llvm-c/Disassembler.h ]] ;;
    libmlir-22-dev) [[ -f ${LLVM_ROOT:-/usr/lib/llvm-22}/include/mlir/IR/OpBase.td ]] ;;
    mlir-22-tools) [[ -x ${LLVM_ROOT:-/usr/lib/llvm-22}/bin/mlir-tblgen ]] ;;
    *) has_program "$1" ;;
  esac
}

# Runs apt as root, or after a yes at a terminal.
apt_install() {
  local as_root=() answer
  has_program apt-get || return 1
  if ((EUID != 0)); then
    [[ -t 0 && -t 2 ]] && has_program sudo || return 1
    read -rp "Install $* with sudo apt-get? [y/N] " answer
    [[ $answer == [yY]* ]] || return 1
    as_root=(sudo)
  fi
  say "Installing $*"
  "${as_root[@]}" apt-get update -qq >&2 </dev/null || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "$@" >/dev/null </dev/null
}

# want PURPOSE PACKAGE...: installs those that are missing, or prints how to and fails.
want() {
  local purpose=$1 package missing=()
  shift
  for package; do has_package "$package" || missing+=("$package"); done
  ((${#missing[@]} == 0)) || apt_install "${missing[@]}" || {
    say "For $purpose: sudo apt-get install ${missing[*]}"
    return 1
  }
}

pip_install() { "$venv/bin/python" -m pip install --disable-pip-version-check "$@" </dev/null; }

# The items of a one-line list in pyproject.toml. Python 3.10 has no TOML reader.
listed_requirements() {
  sed -n "s/^$1 = //p" "$root/pyproject.toml" | grep -o '"[^"]*"' | tr -d '"'
}

make_venv() {
  local requirements
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
    die "Longwave needs Python 3.10 or later; set PYTHON to one."
  # Neither a venv nor a CMake build survives a move of the checkout.
  if [[ -f $venv/checkout && $(<"$venv/checkout") != "$root" ]]; then rm -rf "$venv"; fi
  [[ -x $venv/bin/pip ]] || "$python" -m venv "$venv"
  printf '%s\n' "$root" >"$venv/checkout"
  # Installed here, not by pip for one build, so that the next build is incremental.
  mapfile -t requirements < <(listed_requirements requires)
  pip_install -q "${requirements[@]}" 'cmake>=3.25' ninja >&2 ||
    die "pip could not install the build tools; its message is above."
}

# Changes when a new build would differ. Python sources are used in place, so they do not count.
fingerprint() (
  cd "$root" || exit
  {
    echo "$root"
    has_package libhwy-dev && echo highway
    has_package libmlir-22-dev && has_package mlir-22-tools && echo mlir
    ls /dev/nvidiactl /dev/kfd "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc" 2>/dev/null
    find CMakeLists.txt pyproject.toml cmake compiler emulator include src python/CMakeLists.txt \
      python/*.cpp -type f -print0 | LC_ALL=C sort -z | xargs -0 cksum
  } | cksum
)

built_backends() {
  sed -n 's/^LONGWAVE_BACKENDS:STRING=//p' "$build/CMakeCache.txt" 2>/dev/null || true
}

# Adds the emulator to what the machine would get anyway, unless the user chose the back ends.
want_emulator() {
  if [[ -v LONGWAVE_BACKENDS || $(built_backends) == *emu* ]]; then return; fi
  want "the emulator" "${emulator_packages[@]}" || exit 2
  export LONGWAVE_BACKENDS=hip,emu
  if [[ $(built_backends) == *cuda* ]] ||
    { [[ -e /dev/nvidiactl || -e /usr/lib/wsl/lib/libcuda.so.1 ]] && has_nvcc; }; then
    LONGWAVE_BACKENDS+=,cuda
  fi
}

# The AMD back end brings the compiler with it, where there is MLIR. This asks for it alone.
want_compiler() {
  if [[ -v LONGWAVE_COMPILER || -x $venv/bin/longwave-compile ]]; then return; fi
  want "the compiler" "${compiler_packages[@]}" || exit 2
  export LONGWAVE_COMPILER=ON
  rm -f "$venv/built"
}

is_built() {
  [[ -x $venv/bin/longwave && -f $venv/built && $(<"$venv/built") == "$(fingerprint)" ]] &&
    [[ ! -v LONGWAVE_BACKENDS || $(built_backends) == "$LONGWAVE_BACKENDS" ]]
}

# build_package EXTRAS TESTS: builds .venv/bin/longwave, with pip extras such as "[test]", and
# with CMake's tests configured if TESTS is ON.
build_package() {
  local log=$venv/build.log sources
  want "the build" g++ python3-venv python3-dev || exit 2
  want "faster CPU kernels (going on without)" libhwy-dev || true
  say "Building Longwave into $venv"
  make_venv
  sources=$(fingerprint)
  rm -f "$venv/built"
  if ! PATH=$venv/bin:$PATH pip_install -v --no-build-isolation -e "$root$1" \
    --config-settings "build-dir=$build" --config-settings "cmake.define.LONGWAVE_TESTS=$2" 2>&1 |
    tee "$log" | { grep --line-buffered -E '^ *\[[0-9]+/[0-9]+\]|warning:' >&2 || true; }; then
    grep -m 3 -A 8 -E 'CMake Error|error:|ERROR:' "$log" >&2 || true
    die "The build failed; the whole log is $log"
  fi
  printf '%s\n' "$sources" >"$venv/built"
  say "longwave is now $venv/bin/longwave"
}
