"""Flash attention against fp64. Its error may be 1.5 times that of PyTorch's fused attention."""

import itertools

import numpy as np
import pytest

from longwave import attention


@pytest.fixture
def torch(device):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    torch.manual_seed(0)
    return torch


on_cuda = pytest.mark.parametrize("device", ["cuda"], indirect=True)


def expected(torch, q, k, v, causal):
    """For one sequence, [tokens, heads, size]: the fp64 result, and PyTorch's error."""
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.attention.bias import causal_lower_right

    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    q, k, v = (x.transpose(0, 1)[None] for x in (q, k, v))
    queries, keys = q.shape[2], k.shape[2]
    scores = q.double() @ k.double().mT / q.shape[-1] ** 0.5
    if causal:
        hidden = torch.ones(queries, keys, dtype=torch.bool, device="cuda").triu(keys - queries + 1)
        scores = scores.masked_fill(hidden, -torch.inf)
    exact = scores.softmax(-1) @ v.double()
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        mask = causal_lower_right(queries, keys) if causal else None
        fused = torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=mask)
    return exact[0].transpose(0, 1), (fused - exact).square().mean().sqrt()


def check(torch, actual, q, k, v, causal):
    exact, their_error = expected(torch, q, k, v, causal)
    error = (actual - exact).square().mean().sqrt()
    assert error <= 1.5 * their_error, (len(q), len(k))


def draw(torch, *shape, dtype=None):
    return torch.randn(*shape, device="cuda", dtype=dtype or torch.bfloat16)


def indices(torch, values):
    return torch.tensor(list(values), dtype=torch.int32, device="cuda")


@on_cuda
@pytest.mark.parametrize("heads", [2, 36])  # Too few tiles to fill the device, and enough.
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("size", [64, 128])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_every_length_about_a_tile(torch, dtype, size, causal, heads):
    lengths = [1, 63, 65, 127, 128, 129, 257, 900]
    for queries, keys in itertools.product(lengths, lengths):
        if causal and queries > keys:
            continue
        q = draw(torch, 2, queries, heads, size, dtype=getattr(torch, dtype))
        k, v = draw(torch, 2, 2, 2, keys, size, dtype=q.dtype).transpose(2, 3)
        actual = attention(q, k, v, causal=causal)
        for sequence in range(2):
            check(torch, actual[sequence], q[sequence], k[sequence], v[sequence], causal)


@on_cuda
def test_f32_output_is_within_a_ten_thousandth(torch):
    q, k, v = (torch.rand(3, 1, 512, 8, 64, device="cuda") * 2 - 1).half()
    actual = attention(q, k, v, output=torch.empty(q.shape, device="cuda"))
    assert (actual[0] - expected(torch, q[0], k[0], v[0], False)[0]).abs().max() < 1e-4


@on_cuda
@pytest.mark.parametrize("magnitude", [5, 30, 3000])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_very_large_scores(torch, dtype, magnitude):
    q, k, v = draw(torch, 3, 300, 4, 128, dtype=getattr(torch, dtype))
    q, k = q * magnitude, k * magnitude
    check(torch, attention(q, k, v, causal=True), q, k, v, True)


