"""The KV cache's codecs on their own: "turbo2", "turbo3", "turbo4" and "q8_0"."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import _checks, _core

if TYPE_CHECKING:  # NumPy takes longer to import than all the rest, and most commands need none.
    import numpy as np
    import numpy.typing as npt

__all__ = ["decode", "encode"]


def encode(vectors: npt.ArrayLike, codec: str, *, qjl: bool = False) -> npt.NDArray[np.uint8]:
    """From float32 [n, d] to uint8 [n, bytes], for d of 32, 64, 128 or 256.

    `qjl` adds a bit a value that makes inner products unbiased, at the price of more variance.
    """
    import numpy as np

    values = np.ascontiguousarray(vectors, np.float32)
    if values.ndim != 2:
        raise ValueError(f"the vectors have shape {values.shape}; it must be [n, d]")
    if not np.isfinite(values).all():
        raise ValueError("the vectors hold NaN or infinity, which no codec can keep")
    coder = _core.Codec(codec, values.shape[1], qjl)
    codes = np.empty((len(values), coder.vector_bytes), np.uint8)
    coder.encode(values, codes)
    return codes


def decode(
    codes: npt.ArrayLike, codec: str, d: int, *, qjl: bool = False
) -> npt.NDArray[np.float32]:
    """From what `encode` gave, with the same `codec` and `qjl`, to float32 [n, d]."""
    import numpy as np

    coder = _core.Codec(codec, _checks.integer("d", d, 1), qjl)
    packed = np.ascontiguousarray(codes)
    if packed.dtype != np.uint8 or packed.ndim != 2 or packed.shape[1] != coder.vector_bytes:
        raise ValueError(
            f"the codes are {packed.dtype} {list(packed.shape)}; "
            f"{codec} of {d} values is uint8 [n, {coder.vector_bytes}]"
        )
    vectors = np.empty((len(packed), d), np.float32)
    coder.decode(packed, vectors)
    return vectors
