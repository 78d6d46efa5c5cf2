"""Downloads, from a mock of the hub on loopback into an empty cache."""

import hashlib
import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from checkpoints import DATA, amend_json, read_checkpoint, write_tensors
from command import records, refusal

NAME = "someone/tiny"
COMMIT = "c" * 40


class HubHandler(BaseHTTPRequestHandler):
    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        if hub.broken:
            self.answer(503)
        elif path in (f"/api/models/{NAME}", f"/api/models/{NAME}/revision/v1"):
            files = [
                {"rfilename": str(file.relative_to(hub.folder))} for file in hub.folder.rglob("*")
            ]
            self.answer(200, json.dumps({"id": NAME, "sha": COMMIT, "siblings": files}).encode())
        elif path.startswith(f"/api/models/{NAME}/revision/"):
            self.answer(404, X_Error_Code="RevisionNotFound")
        elif not path.startswith(f"/{NAME}/resolve/"):
            self.answer(404, X_Error_Code="RepoNotFound")
        elif hub.gated and self.headers["Authorization"] != "Bearer let-me-in":
            self.answer(401, X_Error_Code="GatedRepo")
        elif (file := hub.folder / path.split("/", 5)[5]).exists():
            if self.command == "GET":
                hub.served.append(file.name)
            body = file.read_bytes()
            self.answer(200, body, ETag=hashlib.sha256(body).hexdigest(), X_Repo_Commit=COMMIT)
        else:
            self.answer(404, X_Error_Code="EntryNotFound", X_Repo_Commit=COMMIT)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


class MockHub(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.folder, self.served = folder, []
        self.gated = self.broken = False
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def close(self):
        self.shutdown()
        self.server_close()


@pytest.fixture
def hub(greeter, tmp_path, monkeypatch):
    server = MockHub(greeter)
    for name in list(os.environ):
        if name.upper().startswith(("HF_", "HUGGING", "TRANSFORMERS")) or "PROXY" in name.upper():
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "the cache"))
    monkeypatch.setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    yield server
    server.close()


def answer(*flags, **how):
    return records("generate", NAME, "--prompt", "hi", *flags, **how)[0]["text"]


def complaint(*flags, name=NAME, **how):
    return refusal("generate", name, "--prompt", "hi", *flags, **how)


def test_only_the_needed_files_are_fetched_and_only_once(hub):
    for name in ("pytorch_model.bin", "consolidated.safetensors", "model.gguf", "README.md"):
        (hub.folder / name).write_text("unwanted")
    assert answer() == answer() == "Hey"
    assert hub.served == [
        *("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
    ]


def test_templates_are_fetched_wherever_they_are_kept(hub):
    amend_json(hub.folder / "tokenizer_config.json", chat_template=None)
    amend_json(hub.folder / "chat_template.json", chat_template="{{ messages[0].content }}H")
    amend_json(hub.folder / "processor_config.json")
    (hub.folder / "additional_chat_templates").mkdir()
    (hub.folder / "additional_chat_templates" / "tool_use.jinja").write_text("{{ tools }}")
    assert answer() == "ey"
    assert {"processor_config.json", "tool_use.jinja"} < set(hub.served)


def test_a_trained_draft_is_fetched_unless_its_layout_is_unknown(hub, tmp_path):
    hub.folder = shutil.copytree(DATA / "drafts" / "dflash", tmp_path / "draft")
    command = ["generate", DATA / "drafts" / "target", "--prompt-ids", "1", "--max-new-tokens", 9]
    command += ["--device", "cpu", "--speculate", NAME]
    amend_json(hub.folder / "config.json", architectures=["DominoDraftModel"])
    assert "DominoDraftModel" in refusal(*command)
    assert hub.served == ["config.json"]

    shutil.rmtree(tmp_path / "the cache")
    amend_json(hub.folder / "config.json", architectures=["DFlashDraftModel"])
    records(*command)
    assert hub.served[-1] == "model.safetensors"


def test_an_adapter_is_fetched_and_its_base_is_found(hub, tmp_path):
    adapter = tmp_path / "adapter"
    adapter.mkdir()
    amend_json(
        adapter / "adapter_config.json", peft_type="LORA", base_model_name_or_path=str(hub.folder)
    )
    _, weights = read_checkpoint(hub.folder)
    head = weights["lm_head.weight"].copy()
    head[[ord("y"), ord("m")]] = head[[ord("m"), ord("y")]]
    write_tensors(adapter / "adapter_model.safetensors", {"base_model.model.lm_head.weight": head})
    hub.folder = adapter
    assert answer() == answer(env={"HF_HUB_OFFLINE": "1"}) == "Hem"


def test_shards_are_fetched_by_their_index(hub, copy_of):
    hub.folder = copy_of("llama3")
    (result,) = records("generate", NAME, "--prompt-ids", 1, "--max-new-tokens", 2)
    assert len(result["token_ids"]) == 2
    assert set(hub.served) == {"config.json", *(path.name for path in hub.folder.glob("model*"))}


def test_a_cached_model_needs_no_hub(hub):
    assert answer() == "Hey"
    assert answer(env={"HF_HUB_OFFLINE": "1"}) == "Hey"
    hub.close()
    assert answer() == "Hey"


def test_support_is_checked_before_the_weights_download(hub):
    amend_json(hub.folder / "config.json", quantization_config={"quant_method": "hqq"})
    assert 'quant_method is "hqq"' in complaint()
    assert hub.served == ["config.json"]
    # What that left in the cache must not pass for the model.
    hub.close()
    assert "cannot download" in complaint()


def test_model_opts_own_file_is_read_before_the_weights_download(hub, copy_of):
    hub.folder = copy_of("quantised/modelopt_fp8")
    assert records("plan", NAME, "--placement", "flat")[0]["weight_bytes"] < 80_000
    assert records("generate", NAME, "--prompt-ids", 1, "--load-format", "dummy", "-c", 4)
    assert "by modelopt" in complaint("-q", "awq")
    assert hub.served == ["config.json", "hf_quant_config.json"]
    assert records("generate", NAME, "--prompt-ids", 1, "--max-new-tokens", 2)


def test_the_device_is_checked_before_the_weights_download(hub):
    assert "cuda" in complaint("--device", "cuda:99")
    assert hub.served == ["config.json"]


def test_a_gated_model_needs_a_token(hub):
    hub.gated = True
    assert f"{NAME} is gated" in complaint()
    assert answer(env={"HF_TOKEN": "let-me-in"}) == "Hey"


def test_revisions(hub):
    assert answer("--revision", "v1") == "Hey"
    assert "no revision v2" in complaint("--revision", "v2")


def test_a_misspelt_name(hub):
    assert "check its spelling" in complaint(name="someone/tniy")


def test_a_gguf_repository(hub):
    (hub.folder / "model.safetensors").rename(hub.folder / "tiny-q4.gguf")
    assert "GGUF" in complaint()
    assert hub.served == []


def test_a_shard_that_the_hub_lacks(hub, copy_of):
    hub.folder = copy_of("llama3")
    (hub.folder / "model-00002-of-00002.safetensors").unlink()
    assert "model-00002-of-00002.safetensors is missing" in complaint()


def test_a_hub_that_is_off_broken_or_away(hub):
    assert "HF_HUB_OFFLINE" in complaint(env={"HF_HUB_OFFLINE": "1"})
    hub.broken = True
    assert "HTTP 503" in complaint()
    hub.close()
    assert f"cannot download {NAME} from http://127.0.0.1" in complaint()