@on_cuda
@pytest.mark.parametrize("layout", ["packed", "padded", 16, 48, 64, 256])
def test_ragged_chunks_after_cached_tokens(torch, layout):
    """Everything that lies outside a sequence is NaN."""
    queries = [1, 128, 0, 129, 5, 300, 127] * 3
    keys = [200, 128, 7, 700, 5, 301, 256] * 3
    q_starts, k_starts = (np.cumsum([0, *each]).tolist() for each in (queries, keys))
    q = draw(torch, q_starts[-1], 16, 128)
    packed = draw(torch, 2, k_starts[-1], 4, 128)
    if layout == "packed":
        k, v = packed
        how = {"key_starts": indices(torch, k_starts)}
    else:
        page = 768 if layout == "padded" else layout
        padded = torch.full((2, len(keys), 768, 4, 128), torch.nan, device="cuda", dtype=q.dtype)
        for sequence, length in enumerate(keys):
            padded[:, sequence, :length] = packed[:, k_starts[sequence] : k_starts[sequence + 1]]
        pages = padded.view(2, -1, page, 4, 128)
        how = {"key_lengths": indices(torch, keys)}
        if layout != "padded":
            order = torch.randperm(pages.shape[1], device="cuda")
            pages = pages[:, order]
            how["page_table"] = order.argsort().int().view(len(keys), -1)
        k, v = pages
    output = torch.full_like(q, torch.nan)
    attention(q, k, v, causal=True, query_starts=indices(torch, q_starts), output=output, **how)
    for i in np.flatnonzero(queries):
        own, seen = slice(q_starts[i], q_starts[i + 1]), slice(k_starts[i], k_starts[i + 1])
        check(torch, output[own], q[own], packed[0, seen], packed[1, seen], True)


@on_cuda
def test_a_query_that_sees_no_key_gets_zeros(torch):
    q, (k, v) = draw(torch, 300, 2, 64), draw(torch, 2, 40, 2, 64)
    actual = attention(q, k, v, causal=True)
    assert not actual[:260].any()
    check(torch, actual[260:], q[260:], k, v, True)


@on_cuda
def test_it_runs_on_the_callers_stream_and_in_a_graph(torch):
    q, k, v = draw(torch, 3, 4, 1024, 32, 128)
    attention(q, k, v)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = attention(q, k, v, scale=0.25)
    q.neg_()
    graph.replay()
    assert torch.equal(captured, attention(q * 2, k, v, scale=0.125))


@on_cuda
def test_a_tensor_on_the_host_is_named(torch):
    q, k, v = draw(torch, 3, 8, 2, 64)
    with pytest.raises(ValueError, match="value is not on a CUDA device"):
        attention(q, k, v.cpu())


def zeros(*shape, dtype=np.float16):
    return np.zeros(shape, dtype)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({}, "is not on a CUDA device"),
        ({"query": zeros(2, 8, 4, 64, dtype=np.float32)}, "query's type is f32"),
        ({"key": zeros(2, 16, 2, 64, dtype=np.int16)}, "key's type must be bf16 or f16"),
        ({"value": zeros(2, 16, 2, 64, dtype=np.float32)}, "value's type is f32, but query's"),
        ({"key": zeros(2, 16, 2, 128)[..., ::2]}, "key's last stride is 2"),
        ({"value": zeros(2, 16, 2, 68)[..., :64]}, "value's head stride is 68"),
        ({"key": zeros(2, 16, 2, 72)[..., 1:65]}, "key's address"),
        ({"query": zeros(2, 8, 4, 96)}, "query's head size is 96"),
        ({"value": zeros(2, 15, 2, 64)}, r"value has shape \[2, 15, 2, 64\]"),
        (dict.fromkeys(["key", "value"], zeros(2, 16, 3, 64)), "4 heads are no multiple of"),
        (dict.fromkeys(["key", "value"], zeros(3, 16, 2, 64)), "first size must be 2"),
        ({"query": zeros(8, 64)}, "query has 2 axes"),
        ({"key": [1.0]}, "key is a list"),
        ({"key_lengths": zeros(2, dtype=np.int64)}, "key_lengths's type must be int32"),
        ({"key_lengths": zeros(3, dtype=np.int32)}, "the first of size 2"),
        ({"page_table": zeros(2, 1, dtype=np.int32)}, "page_table needs key_lengths"),
        ({"scale": 0.0}, "scale is 0"),
    ],
)
def test_a_wrong_tensor_is_named(fault, message):
    good = dict.fromkeys(["query", "output"], zeros(2, 8, 4, 64))
    good |= dict.fromkeys(["key", "value"], zeros(2, 16, 2, 64))
    with pytest.raises(ValueError, match=message):
        attention(**(good | fault))
