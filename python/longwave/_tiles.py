"""The tile model, for Python."""

from collections.abc import Iterable, Sequence

from . import _core
from ._checks import integer


def checked_sizes(m: object, n: object, k: object) -> tuple[int, int, int]:
    return integer("m", m, 1), integer("n", n, 1), integer("k", k, 1)


def checked_tiles(candidates: Iterable[Sequence[int]] | None) -> list[list[int]]:
    if candidates is None:
        return []
    tiles = []
    for tile in candidates:
        if not hasattr(tile, "__len__") or len(tile) != 3:
            raise ValueError(f"the candidate {tile!r} is not (tile_m, tile_n, tile_k)")
        tiles.append([integer("a tile's side", side, 1) for side in tile])
    if not tiles:
        raise ValueError("candidates is empty; pass None for the target's usual tiles")
    return tiles


def select_tile(
    m: int,
    n: int,
    k: int,
    target: str = "mi300x",
    dtype: str = "bf16",
    candidates: Iterable[Sequence[int]] | None = None,
) -> tuple[int, int, int]:
    """The (tile_m, tile_n, tile_k) modelled as fastest for C[m, n] = A[m, k] B[n, k].

    `dtype` is "bf16", "f16", "f32" or "fp8". Candidates that do not fit the target are passed over.
    """
    for name, value in (("target", target), ("dtype", dtype)):
        if not isinstance(value, str):
            raise ValueError(f"{name} is {value!r}; it must be a name")
    return _core.select_tile(*checked_sizes(m, n, k), target, dtype, checked_tiles(candidates))
