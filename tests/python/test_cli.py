import os
import pty
import select
import signal
import subprocess
from importlib.metadata import PackageNotFoundError, version

import pytest

from checkpoints import DATA, amend_json
from command import PATIENCE_S, command_line, longwave, records, refusal
from longwave._cli import arguments, generate, serve
from longwave._cli.command_line import Parser
from server import serving

TINY = DATA / "qwen3"


def test_text_goes_to_standard_output_and_timings_do_not(greeter, device):
    done = longwave("generate", "--model", greeter, "--device", device, "--prompt", "hi")
    assert (done.returncode, done.stdout) == (0, "Hey\n")
    assert "tokens/s" in done.stderr


def test_json_has_one_object_for_each_prompt_in_order(greeter, tmp_path):
    file = tmp_path / "my prompt.txt"
    file.write_bytes("\ufeffé\r\nH\r\n".encode())
    prompts = ["--prompt", "go", "--prompt-file", file, "--prompt-ids", f"1, {ord('e')}"]
    results = records("generate", greeter, "--raw", *prompts)
    assert [(each["prompt"], each["text"]) for each in results] == [
        ("go", "Hey"),
        ("é\nH", "ey"),
        (None, "y"),
    ]
    assert results[0].keys() >= {
        *("token_ids", "prompt_token_ids", "finish_reason", "ttft_ms", "tpot_ms")
    }


def test_standard_input_and_the_template_flags(greeter):
    flags = ["--system", "Be brief.", "--no-think"]
    (result,) = records("generate", greeter, *flags, stdin=b"\xef\xbb\xbfhi\r\n")
    assert result["prompt"] == (
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nhi<|im_end|>\n"
        "<|im_start|>assistant\n<think>\n\n</think>\n\n"
    )


def test_a_template_may_be_given_as_text_or_as_a_file(greeter, tmp_path):
    file = tmp_path / "mine.jinja"
    file.write_text("[{{ messages[0].content }}]")
    for template in (file, file.read_text()):
        (result,) = records("generate", greeter, "--prompt", "hi", "--chat-template", template)
        assert result["prompt"] == "[hi]"


