import math

import numpy as np
import pytest
from task_bench import FIRST, OUT, dense, row, run

from delid.ane.descriptor import Bypass, Indexing, KernelSection, Shape, Symmetry, Table
from delid.ane.engine.halves import EVERY_HALF
from delid.ane.engine.lookup import evaluate
from delid.core.errors import UnsupportedError

INF, STEPS = math.inf, np.arange(33)
TANH = Table(np.tanh(STEPS / 8), 3, symmetry=Symmetry.ODD, limits=(0, 4), beyond=(0, 1))
EXP2 = Table(2 ** (STEPS / 32), 5, Indexing.EXP2, limits=(-25, 16), beyond=(0, INF))
LOG2 = Table(np.log2(0.5 + STEPS / 64), 6, Indexing.LOG2, Symmetry.POSITIVE_ONLY, (0, INF), (-INF, 0))
RECIPROCAL = Table(1 / (0.5 + STEPS / 64), 6, Indexing.RECIPROCAL, Symmetry.ODD, (0, INF), (INF, 0))
SQRT = Table(np.sqrt(STEPS / 16), 4, Indexing.SQRT, Symmetry.POSITIVE_ONLY, (0, INF), (0, INF))
RSQRT = Table((STEPS.clip(8) / 16) ** -0.5, 4, Indexing.RSQRT, Symmetry.POSITIVE_ONLY, (0, INF), (INF, 0))


def through(table, values, scale=1.0):
    x, section = row(values), KernelSection()
    shape = Shape(*x.shape)
    operation = Bypass(dense(FIRST, shape), dense(OUT, shape), shape, section.add_table(table), scale)
    return run([operation], {operation.source: x}, section)[0].ravel()


def test_an_impulse_through_one_knot_gives_a_triangle():
    x = np.arange(-1024, 1025) / 256
    found = through(Table(STEPS == 12, 3, symmetry=Symmetry.ODD), x)
    assert np.array_equal(found, np.sign(x) * np.maximum(0, 1 - abs(8 * abs(x) - 12)))


@pytest.mark.parametrize(("indexing", "at"), [(Indexing.POSITIVE, 2), (Indexing.CENTRED, -6), (Indexing.NEGATIVE, -14)])
def test_the_indexing_places_the_knots_and_lines_continue_them(indexing, at):
    table = Table(STEPS == 4, 1, indexing, limits=(-50, 50), beyond=(7, 8), left=(1, 2), right=(0.5, 1))
    assert through(table, [at, at + 0.25, -20, 20, -50, 50]).tolist() == [1, 0.5, -18, 11, 7, 8]


def test_a_table_with_no_knots_is_a_line_on_each_side():
    assert through(Table.lines((2, 3), (2, 3)), [-100, -1.5, 0, 2**-24, 1000]).tolist() == [-197, 0, 3, 3, 2003]
    assert through(Table.lines((0, 0), (1, 0), (-1, 6), (0, 6)), [-3, 2**-24, 5.5, 7]).tolist() == [0, 2**-24, 5.5, 6]


@pytest.mark.parametrize(
    ("table", "function"),
    [(SQRT, np.sqrt), (RSQRT, lambda x: x**-0.5), (RECIPROCAL, np.reciprocal), (LOG2, np.log2), (EXP2, np.exp2)],
)
def test_range_reduction_covers_every_exponent(table, function):
    x = EVERY_HALF[0x400 : 0x4BFF if table is EXP2 else 0x73FF]
    assert np.allclose(evaluate(table, x), function(np.float64(x)), rtol=2.5e-3, atol=5e-4 * (table is LOG2))


def test_fraction_and_integer_parts():
    parts = (Table(0 * STEPS, 0, indexing, Symmetry.ODD) for indexing in (Indexing.FRACTION, Indexing.INTEGER))
    assert [through(table, [2.75, -2.75, 3]).tolist() for table in parts] == [[0.75, -0.75, 0], [2, -2, 3]]


@pytest.mark.parametrize(
    ("table", "x", "observed"),
    [
        (TANH, math.nan, 1),
        (EXP2, math.nan, INF),
        (SQRT, -1, 0),
        (RSQRT, -1, 0),
        (LOG2, -1, 0),
        (RECIPROCAL, -0.0, INF),
        (RSQRT, -0.0, INF),
    ],
)
def test_special_inputs_give_what_an_m1_gave(table, x, observed):
    """From sbryngelson/ane-guide, chapter 3."""
    assert through(table, [x]).item() == observed


def test_the_scale_comes_ahead_of_the_table():
    """exp first overflows at 11.094 on an M1."""
    below, first = through(EXP2, [11.086, 11.094], math.log2(math.e))
    assert 64000 < below < first == INF


def test_a_table_has_apples_layout():
    data = TANH.to_bytes()
    assert (len(data), data[82:86]) == (128, b"\x03\x00\x60\x00")
    assert np.frombuffer(data, np.float16)[:6].tolist() == [0, 4, 0, 1, 0, np.float16(math.tanh(1 / 8))]
    assert Table.from_bytes(data) == TANH


def test_an_unknown_table_mode_is_named():
    with pytest.raises(UnsupportedError, match="unknown table mode 0x68"):
        Table.from_bytes(TANH.to_bytes().replace(b"\x03\x00\x60\x00", b"\x03\x00\x68\x00"))
