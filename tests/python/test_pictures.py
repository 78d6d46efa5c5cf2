"""`plan`, `trace`, and `bench` across placements."""

import json
import re
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import pytest

from command import longwave, records, refusal
from longwave import _core

TINY = Path(__file__).parents[1] / "data" / "smollm2"
QWEN = "synthetic:qwen3-8b"
needs_emulator = pytest.mark.skipif(not _core.components().emulator, reason="no emulator was built")


def test_plan_compares_the_modes():
    plans = {each["placement"]: each for each in records("plan", QWEN, "--batch", 64)}
    assert list(plans) == ["auto", "m-tile", "m-split", "flat"]
    auto = plans["auto"]
    assert auto["hbm_read_bytes"] <= 1.1 * auto["compulsory_bytes"]
    assert auto["cross_die_signals"] < 1300 < auto["per_tile_signals"]
    assert plans["m-split"]["hbm_read_bytes"] > 2 * plans["m-tile"]["hbm_read_bytes"]
    assert plans["m-split"]["l2_hit_rate"] < plans["m-tile"]["l2_hit_rate"]


def test_the_page_shows_how_many_dies_fetch_a_weight(tmp_path):
    page = tmp_path / "plan.html"
    done = longwave("plan", QWEN, "--batch", 64, "--placement", "m-tile,m-split", "--html", page)
    assert len(done.stdout.splitlines()) == 3
    dies_at_one_place = []
    for picture in re.findall(r"<svg.*?</svg>", page.read_text()):
        rectangles = ElementTree.fromstring(picture).findall(".//{*}rect")
        left = min(float(each.get("x")) for each in rectangles)
        colours = {each.get("fill") for each in rectangles if float(each.get("x")) == left}
        dies_at_one_place.append(len(colours))
    assert dies_at_one_place == [1, 4]


@needs_emulator
def test_a_trace_has_each_workers_tasks_in_order(tmp_path):
    path = tmp_path / "trace.json"
    done = longwave("trace", TINY, "--device", "emu:mi300x", "--context", 3, "-o", path)
    assert "emulated" in done.stderr
    spans = [each for each in json.loads(path.read_text())["traceEvents"] if each["ph"] == "X"]
    assert len({span["pid"] for span in spans}) == 8
    by_worker = defaultdict(list)
    for span in spans:
        by_worker[span["tid"]].append(span)
    for own in by_worker.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in pairwise(own))
    (sampling,) = [span for span in spans if span["name"] == "sampling"]
    assert all(span["ts"] < sampling["ts"] for span in spans if span["name"] == "head")


@needs_emulator
def test_a_trace_shows_the_experts(tmp_path):
    path = tmp_path / "trace.json"
    model = TINY.parent / "experts" / "mixtral"
    longwave("trace", model, "--device", "emu:mi300x", "--context", 1, "-o", path)
    names = {each["name"] for each in json.loads(path.read_text())["traceEvents"]}
    assert {"router", "experts' gate/up", "experts' down"} <= names


def test_bench_runs_each_placement_and_draws_them(device, tmp_path):
    picture = tmp_path / "bench.svg"
    modes = ["--placement", "auto,flat", "--batch", "1,2", "--plot", picture]
    rows = records("bench", TINY, "--device", device, "--output-len", 4, *modes)
    cells = [(row["placement"], row["batch"]) for row in rows]
    assert cells == [("auto", 1), ("auto", 2), ("flat", 1), ("flat", 2)]
    assert all(f"<!-- {label}" in picture.read_text() for label in ("auto", "flat", "floor"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["plan", QWEN, "--target", "gfx1100"], "RDNA"),
        (["plan", QWEN, "--batch", 65], "1 to 64"),
        (["plan", QWEN, "--context", 10**6], "1000000 cached tokens"),
        (["plan", QWEN, "--placement", "flat", "--window", 2], "needs placement m-tile"),
        (["plan", QWEN, "--html", "/no/such/folder/plan.html"], "cannot write"),
        (["trace", TINY, "--device", "cpu", "-o", "/dev/null"], "no GPU is in use"),
        (["bench", TINY, "--placement", "auto,tiles"], "placement 'tiles' is unknown"),
        (["bench", TINY, "--plot", "bench.bmp"], ".png"),
        (["bench", TINY, "--device", "emu:mi300x"], "no times"),
        (["generate", TINY, "--prompt-ids", 1, "--sync", "none"], "sync 'none' is unknown"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    assert cause in refusal(*arguments)


@pytest.mark.skipif(Path("/dev/kfd").exists(), reason="this machine has an AMD GPU")
def test_hip_says_what_is_missing():
    message = refusal("generate", TINY, "--prompt-ids", 1, "--device", "hip")
    assert re.search(r"cannot use hip:0: .*(driver|libamdhip64)", message)
