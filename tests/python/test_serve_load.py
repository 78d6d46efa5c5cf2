"""Many clients at once, some unruly, on a pool too small for them."""

import asyncio
import json
import random

import aiohttp

from checkpoints import DATA
from command import PATIENCE_S
from longwave import LLM, SamplingParams
from server import eventually, serving

MODEL = DATA / "qwen3"
CLIENTS = 64
REQUESTS = 2000
KINDS = 100
VOCAB = 250
MALFORMED = [
    '{"prompt": [1',
    '{"prompt": [1], "temperature": -1}',
    '{"prompt": [[1], [9999]]}',
    '{"prompt": [1], "max_tokens": 9999}',
    '{"prompt": [1], "response_format": {"type": "json_object"}}',
]


def make_kind(draw, starts):
    """Each prompt ends near a page's end, and a few answers need three more pages."""
    is_long = draw.random() < 0.1
    length = draw.randint(50, 66) + (0 if is_long else draw.choice([0, 0, 64, 128]))
    prompt = draw.choice(starts)[: draw.randint(0, length)]
    prompt += draw.choices(range(VOCAB), k=length - len(prompt))
    settings = {"max_tokens": 150 if is_long else draw.randint(1, 12), "ignore_eos": True}
    settings["seed"] = draw.randrange(99)
    settings |= draw.choice([{"temperature": 0}, {"temperature": 1, "top_p": 0.9}])
    more = [{}, {}, {"repetition_penalty": 1.5}, {"frequency_penalty": 1}, {"stop": "7,"}]
    return prompt, settings | draw.choice(more)


async def send(session, draw, kinds):
    fate = draw.random()
    if fate < 0.1:
        async with session.post("/v1/completions", data=draw.choice(MALFORMED)) as response:
            assert response.status == 400
            assert (await response.json())["error"]["type"] == "invalid_request_error"
        return
    prompt, settings, expected = draw.choice(kinds)
    body = {"prompt": prompt, **settings, "logprobs": draw.choice([None, 2])}
    if fate < 0.2:
        body |= {"stream": True, "max_tokens": 60, "stop": None}
        async with session.post("/v1/completions", json=body) as response:
            if draw.random() < 0.5:  # The others leave from the queue.
                assert (await response.content.readline()).startswith(b"data: {")
            response.close()
        return
    async with session.post("/v1/completions", json=body | {"stream": fate < 0.6}) as response:
        assert response.status == 200
        events = (await response.text()).removesuffix("data: [DONE]\n\n").split("data: ")
    choices = [json.loads(event)["choices"][0] for event in events if event]
    assert "".join(choice["text"] for choice in choices) == expected.text
    assert choices[-1]["finish_reason"] == expected.finish_reason


async def send_all(url, seeds, kinds):
    async def client():
        for seed in seeds:
            await send(session, random.Random(seed), kinds)

    async with aiohttp.ClientSession(url, timeout=aiohttp.ClientTimeout(PATIENCE_S)) as session:
        await asyncio.gather(*(client() for _ in range(CLIENTS)))


def test_each_request_gets_what_it_would_alone_and_nothing_leaks():
    draw, llm = random.Random(0), LLM(MODEL, device="cpu", threads=1)
    starts = [draw.choices(range(VOCAB), k=200) for _ in range(3)]
    kinds = [make_kind(draw, starts) for _ in range(KINDS)]
    kinds = [(ids, each, *llm.generate(ids, SamplingParams(**each))) for ids, each in kinds]

    pool = ("--kv-cache-tokens", 768, "--max-model-len", 256, "--max-num-seqs", 16)
    with serving(MODEL, *pool) as server:
        resident_bytes = []
        for half in (range(REQUESTS // 2), range(REQUESTS // 2, REQUESTS)):
            asyncio.run(send_all(server.url, iter(half), kinds))
            eventually(lambda: server.metric("vllm:num_requests_running") == 0)
            assert server.metric("vllm:num_requests_waiting") == 0
            assert server.metric("vllm:kv_cache_usage_perc") == 0
            resident_bytes.append(server.metric("process_resident_memory_bytes"))
        print(f"resident bytes after each half: {resident_bytes}")
        # A thousand requests that each left their state behind would add over 8 MB.
        assert resident_bytes[1] - resident_bytes[0] < 2**21
        assert server.metric("vllm:num_preemptions_total") > 0
        assert server.metric("vllm:prefix_cache_hits_total") > 0
        assert server.metric("vllm:request_success_total", finished_reason="abort") > 100
