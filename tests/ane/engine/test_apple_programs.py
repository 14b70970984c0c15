"""Programs from Apple's compiler, where they are at hand."""

import numpy as np
import pytest

from delid.ane.descriptor import assumptions, decode, encode, read_image, read_table, write_hwx
from delid.ane.driver import Driver
from delid.ane.engine.halves import EVERY_HALF
from delid.ane.engine.lookup import evaluate


@pytest.fixture
def programs(shared):
    return shared / "ane/programs"


def run(path, *values):
    driver, image = Driver(), read_image(path)
    program = driver.load(image)
    for tensor, value in zip(image.inputs, values, strict=True):
        program.write(tensor.name, np.broadcast_to(np.float16(value), tensor.shape))
    driver.run(program)
    return program.read(image.outputs[0].name)


def test_every_program_encodes_to_the_bytes_it_came_from(programs):
    paths = [*programs.glob("*.hwx"), *programs.glob("*.ane")]
    assert len(paths) >= 52
    for path in paths:
        image = read_image(path)
        assert path.suffix != ".hwx" or write_hwx(image) == path.read_bytes()
        for (offset, task), operation in zip(image.placed_tasks, image.operations, strict=True):
            assert task.to_bytes() == image.stream[offset : offset + task.size]
            assert decode(encode(operation)) == operation
            assert assumptions(operation) == ()


@pytest.mark.parametrize(
    ("name", "inputs", "on_m1"),
    [
        ("relu_a5aced8d", [3], 3),
        ("sigmoid_451e9446", [3], 0.95263671875),
        ("conv_ebc7f830", [3], 18),
        ("sum_6ca449af", [1, 2], 3),
    ],
)
def test_results_equal_an_m1s(programs, name, inputs, on_m1):
    assert (run(programs / f"{name}.hwx", *inputs) == on_m1).all()


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("softmax", lambda x: np.exp(x) / np.exp(x).sum()),
        ("norm", lambda x: x / np.linalg.norm(x)),
        ("ceil", np.ceil),
        ("silu", lambda x: x / (1 + np.exp(-x))),
    ],
)
def test_programs_of_several_tasks_compute_their_function(programs, name, function):
    x = np.linspace(-7, 7, 1600).astype(np.float16)
    expected = function(np.float64(x))
    assert np.abs(run(programs / f"{name}.ane", x) - expected).max() < 0.005 * expected.max()


@pytest.mark.parametrize(
    ("name", "reach", "function", "on_m6"),
    [("sigmoid_451e9446.hwx", 12, lambda x: 1 / (1 + np.exp(-x)), 0.003355), ("tanh.ane", 6, np.tanh, 0.001613)],
)
def test_tables_err_as_much_as_on_silicon(programs, name, reach, function, on_m6):
    image = read_image(programs / name)
    x = EVERY_HALF[abs(EVERY_HALF) <= reach]
    worst = np.abs(evaluate(read_table(image, image.operations[0]), x) - function(np.float64(x))).max()
    assert worst == pytest.approx(on_m6, rel=0.02)
