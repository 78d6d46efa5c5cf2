"""Times `longwave serve` at an HTTP client, beside `longwave bench` on the same device.

    python bench/serve_load.py synthetic:qwen3-8b --device cuda

It starts its own server on loopback, and sends it a fixed number of requests with random token
ids. Flags that it does not know go to both commands.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import random
import re
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field

import aiohttp

PATIENCE_S = 600
INPUT_LEN = 64
SUFFIX_LEN = 32
SET_LEN = 128  # Of each prompt and answer, where throughput is timed.
REPEATS = 3
ORDINARY_IDS = 250  # Within any vocabulary.
REDRAWN = {"frequency_penalty": 0.5, "repetition_penalty": 1.1, "logprobs": 5}


@dataclass
class Stream:
    sent_at: float = 0
    chunks_at: list[float] = field(default_factory=list)
    first_chunk_tokens: int = 0
    usage: dict = field(default_factory=dict)
    begun: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def ttft_ms(self):
        return 1000 * (self.chunks_at[0] - self.sent_at)

    @property
    def tpot_ms(self):
        if len(self.chunks_at) < 2:
            raise RuntimeError("an answer came in one chunk; raise --output-len")
        decoding_s = self.chunks_at[-1] - self.chunks_at[0]
        return 1000 * decoding_s / (self.usage["completion_tokens"] - self.first_chunk_tokens)

    def longest_pause_ms(self, since):
        return 1000 * max(b - a for a, b in itertools.pairwise(self.chunks_at) if b > since)


class Client:
    def __init__(self, session):
        self._session = session
        self._random = random.Random(0)

    def prompt(self, length):
        return self._random.choices(range(ORDINARY_IDS), k=length)

    def post(self, prompt, tokens, **more):
        body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
        return self._session.post("/v1/completions", json=body | more)

    async def stream(self, prompt, tokens, stream=None, **more):
        stream = stream or Stream()
        stream.sent_at = time.perf_counter()
        usage = {"include_usage": True, "continuous_usage_stats": True}
        async with self.post(prompt, tokens, stream=True, stream_options=usage, **more) as response:
            async for line in response.content:
                if not line.startswith(b"data: {"):
                    continue
                chunk = json.loads(line.removeprefix(b"data: "))
                if "error" in chunk:
                    raise RuntimeError(chunk["error"]["message"])
                stream.usage = chunk["usage"]
                if chunk["choices"]:
                    stream.chunks_at.append(time.perf_counter())
                if not stream.begun.is_set():
                    stream.first_chunk_tokens = stream.usage["completion_tokens"]
                    stream.begun.set()
        if stream.usage["completion_tokens"] != tokens:
            raise RuntimeError(f"asked for {tokens} tokens, and got {stream.usage}")
        return stream

    async def tpot_ms(self, clients, tokens, **more):
        streams = (self.stream(self.prompt(INPUT_LEN), tokens, **more) for _ in range(clients))
        return statistics.fmean(stream.tpot_ms for stream in await asyncio.gather(*streams))

    @contextlib.asynccontextmanager
    async def streaming(self, clients, tokens):
        """Streams that last until the block is left."""
        streams = [Stream() for _ in range(clients)]
        tasks = [
            asyncio.create_task(self.stream(self.prompt(INPUT_LEN), tokens, each))
            for each in streams
        ]
        await asyncio.wait_for(asyncio.gather(*(each.begun.wait() for each in streams)), PATIENCE_S)
        yield streams
        if any(task.done() for task in tasks):
            raise RuntimeError("a stream ended too soon to be timed; raise --long-len")
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def show(what, figure, beside_what="", beside=None):
    compared = f"{beside:10.3f}  {figure / beside:6.3f}  {beside_what}" if beside else ""
    print(f"{what:<52}{figure:10.3f}{compared}", flush=True)


async def time_tokens(client, arguments, in_process):
    for clients, bench_ms in in_process.items():
        figure = await client.tpot_ms(clients, arguments.output_len)
        show(f"time per token, {clients} clients", figure, "longwave bench", bench_ms)
    tokens = arguments.output_len // 4
    for clients in sorted({min(in_process), max(in_process)}):
        plain = await client.tpot_ms(clients, tokens)
        figure = await client.tpot_ms(clients, tokens, **REDRAWN)
        show(f"the same with penalties and logprobs, {clients} clients", figure, "without", plain)


async def time_cached_prefix(client, length):
    cold, cached = [], []
    for _ in range(REPEATS):
        prefix = client.prompt(length)
        for times in (cold, cached):
            stream = await client.stream(prefix + client.prompt(SUFFIX_LEN), 1)
            times.append(stream.ttft_ms)
    hits = stream.usage["prompt_tokens_details"]["cached_tokens"]
    what = f"first token after a prefix of {length}, not cached"
    show(what, statistics.median(cold), f"{hits} tokens cached", statistics.median(cached))


async def time_long_prompt(client, length, batches):
    alone = [(await client.stream(client.prompt(length), 1)).ttft_ms for _ in range(REPEATS)]
    for others in batches:
        times, pauses = [], []
        for _ in range(REPEATS):
            async with client.streaming(others, length - INPUT_LEN) as streams:
                long = await client.stream(client.prompt(length), 4)
                pauses.append(max(each.longest_pause_ms(long.sent_at) for each in streams))
            times.append(long.ttft_ms)
        what = f"first token of {length}, among {others} streams"
        show(what, statistics.median(times), "alone", statistics.median(alone))
        show(f"their longest pause, in {REPEATS} runs", max(pauses))


async def time_requests(client, clients, offline_rate):
    """Each client sends its next request when its last has ended."""
    prompts = [client.prompt(SET_LEN) for _ in range(2 * clients)]
    tokens = SET_LEN * len(prompts)

    async def work():
        return [await client.stream(prompts.pop(), SET_LEN) for _ in range(2)]

    start = time.perf_counter()
    streams = await asyncio.gather(*(work() for _ in range(clients)))
    rate = tokens / (time.perf_counter() - start)
    show(f"output tokens a second, {clients} clients", rate, "longwave bench", offline_rate)
    first_ms = statistics.median(each.ttft_ms for each in itertools.chain(*streams))
    show("their median first token", first_ms)


async def check_repeats(client, clients):
    """The prompts are too short to be cached, so both runs are the same batch."""
    prompts = [client.prompt(INPUT_LEN - 1) for _ in range(clients)]
    runs = []
    for _ in range(2):
        async with client.post(prompts, 32, temperature=1, seed=1, logprobs=0) as response:
            runs.append((await response.json())["choices"])
    if runs[0] != runs[1]:
        raise RuntimeError("the same seeded batch gave other tokens or logprobs")
    print(f"a seeded batch of {clients} repeats its tokens and logprobs exactly")


async def measure(url, arguments, in_process, offline_rate):
    most = max(in_process)
    async with aiohttp.ClientSession(
        url,
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(PATIENCE_S),
        raise_for_status=True,
    ) as session:
        client = Client(session)
        await check_repeats(client, most)
        print(f"{'ms':>62}{'beside':>10}{'ratio':>8}")
        await time_tokens(client, arguments, in_process)
        await time_requests(client, arguments.busy_clients, offline_rate)
        await time_cached_prefix(client, arguments.prefix_len)
        others = sorted({min(8, most - 1), most - 1} - {0})
        await time_long_prompt(client, arguments.long_len, others)


def command(name, arguments, more):
    return [sys.executable, "-m", "longwave", name, arguments.model, *more]


def run_bench(arguments, flags):
    lengths = ["--input-len", str(INPUT_LEN), "--output-len", str(arguments.output_len)]
    line = command("bench", arguments, [*flags, "--json", "--batch", arguments.clients, *lengths])
    rows = map(json.loads, subprocess.check_output(line, timeout=PATIENCE_S).splitlines())
    return {row["batch"]: row["tpot_ms"] for row in rows}


def run_offline(arguments, flags):
    work = ["--num-prompts", 2 * arguments.busy_clients, "--input-len", SET_LEN]
    work += ["--output-len", SET_LEN, "--json"]
    line = command("bench", arguments, [*flags, *map(str, work)])
    return json.loads(subprocess.check_output(line, timeout=PATIENCE_S))["tokens_per_s"]


@contextlib.contextmanager
def serving(arguments, flags):
    line = command("serve", arguments, [*flags, "--host", "127.0.0.1", "--port", "0"])
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as server:
        try:
            for said in server.stderr:
                print(said, end="", flush=True)
                if address := re.search(r"at (http://\S+)/v1$", said):
                    break
            else:
                sys.exit("the server did not start")
            yield address[1]
        finally:
            server.terminate()
            print(server.stderr.read(), end="")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("model")
    parser.add_argument("--clients", default="1,8,64")
    parser.add_argument("--busy-clients", type=int, default=256)
    parser.add_argument("--output-len", type=int, default=512)
    parser.add_argument("--prefix-len", type=int, default=4096)
    parser.add_argument("--long-len", type=int, default=16384)
    arguments, flags = parser.parse_known_args()
    in_process = run_bench(arguments, flags)
    flags += ["--max-num-seqs", str(max(arguments.busy_clients, *in_process))]
    offline_rate = run_offline(arguments, flags)
    started_at = time.perf_counter()
    with serving(arguments, flags) as url:
        print(f"the server took {time.perf_counter() - started_at:.1f} s to start")
        asyncio.run(measure(url, arguments, in_process, offline_rate))


if __name__ == "__main__":
    main()
