"""Flash attention on PyTorch tensors, which are passed by DLPack and never copied."""

import sys
from typing import Any

from . import _core

Tensor = Any  # torch.Tensor; PyTorch is the caller's dependency, not ours.


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    query_starts: Tensor | None = None,
    key_starts: Tensor | None = None,
    key_lengths: Tensor | None = None,
    page_table: Tensor | None = None,
    output: Tensor | None = None,
) -> Tensor:
    """softmax(scale * query @ key.T) @ value, queued on the current CUDA stream.

    The tensors are [sequences, tokens, heads, head size], in bf16 or f16, with any strides that
    keep the last axis dense. With `query_starts` or `key_starts` (int32, one more than the
    sequences), those tensors are [tokens, heads, head size]. With `page_table` (int32, [sequences,
    pages]) and `key_lengths`, keys and values are [pages, tokens, heads, head size]. Under
    `causal`, the queries are their sequence's last positions.
    `output` may be given, and may be f32.
    """
    torch = sys.modules.get("torch")
    if output is None:
        if torch is None or not isinstance(query, torch.Tensor):
            raise ValueError("attention: query is no PyTorch tensor, so output must be given")
        output = query.new_empty(query.shape)
    given = {
        "query": query,
        "key": key,
        "value": value,
        "output": output,
        "query_starts": query_starts,
        "key_starts": key_starts,
        "key_lengths": key_lengths,
        "page_table": page_table,
    }
    tensors = {
        name: _exported(name, tensor) for name, tensor in given.items() if tensor is not None
    }
    on_gpu = torch is not None and getattr(query, "is_cuda", False)
    stream = torch.cuda.current_stream(query.device).cuda_stream if torch and on_gpu else 0
    _core.attention(tensors, causal, scale, stream)
    return output


def _exported(name: str, tensor: Tensor) -> object:
    if not hasattr(tensor, "__dlpack__"):
        raise ValueError(f"attention: {name} is a {type(tensor).__name__}, not a tensor")
    if getattr(tensor, "requires_grad", False):
        raise ValueError(f"attention: {name} needs a gradient, and there is none; detach it")
    # The work goes on the caller's own stream, so the export has nothing to wait for.
    return tensor.__dlpack__(stream=-1 if getattr(tensor, "is_cuda", False) else None)
