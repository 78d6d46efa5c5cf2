# ruff: noqa: F821
"""lit supplies `config` and `lit_config`, and CTest the parameters."""

import os
from pathlib import Path

import lit.formats

config.name = "compiler"
config.suffixes = [".mlir"]
config.excludes = ["Inputs"]
config.test_format = lit.formats.ShTest()
config.test_source_root = str(Path(__file__).parent)
config.test_exec_root = lit_config.params["output"]
config.environment["PATH"] = lit_config.params["path"] + os.pathsep + os.environ["PATH"]
config.substitutions += [
    ("%examples", f'"{Path(__file__).parents[2]}/examples/compiler"'),
    ("%interpret", "--transform-interpreter=entry-point=wave_schedule"),
]