def test_a_base_model_continues_the_text_and_says_so(greeter):
    amend_json(greeter / "tokenizer_config.json", chat_template=None)
    done = longwave("generate", greeter, "--prompt", "H")
    assert done.stdout == "ey\n"
    assert "no chat template" in done.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--max-new-tokens", 2], "--max-new-tokens"), (["--max-model-len", 5], "the end of the")],
)
def test_a_cut_answer_is_reported(greeter, flags, cause):
    done = longwave("generate", greeter, "--raw", "--prompt", "go", *flags)
    assert done.stdout == "He\n"
    assert f"cut after 2 tokens by {cause}" in done.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "COMMAND"),
        (["train"], "train"),
        (["generate", "--prompt", "hi"], "no model"),
        (["generate", "./no/such folder", "--prompt", "hi"], "no folder ./no/such folder"),
        (["generate", "~no-such-user/model", "--prompt", "hi"], "no folder ~no-such-user/model"),
        (["generate", TINY / "model.safetensors", "--prompt", "hi"], "is a file; give the folder"),
        (["chat", DATA], "has no config.json"),
        (["generate", "synthetic:Tiny", "--prompt", "hi"], "no synthetic model 'Tiny'"),
        (["generate", TINY, "Why is it?"], "belongs to no option; give a prompt with --prompt"),
        (["info", "all"], "'all' belongs to no option; quote"),
        (["generate", TINY, "--promt", "hi"], "--promt is not supported (did you mean --prompt?)"),
        (["serve", TINY, "--data-parallel-size", 2], "--data-parallel-size is not supported; "),
        (["generate", TINY], "prompt is empty"),
        (["generate", TINY, "--prompt", "hi"], "--prompt-ids"),
        (["generate", TINY, "--prompt-file", "absent.txt"], "cannot read absent.txt"),
        (["generate", TINY, "--prompt-file", TINY / "model.safetensors"], "not UTF-8"),
        (["generate", TINY, "--prompt-ids", "1,x"], "'1,x'"),
        (["generate", TINY, "--prompt-ids", "301"], "from 0 to 300"),
        (["generate", TINY, "--prompt-ids", "1,2,3", "--max-seq-length", 3], "3 tokens"),
        (["generate", TINY, "--prompt-ids", "1", "--system", "x"], "--system"),
        (["generate", TINY, "--prompt-ids", "1", "--top-p", 7], "top_p"),
        (["generate", TINY, "--prompt-ids", "1", "--device", "cuda:99"], "cuda"),
        (["generate", "--tokenizer-mode", "slow", TINY], "--tokenizer-mode is not supported"),
        (["generate", TINY, "--task=x", "--cpu-offload-gb", 4], "--task and --cpu-offload-gb are"),
        (["generate", TINY, "-ng", 1], "-ng is not supported"),
        (["generate", TINY, "--prompt-ids", 1, "--kv-cache-dtype", "q5"], ": --kv-cache-dtype"),
        (["generate", TINY, "--prompt-ids", 1, "--max-model-len", "4K"], "--max-model-len is 4096"),
        (["generate", TINY, "--config", TINY / "absent.yaml"], "absent.yaml"),
        (["generate", TINY, "--prompt-ids", "1", "-tp", 3], "must be 1, 2 or 4"),
        (["chat", TINY], "tokenizer.json"),
        (["bench", TINY, "--batch", "0"], "--batch is 0"),
        (["bench", TINY, "--output-len", 4096], "the context is 2048"),
        (["bench", TINY, "--batch", 4, "--max-num-seqs", 2], "--batch is 4"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(words, cause):
    assert cause in refusal(*words)


def test_a_gguf_file_is_refused_by_name(tmp_path):
    (tmp_path / "model.gguf").write_bytes(b"GGUF")
    assert "is in GGUF" in refusal("generate", tmp_path / "model.gguf", "--prompt", "hi")


def test_a_prompt_that_is_not_utf8(greeter):
    assert "UTF-8" in refusal("generate", greeter, "--prompt", os.fsdecode(b"caf\xe9"))


@pytest.fixture
def endless(scripted, device):
    """A running `generate` with far more to say than a pipe holds."""
    model = scripted([b"a", b"b", b"a"])
    amend_json(model / "config.json", max_position_embeddings=200_000)
    line = command_line("generate", model, "--device", device, "--raw", "--prompt", "a")
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert process.stdout.read(2) == b"ba"
            yield process
        finally:
            process.kill()


@pytest.fixture(autouse=True)
def _children_hear_ctrl_c():
    """A shell starts background jobs with SIGINT ignored, which children would inherit."""
    outer = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, outer)


def test_ctrl_c_stops_quietly_and_leaves_the_device_usable(endless, device):
    endless.send_signal(signal.SIGINT)
    assert endless.wait(PATIENCE_S) == -signal.SIGINT
    assert b"Traceback" not in endless.stderr.read()
    (result,) = records("generate", TINY, "--device", device, "--prompt-ids", 1, "--max-tokens", 2)
    assert len(result["token_ids"]) == 2


def test_a_closed_pipe_stops_quietly(endless):
    endless.stdout.close()
    assert endless.wait(PATIENCE_S) == 128 + signal.SIGPIPE
    assert [line for line in endless.stderr if not line.startswith(b"note: ")] == []


def test_chat_keeps_its_history_until_it_is_cleared(scripted):
    model = scripted([b"1", b"x"], [b"3", b"y"])
    lines = b"a\r\n\nb\n/clear\nc\n/exit\nd\n"
    done = longwave("chat", model, "--chat-template", "{{ messages | length }}", stdin=lines)
    assert (done.returncode, done.stdout) == (0, "x\ny\nx\n")


