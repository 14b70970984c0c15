"""`delid compile`, `run` and `explain` on models and programs."""

import json

import numpy as np
import onnx
import pytest
from onnx_cases import assert_close, build, normal, reference


@pytest.fixture
def encoder(examples):
    return examples / "ane/encoder.onnx", examples / "ane/encoder.npz"


@pytest.mark.parametrize("name", ["cnn", "encoder"])
def test_compile_then_run_gives_the_bits_of_running_the_model(cli, examples, tmp_path, name):
    model, inputs = examples / f"ane/{name}.onnx", examples / f"ane/{name}.npz"
    compiled = cli("compile", model, "--input", inputs, "-o", tmp_path / "a.hwx")
    assert compiled.returncode == 0
    assert "never run on a real ANE" in compiled.stdout
    assert cli("run", tmp_path / "a.hwx", "--input", inputs, "--save", tmp_path / "a.npz").returncode == 0
    assert cli("run", model, "--input", inputs, "-o", tmp_path / "b.npz").returncode == 0
    for output, expected in reference(onnx.load(model), dict(np.load(inputs))).items():
        first, second = (np.load(tmp_path / file)[output] for file in ("a.npz", "b.npz"))
        assert first.tobytes() == second.tobytes()
        assert_close(first, expected, 0.02)


def test_compile_names_the_program_after_the_model(cli, encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = json.loads(cli("compile", encoder[0], "--shape", "tokens=4", "--chip", "m4", "--json").stdout)
    assert (report["file"], report["chip"], report["inputs"]) == ("encoder.hwx", "m4", {"ids": [1, 4]})
    assert [item["type"] for item in report["fallbacks"]] == ["Gather"]
    assert (tmp_path / "encoder.hwx").exists()


def test_run_without_inputs_says_that_they_are_random_and_traces_six_steps(cli, examples):
    assert "random" in cli("run", examples / "ane/cnn.onnx", "--trace").stdout
    report = json.loads(cli("run", examples / "ane/cnn.onnx", "--trace", "--json").stdout)
    assert report["random_inputs"]
    assert np.sum(report["outputs"]["classes"]["values"]) == pytest.approx(1, abs=0.01)
    assert [len(task["steps"]) for task in report["trace"]] == [6] * report["task_count"]


def test_explain_shows_folding_fields_and_tables(cli, examples):
    text = cli("explain", examples / "ane/cnn.onnx").stdout
    for expected in ("Folded into it: norm (BatchNormalization)", "Kw=3 Kh=3", "Table: 2^x", "Assumed encodings"):
        assert expected in text


def test_explain_as_json_accounts_for_every_node_and_task(cli, encoder):
    report = json.loads(cli("explain", encoder[0], "--input", encoder[1], "--json").stdout)
    named = [node["name"] for operator in report["operators"] for node in operator["nodes"]]
    assert sorted(named) == sorted(node.name for node in onnx.load(encoder[0]).graph.node)
    assert [index for op in report["operators"] for index in op["tasks"]] == [task["index"] for task in report["tasks"]]
    assert {task["table"] for task in report["tasks"]} - {None} == {table["name"] for table in report["tables"]}


def test_explain_picks_operators_by_any_of_their_nodes(cli, examples):
    report = json.loads(cli("explain", examples / "ane/cnn.onnx", "--operator", "nor*", "--json").stdout)
    assert [operator["name"] for operator in report["operators"]] == ["stem"]
    assert report["tasks"][0]["fields"]["Common.ConvCfg.Sx"] == 2


def test_names_from_the_model_stay_text_in_html(cli, tmp_path):
    model = build("y = Relu(x)", {"x": normal(2)})
    model.graph.node[0].name = "<script>alert(1)</script>"
    onnx.save(model, tmp_path / "model.onnx")
    assert cli("explain", tmp_path / "model.onnx", "-o", tmp_path / "report.html").returncode == 0
    assert "&lt;script&gt;alert" in (tmp_path / "report.html").read_text()


def test_explain_takes_every_one_of_apples_programs(cli, shared):
    for path in [*(shared / "ane/programs").glob("*.hwx"), *(shared / "ane/programs").glob("*.ane")]:
        report = json.loads(cli("explain", path, "--json").stdout)
        assert len(report["tasks"]) == report["task_count"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run"], "dynamic dimension 'tokens'"),
        (["run", "--shape", "ids"], "NAME=SIZES"),
        (["run", "--shape", "ids=1,4", "--chip", "z80"], "z80"),
        (["run", "--input", __file__], "not a .npz file"),
        (["explain", "--shape", "tokens=4", "--operator", "nothing"], "no operator matches"),
        (["compile", "--shape", "tokens=4", "-o", "model.bin"], "end its name in .hwx"),
    ],
)
def test_mistakes_end_with_status_2_and_their_cause(cli, encoder, arguments, message):
    result = cli(arguments[0], encoder[0], *arguments[1:])
    assert result.returncode == 2
    assert message in result.stderr
