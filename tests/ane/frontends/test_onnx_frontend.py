import sys

import numpy as np
import onnx
import pytest

from delid.ane.frontends import Annotations, load_model, read_annotations
from delid.ane.frontends.annotations import write_annotations
from delid.core.errors import DelidError, InputError


def parse(body):
    header = '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) <float[2] w = {1, 2}>'
    return onnx.parser.parse_model(f"{header} {{ {body} }}")


def test_nodes_are_sorted_and_named_in_a_copy():
    model = parse("[twin] y = Add(a, b) \n [twin] a = Relu(b) \n b = Mul(x, w)")
    before = model.SerializeToString()
    assert [node.name for node in load_model(model).graph.node] == ["b", "twin_1", "twin"]
    assert model.SerializeToString() == before


@pytest.mark.parametrize(
    "body, message",
    [
        ("y = Add(x, lost)", "reads 'lost', which nothing computes"),
        ("a = Relu(x)", "nothing computes the output 'y'"),
        ("a = Relu(y) \n y = Relu(a)", "cycle"),
    ],
)
def test_a_broken_graph_is_refused(body, message):
    with pytest.raises(InputError, match=message):
        load_model(parse(body))


@pytest.mark.parametrize("word", [b"Relu", b"first", b"middle"])
def test_text_that_is_not_utf8_is_refused(word):
    data = parse("[first] middle = Relu(x) \n y = Mul(middle, w)").SerializeToString()
    with pytest.raises(InputError, match="not UTF-8"):
        load_model(onnx.ModelProto.FromString(data.replace(word, b"\xff" + word[1:])))


def test_short_weights_are_refused():
    model = parse("y = Mul(x, w)")
    model.graph.initializer[0].CopyFrom(onnx.helper.make_tensor("w", 1, [2], bytes(8), raw=True))
    model.graph.initializer[0].raw_data = bytes(6)
    with pytest.raises(InputError, match="should have 8 bytes, but has 6"):
        load_model(model)


@pytest.mark.parametrize(
    "name, contents, message",
    [
        ("a.onnx", b"", "no outputs"),
        ("a.onnx", parse("y = Mul(x, w)").SerializeToString()[:40], "truncated"),
        ("a.onnx", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.pth", b"PK", "torch.export.save"),
        ("a.mlmodelc", b"", "give the .mlpackage"),
        ("a.tflite", b"", "expected one of .onnx"),
    ],
)
def test_a_wrong_file_gets_advice(tmp_path, name, contents, message):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(DelidError, match=message):
        load_model(tmp_path / name)


def test_a_missing_pytorch_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "delid.ane.frontends.pytorch", raising=False)
    monkeypatch.delattr("delid.ane.frontends.pytorch", raising=False)
    (tmp_path / "a.pt2").touch()
    with pytest.raises(DelidError, match="pip install torch onnxscript"):
        load_model(tmp_path / "a.pt2")


def test_external_weights_are_loaded_and_missed(tmp_path):
    model = parse("y = Mul(x, w)")
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([3, 4]), "w"))
    onnx.save(model, tmp_path / "a.onnx", save_as_external_data=True, location="a.data", size_threshold=0)
    assert onnx.numpy_helper.to_array(load_model(tmp_path / "a.onnx").graph.initializer[0]).tolist() == [3, 4]
    (tmp_path / "a.data").unlink()
    with pytest.raises(InputError, match="its weights"):
        load_model(tmp_path / "a.onnx")


def test_annotations_survive_a_file(tmp_path):
    model = parse("y = Mul(x, w)")
    annotations = Annotations({"x": (2,)}, {"x": ((2,), (4,))}, {"x": "y"}, {"y": 4}, {"y": "why"}, ("scaler",))
    write_annotations(model, annotations)
    onnx.save(model, tmp_path / "a.onnx")
    assert read_annotations(load_model(tmp_path / "a.onnx")) == annotations