def test_ctrl_c_at_a_terminal_ends_an_answer_and_not_the_chat(scripted):
    model = scripted([b"a", b"b", b"a"], [b"1", b"@"])
    amend_json(model / "config.json", max_position_embeddings=200_000)
    ours, theirs = pty.openpty()

    def expect(text):
        seen = b""
        while text not in seen:
            assert select.select([ours], [], [], PATIENCE_S)[0], seen
            seen += os.read(ours, 4096)
        return seen

    def expect_prompt():
        expect(b"\x1b[?2004h")  # It asks the terminal to mark what is pasted.

    env = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    line = command_line("chat", model, "--chat-template", "{{ messages[-1].content }}")
    with subprocess.Popen(line, stdin=theirs, stdout=theirs, stderr=theirs, env=env) as process:
        try:
            os.close(theirs)
            expect_prompt()
            os.write(ours, b"a\r")
            expect(b"baba")
            process.send_signal(signal.SIGINT)
            expect_prompt()
            os.write(ours, b"\x1b[200~a\n1\x1b[201~\r")  # Pasted, so one turn, which ends in 1.
            assert b"baba" not in expect(b"@\r\n")
            os.write(ours, b"\x1b[A\r")  # The same again, from the history.
            expect(b"@\r\n")
            os.write(ours, b"/exit\r")
            assert process.wait(PATIENCE_S) == 0
        finally:
            process.kill()
            os.close(ours)


def test_chat_talks_to_a_server(scripted):
    model = scripted([b"1", b"x"], [b"3", b"y"])
    with serving(model, "--chat-template", "{{ messages | length }}", "--api-key", "k") as server:
        flags = ["--url", server.url, "--temperature", 0]
        done = longwave("chat", *flags, "--api-key", "k", stdin=b"a\n/help\nb\n")
        assert (done.returncode, done.stdout, "/clear" in done.stderr) == (0, "x\ny\n", True)
        unauthorised = refusal("chat", *flags)
        assert "HTTP 401: the API key" in unauthorised
        assert "--api-key" in unauthorised
        assert "--threads cannot be used" in refusal("chat", *flags, "-t", 1)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("m --max_model_len=4k --max-num-seqs 2", {"max_seq_length": 4000}),
        ("m --max-model-len -1 --dtype half --enforce-eager", {"max_seq_length": 0}),
        ("m --max-model-len auto --kv-cache-dtype fp8", {"cache_type_v": "q8_0"}),
        ("m --trust-remote-code --block-size 16 --no-enable-chunked-prefill --swap-space 4", {}),
        ("m --enable-reasoning --reasoning-parser deepseek_r1 --disable-log-stats", {}),
        ("m --enable-auto-tool-choice --tool-call-parser hermes --generation-config vllm", {}),
        (
            "-hf m -c 1K -np 2 -b 64 -t 3 --jinja",
            {"max_seq_length": 1024, "max_num_batched_tokens": 64, "threads": 3},
        ),
    ],
)
def test_other_engines_command_lines(flags, expected):
    parser = Parser()
    serve.add_arguments(parser)
    given = parser.read(flags.split())
    options = arguments.options_of(given)
    assert (arguments.model_of(given), options.tensor_parallel) == ("m", 1)
    assert {name: getattr(options, name) for name in expected} == expected


def test_a_config_file_gives_what_the_flags_do_not(greeter, tmp_path):
    file = tmp_path / "my config.yaml"
    settings = f"model: {greeter}\nraw: true\nmax_tokens: 1\nspeculate: off\nenforce-eager: true\n"
    file.write_text(settings + "hf-overrides:\n  max_position_embeddings: 9\n")
    asked = ["generate", "--config", file, "--prompt", "go"]
    assert records(*asked)[0]["text"] == "H"
    assert records(*asked, greeter, "--max-tokens", 2)[0]["text"] == "He"
    file.write_text("threads: many")
    assert "my config.yaml: argument --threads" in refusal(*asked)


