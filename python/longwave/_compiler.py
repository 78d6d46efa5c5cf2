"""Runs longwave-compile, which is a program of its own so that the engine never loads MLIR."""

import json
import shutil
import subprocess
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def find_compiler() -> str | None:
    name = "longwave-compile"
    return shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name)


def compile_file(
    source: Path,
    output: Path,
    target: str,
    schedule: str | None = None,
    transform: Path | None = None,
    symbols: Mapping[str, object] | None = None,
) -> list[dict[str, Any]]:
    """Writes `output`, and says how to launch each kernel in it."""
    program = find_compiler()
    if program is None:
        raise RuntimeError(
            "this build has no compiler; install libmlir-22-dev, mlir-22-tools, llvm-22-dev and "
            "lld-22, and build with LONGWAVE_COMPILER=ON"
        )
    command = [program, f"--target={target}", f"-o={output}"]
    command += [f"--schedule={schedule}"] if schedule else []
    command += [f"--transform={transform}"] if transform else []
    command += [f"--set={name}={value}" for name, value in (symbols or {}).items()]
    done = subprocess.run([*command, "--", source], capture_output=True, errors="replace")
    if done.returncode == 2:
        raise ValueError("; ".join(done.stderr.splitlines()))
    if done.returncode != 0:
        raise RuntimeError(f"the compiler failed on {source}: {done.stderr.strip()}")
    return [json.loads(line) for line in done.stdout.splitlines()]
