import html
import json
import logging
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import QUICKLY, ROOT, command, latent, python, save_vocoder

import engine_build


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_first_example_of_a_page_runs(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_vocoder("vocoder.onnx")
    names = {"latent": latent(40), "chunk": latent(20), "audio": np.full((4800, 2), 2.0)}
    exec(re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1], names)  # noqa: S102
    assert names["pcm"].shape == (40 * 256, 1) and names["pcm"].dtype == np.int16
    assert capsys.readouterr().out in (ROOT / page).read_text()


def test_a_build_needs_neither_cargo_nor_a_compiler(tmp_path):
    # The downloads are taken from the usual cache, but no shim and no header is.
    usual = Path(json.loads(command("doctor", "--install", "--json").stdout)["findings"][0]["detail"])
    (tmp_path / "cache").mkdir()
    for library in [*usual.glob("onnxruntime-*"), *usual.glob("tensorrt-rtx-*")]:
        (tmp_path / "cache" / library.name).symlink_to(library)
    save_vocoder(tmp_path / "v.onnx")
    code = "import onnxruntime, engine_build; assert engine_build.build('v.onnx', sample_rate=24000, sm=89)"
    bare = {
        "PATH": "",
        "HOME": str(tmp_path),
        "ENGINE_BUILD_CACHE": str(tmp_path / "cache"),
        "ORT_DISABLE_TELEMETRY": "1",
    }
    assert python(code, cwd=tmp_path, env=bare) == ""
    assert not list((tmp_path / "cache").glob("*headers*"))


def test_a_failed_check_is_in_the_report_which_shows_itself(tmp_path, capfd):
    model, limited, noclip = save_vocoder(tmp_path / "v.onnx"), tmp_path / "l.onnx", tmp_path / "n.onnx"
    assert engine_build.graft(model, limited, pcm=True, no_round=True)[-1] == f"wrote {limited}"
    engine_build.graft(model, noclip, noclip=True)
    report = engine_build.verify(limited=limited, noclip=noclip, samples_per_latent=256, html=tmp_path / "r.html")
    assert not report and not report.engines_executed and "codec.exact-host" in report.failures
    assert json.loads(report.to_json())["verdict"] == "fail" and "FAIL  codec.exact-host" in repr(report)
    assert '<h1 class="FAIL">' in html.unescape(report._repr_html_()) and report._repr_html_().startswith("<iframe")
    assert (tmp_path / "r.html").exists() and capfd.readouterr() == ("", "")


def test_a_kept_recipe_builds_and_its_lines_go_to_logging(built, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "engine_build"):
        assert engine_build.build(recipe=built / "vocoder.toml", out=tmp_path, **QUICKLY).passed
    assert "putting the limiter in" in caplog.text and engine_build.verify(tmp_path).passed


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({}, engine_build.Error, "pass sample_rate="),
        ({"sample_rate": 24000, "celing": 0.5}, TypeError, "celing"),
        ({"sample_rate": 24000, "precision": "fp7"}, ValueError, "fp7.*precision="),
        ({"sample_rate": 24000, "gain_db": 3}, ValueError, "gain_db= needs wav="),
        ({"sample_rate": 24000, "kind": "enc", "no_round": True}, ValueError, "no_round= would have no effect"),
        ({"sample_rate": [24000, 48000]}, ValueError, "sample_rate= takes one value"),
        ({"sample_rate": True}, ValueError, "sample_rate= needs a value"),
        ({"sample_rate": 24000, "force": "yes"}, ValueError, "force= is a switch"),
        ({"sample_rate": 24000, "wav": object()}, TypeError, "wav: expected"),
        ({"sample_rate": 24000, "wav": ["--force"]}, FileNotFoundError, "force"),
    ],
)
def test_a_wrong_option_is_named_as_a_keyword(options, kind, words, tmp_path):
    with pytest.raises(kind, match=words):
        engine_build.build(save_vocoder(tmp_path / "v.onnx"), out=tmp_path / "out", **options)


def test_a_lone_graph_refuses_a_choice_among_forms(built):
    [graph] = built.glob("onnx/*/*_limiter.onnx")
    with pytest.raises(ValueError, match="format= would have no effect"):
        engine_build.Decoder(graph, format="s24")


def test_the_command_keeps_its_exit_codes():
    assert command("--version").stdout.split() == ["engine-build", engine_build.__version__]
    assert command("decode", "no.npy", "no.wav").returncode == 2


def test_ctrl_c_stops_a_build_and_leaves_no_verdict(tmp_path):
    code = """
import logging, signal, sys, engine_build
class Interrupt(logging.Handler):
    def emit(self, record):
        if record.getMessage().startswith("building"):
            logging.root.removeHandler(self)
            signal.raise_signal(signal.SIGINT)
logging.basicConfig(level="INFO", handlers=[Interrupt()])
try:
    engine_build.build(variant="demo", out=sys.argv[1], sm=89)
except KeyboardInterrupt:
    print("stopped")
"""
    assert python(code, tmp_path) == "stopped\n"
    assert len(list(tmp_path.rglob("*.trt"))) < 3 and not list(tmp_path.rglob("*.partial"))
    assert not (tmp_path / "report.json").exists()


def test_export_writes_a_repository_and_replaces_nothing_unasked(built, tmp_path):
    assert len(engine_build.export(built, triton=tmp_path)) == 2
    config = tmp_path / "vocoder_stream/config.pbtxt"
    manifest, steps = sorted(config.parent.rglob("*.trt.json"))
    assert json.loads(steps.read_text())["steps"]["signals"] == 8
    assert [profile["max"]["latent"] for profile in json.loads(manifest.read_text())["profiles"]] == [
        [8, 8, 256],
        [1, 8, 4096],
    ]
    assert "max_batch_size: 8" in config.read_text() and "dims: [8, -1]" in config.read_text()
    copied = engine_build.Decoder(tmp_path / "vocoder/1/engines").decode(latent(9))
    assert np.array_equal(copied, engine_build.Decoder(built).decode(latent(9)))
    config.write_text("edited")
    assert "--force" in command("export", built, "--triton", tmp_path).stderr and config.read_text() == "edited"
    engine_build.export(built, triton=tmp_path, force=True)
    assert sorted(os.listdir(tmp_path)) == ["vocoder", "vocoder_stream"] and config.read_text() != "edited"
    with pytest.raises(ValueError, match="not only an earlier export"):
        engine_build.export(tmp_path / "vocoder/1/engines", triton=tmp_path, force=True)


def test_the_package_ships_its_types():
    files = os.listdir(Path(sys.modules["engine_build"].__file__).parent)
    assert {"py.typed", "_native.pyi"} <= set(files)