def read_with_config(command, settings, folder, *flags):
    (folder / "config.yaml").write_text(settings)
    parser = Parser()
    command.add_arguments(parser)
    return parser.read(["--config", str(folder / "config.yaml"), *flags])


@pytest.mark.parametrize(
    ("command", "settings", "flags", "expected"),
    [
        (generate, "stop: [a, 1, no]", [], {"stop": ["a", "1", "no"]}),
        (generate, "stop: []", [], {"stop": None}),
        (generate, "stop: [a]\nprompt: b", ["--stop", "c"], {"stop": ["c"], "prompts": ["b"]}),
        (generate, "prompt: [a, b]", [], {"prompts": ["a", "b"]}),
        (generate, "prompt: a", ["--prompt-ids", "1"], {"prompts": [[1]]}),
        (generate, "prompt-ids: [1, 2]", [], {"prompts": [[1, 2]]}),
        (generate, "prompt-ids: [[1, 2], [3]]", [], {"prompts": [[1, 2], [3]]}),
        (generate, "prompt: yes\nsystem:", [], {"prompts": ["yes"], "system": None}),
        (serve, "api-key: 0123\nrevision: 1.10", [], {"api_key": ["0123"], "revision": "1.10"}),
        (serve, "speculate: false\nenable-lora: false", [], {"speculate": "off"}),
    ],
)
def test_a_config_file_means_what_it_says(command, settings, flags, expected, tmp_path):
    given = read_with_config(command, settings, tmp_path, *flags)
    assert {name: getattr(given, name) for name in expected} == expected


def test_a_misspelt_option_is_refused_even_if_it_is_false(tmp_path):
    with pytest.raises(ValueError, match="did you mean --enable-prefix-caching"):
        read_with_config(serve, "enable-prefix-cachng: false", tmp_path)


def test_bench_times_only_steps_of_the_whole_batch(device):
    lengths = ["--input-len", 20, "--output-len", 40, "--max-num-batched-tokens", 8]
    one, eight = records(
        "bench", TINY, "--device", device, "--batch", "1,8", *lengths, "--top-k", 5
    )
    assert [(each["batch"], each["timed_steps"]) for each in (one, eight)] == [(1, 39), (8, 32)]
    assert 0 < one["floor_ms"] < eight["floor_ms"]
    for figures in (one, eight):
        assert (figures["model"], figures["device"].partition(":")[0]) == (str(TINY), device)
        assert 0 < figures["tpot_median_ms"] <= figures["tpot_p99_ms"]
        assert min(figures["tpot_ms"], figures["ttft_ms"]) > 0


def test_bench_times_a_set_of_requests(device):
    lengths = ["--input-len", 20, "--output-len", 7, "--max-num-seqs", 4]
    (figures,) = records("bench", TINY, "--device", device, "--num-prompts", 10, *lengths)
    assert (figures["num_prompts"], figures["output_tokens"]) == (10, 70)
    assert figures["tokens_per_s"] == pytest.approx(70 / figures["duration_s"])
    assert 0 < figures["ttft_ms"] < 1000 * figures["duration_s"]


def test_bench_prints_a_table():
    header, row = longwave("bench", TINY, "--output-len", 4).stdout.splitlines()
    assert header.split()[:2] == ["batch", "tpot_ms"]
    assert len(row.split()) == len(header.split())


def test_info_lists_components_and_devices():
    (report,) = records("info")
    assert report["components"]["cpu_kernels"] in ("highway", "plain")
    assert report["devices"][0]["device"] == "cpu"
    assert report["devices"][0]["name"] in longwave("info").stdout


def test_the_package_and_the_engine_have_one_version():
    try:
        packaged = version("longwave")
    except PackageNotFoundError:
        pytest.skip("needs the package installed, not only importable")
    assert longwave("--version").stdout == f"longwave {packaged}\n"
