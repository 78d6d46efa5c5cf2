"""Prints docs/opcodes.md from the emulator's tables. A test keeps the page equal to this."""

import textwrap

from longwave import _core

FAMILIES = {
    "Scalar": "s_",
    "Vector comparisons": "v_cmp",
    "Matrix": "v_mfma",
    "Packed": "v_pk_",
    "Other vector": "v_",
    "LDS": "ds_",
    "Vector memory and caches": "",
}

print("# Opcodes that the emulator knows\n")
print("Each vector opcode works in every encoding that LLVM has for it: e32, e64, DPP and SDWA.")
print("`python scripts/list_opcodes.py` prints this page.")
left = _core.known_opcodes()
for title, prefix in FAMILIES.items():
    names = " ".join(name for name in left if name.startswith(prefix))
    left = [name for name in left if not name.startswith(prefix)]
    print(f"\n## {title}\n\n{textwrap.indent(textwrap.fill(names, 96), '    ')}")
