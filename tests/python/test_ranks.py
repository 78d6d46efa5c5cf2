"""A model divided among ranks: threads of one process, or processes under mpirun."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
from http.client import HTTPConnection
from pathlib import Path

import pytest

from checkpoints import DATA
from command import PATIENCE_S, command_line, longwave, records
from server import eventually

TINY = DATA / "qwen3"
GENERATE = ["generate", TINY, "--device", "cpu", "--temperature", 0, "--ignore-eos"]
PROMPTS = ["--prompt-ids", "1,2,3", "--prompt-ids", "40,50,60,70", "--max-new-tokens", 8]


@pytest.fixture(scope="module")
def mpirun():
    program = shutil.which("mpirun.openmpi")
    if program is None:
        pytest.skip("needs Open MPI")
    flags = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    return lambda ranks, *arguments: [program, *flags, "-n", str(ranks), *command_line(*arguments)]


def finished(line):
    return subprocess.run(line, input="", capture_output=True, text=True, timeout=PATIENCE_S)


def tokens_of(answers):
    return [answer["token_ids"] for answer in answers]


def test_threads_and_processes_answer_as_one_rank_does(mpirun):
    flags = [*GENERATE, *PROMPTS, "-ctk", "q8_0"]
    expected = tokens_of(records(*flags))
    assert tokens_of(records(*flags, "--tensor-parallel-size", 4)) == expected
    done = finished(mpirun(2, *flags, "--tensor-parallel", 2, "--json"))
    assert done.returncode == 0, done.stderr
    assert tokens_of(map(json.loads, done.stdout.splitlines())) == expected


def test_every_process_rounds_its_weights(mpirun):
    flags = [*GENERATE, *PROMPTS, "-q", "int4"]
    expected = tokens_of(records(*flags))
    assert expected != tokens_of(records(*GENERATE, *PROMPTS))
    done = finished(mpirun(2, *flags, "--tensor-parallel", 2, "--json"))
    assert tokens_of(map(json.loads, done.stdout.splitlines())) == expected, done.stderr


def test_processes_divide_experts_and_count_them(mpirun):
    flags = ["--device", "cpu", "-tp", 2, "--input-len", 4, "--output-len", 4, "--json"]
    done = finished(mpirun(2, "bench", DATA / "experts/granitemoe", *flags))
    assert json.loads(done.stdout)["distinct_experts"] == 2


def test_every_process_takes_the_first_ones_context(mpirun):
    # bench shortens the context, here to less than the window.
    flags = ["--device", "cpu", "-tp", 2, "--input-len", 2, "--output-len", 2, "--json"]
    done = finished(mpirun(2, "bench", DATA / "gemma3", *flags))
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["timed_steps"] > 0


@pytest.mark.parametrize("name", ["recurrent/qwen3_5", "gemma4/gemma4"])
def test_processes_divide_recurrent_layers_and_heads_of_two_sizes(mpirun, name):
    flags = ["generate", DATA / name, *GENERATE[2:], *PROMPTS, "-ctk", "q8_0"]
    done = finished(mpirun(2, *flags, "--tensor-parallel", 2, "--json"))
    assert done.returncode == 0, done.stderr
    assert tokens_of(map(json.loads, done.stdout.splitlines())) == tokens_of(records(*flags))


def test_real_weights_under_mpirun(mpirun, real_model):
    flags = ["--device", "cpu", "--temperature", 0, "--max-new-tokens", 8, "-tp", 3]
    question = "What is the capital of France?"
    done = finished(mpirun(3, "generate", real_model, "--prompt", question, *flags))
    assert done.stdout == "The capital of France is Paris.\n", done.stderr


def test_the_processes_must_be_the_ranks(mpirun):
    done = finished(mpirun(2, *GENERATE, *PROMPTS, "-tp", 4))
    assert done.returncode == 2
    assert "tensor_parallel is 4, but mpirun started 2" in done.stderr


def test_a_server_answers_and_then_ends_with_a_rank_that_dies(mpirun, tmp_path):
    log = tmp_path / "log"
    line = mpirun(2, "serve", TINY, "--device", "cpu", "--port", 0, "-tp", 2)
    with log.open("w") as output, subprocess.Popen(line, stdout=output, stderr=output) as job:
        try:
            port = eventually(lambda: re.search(r":(\d+)/v1\n", log.read_text()))[1]
            assert len(complete(int(port))["choices"]) == 1
            first, second = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
            os.kill(int(second), signal.SIGKILL)
            assert job.wait(PATIENCE_S) != 0
            eventually(lambda: not is_running(first))
        finally:
            job.terminate()


def complete(port):
    with contextlib.closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)) as connection:
        body = {"model": str(TINY), "prompt": [1, 2, 3], "max_tokens": 4}
        connection.request("POST", "/v1/completions", json.dumps(body))
        return json.load(connection.getresponse())


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def test_bench_runs_on_ranks():
    flags = ["--device", "cpu", "--input-len", 4, "--output-len", 4, "-tp", 2]
    (row,) = records("bench", TINY, *flags)
    assert row["device_name"].endswith(", 2 ranks")
    assert row["timed_steps"] >= 3


def test_plan_models_eight_cards():
    flags = ["synthetic:llama-3.1-70b", "--target", "mi300x", "--placement", "auto", "-tp", 8]
    one, many = records("plan", *flags, "--batch", "1,64")
    assert (one["all_reduces"], one["message_bytes"]) == (160, 16384)
    assert (one["algorithm"], many["algorithm"]) == ("one-shot", "two-shot")
    assert one["compulsory_bytes"] == pytest.approx(139e9 / 8, rel=0.01)
    saved_ms = 160 * (one["ring_us"] - one["mesh_us"]) / 1000
    assert one["ring_step_ms"] - one["mesh_step_ms"] == pytest.approx(saved_ms, rel=0.02)
    assert "modelled" in longwave("plan", *flags).stderr
