import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from task_bench import FIRST, OUT, copy_image, dense, halves

from delid.ane.descriptor import FIELDS, Convolution, Image, KernelSection, Shape, encode, write_hwx
from delid.ane.diff import Change, DataChange, compare_images
from delid.core.errors import InputError


def chain(*tasks):
    return Image.build(tasks, b"", copy_image().tensors)


def product(w):
    section, shape = KernelSection(), Shape(channels=8)
    task = encode(Convolution(dense(FIRST, shape), dense(OUT, shape), shape, shape, kernel=section.add_weights(w)))
    return Image.build([task], section.data(), [])


def test_a_changed_field_is_named():
    (task,) = compare_images(copy_image(), copy_image(relu=True)).tasks
    assert task.fields == (Change("NE.MACCfg.NonlinearMode", 0, 1),)


def test_no_change_of_a_field_goes_unseen():
    (task,) = copy_image().tasks
    for name, value in task.fields().items():
        if not name.startswith("Header.") or name.startswith("Header.Bars.R"):
            changed = compare_images(chain(task), chain(task.with_fields({name: value ^ FIELDS[name].unit})))
            assert [change.name for change in changed.tasks[0].fields] == [name]


def test_an_added_task_leaves_the_others_the_same():
    first, added, last = (copy_image(scale=scale).tasks[0] for scale in (2, 3, 4))
    difference = compare_images(chain(first, last), chain(added, first, last))
    assert [(task.before, task.after.index) for task in difference.tasks] == [(None, 0)]
    assert difference.same_tasks == 2


def test_tasks_that_only_moved_do_not_bury_a_real_change(cli, tmp_path):
    first, last = (copy_image(scale=scale).tasks[0] for scale in (2, 3))
    moved, changed = first.with_fields({"L2.SourceBase.Bytes": 4096}), copy_image(scale=3, relu=True).tasks[0]
    for name, image in {"a": chain(first, last), "b": chain(moved, changed), "c": chain(moved, last)}.items():
        (tmp_path / f"{name}.hwx").write_bytes(write_hwx(image))
    both, alone = (cli("diff", tmp_path / "a.hwx", tmp_path / f"{name}.hwx").stdout for name in "bc")
    assert "NonlinearMode" in both and "SourceBase" not in both and "offsets" in both
    assert "SourceBase" in alone


def test_one_changed_weight_is_found():
    w = halves((1, 8, 8))
    other = w.copy()
    w[0, 3, 5], other[0, 3, 5] = 1, 1.5
    (task,) = compare_images(product(w), product(other)).tasks
    assert (task.fields, task.data) == ((), (DataChange("weights", 1, 64, 0.5),))


def test_comparing_nothing_is_an_error():
    with pytest.raises(InputError, match="nothing to compare"):
        compare_images(chain(), chain())


def test_the_exit_status_tells_whether_programs_differ(cli, tmp_path):
    for name, image in {"a": copy_image(), "b": copy_image(), "c": copy_image(width=9)}.items():
        (tmp_path / f"{name}.hwx").write_bytes(write_hwx(image))
    same, other = (cli("diff", tmp_path / "a.hwx", tmp_path / f"{name}.hwx") for name in "bc")
    assert (same.returncode, other.returncode, cli("diff", tmp_path / "a.hwx").returncode) == (0, 1, 2)
    assert "Common.InDim.Win" in other.stdout and "input in BAR 5" in other.stdout


def test_models_that_differ_only_on_the_cpu_differ(cli, tmp_path):
    for kind in ("Tan", "Asin"):
        nodes = [helper.make_node("Mul", ["x", "w"], ["t"], "scale"), helper.make_node(kind, ["t"], ["y"], "last")]
        x, y = (helper.make_tensor_value_info(name, 1, (1, 8)) for name in "xy")
        graph = helper.make_graph(nodes, "case", [x], [y], [numpy_helper.from_array(np.float32(0.5), "w")])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        onnx.save(model, tmp_path / f"{kind}.onnx")
    assert cli("compile", tmp_path / "Tan.onnx", "-o", tmp_path / "Tan.hwx").returncode == 0
    assert cli("diff", tmp_path / "Tan.onnx", tmp_path / "Tan.hwx").returncode == 0
    report = json.loads(cli("diff", tmp_path / "Tan.onnx", tmp_path / "Asin.onnx", "--json").stdout)
    assert (report["identical"], report["tasks"], report["host_parts_differ"]) == (False, [], True)
