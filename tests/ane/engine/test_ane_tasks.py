import runpy
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from task_bench import FIRST, OUT, SECOND, dense

from delid.ane.descriptor import (
    CHAIN,
    FIELDS,
    L2,
    Axis,
    Bypass,
    Condition,
    Convolution,
    Dram,
    Elementwise,
    EncodingError,
    Finish,
    Format,
    Function,
    KernelSection,
    Padding,
    Pooling,
    Reduction,
    Shape,
    Source,
    Strides,
    Table,
    Task,
    Window,
    assumptions,
    decode,
    describe,
    encode,
)
from delid.ane.descriptor.registers import FIELDS_AT
from delid.ane.descriptor.stream import link, walk
from delid.core.errors import InputError, UnsupportedError

SHAPE = Shape(channels=64, height=16, width=16)
X, Y, Z = (dense(bar, SHAPE) for bar in (FIRST, OUT, SECOND))
COPY = encode(Bypass(X, Y, SHAPE))

words = st.integers(0, 2**32 - 1)
scalars = st.floats(-100, 100, width=16)
strides = st.builds(Strides, *[st.integers(0, 1000).map(lambda lines: 64 * lines)] * 4)
offsets = st.integers(0, 9999).map(lambda element: 2 * element)
in_dram = st.builds(Dram, st.integers(1, 31), offsets, strides, st.sampled_from(Format), transposed=st.booleans())
in_l2 = st.builds(L2, st.integers(0, 999).map(lambda line: 16 * line), strides, st.booleans())
places = in_dram | in_l2 | st.just(CHAIN)
shapes = st.builds(Shape, *[st.integers(1, 40)] * 5)
broadcasts = st.integers(0, 15).map(Axis)


def test_no_two_fields_share_a_bit():
    for fields in FIELDS_AT.values():
        assert sum(field.mask.bit_count() for field in fields) == sum(field.mask for field in fields).bit_count()
    assert max(field.lsb + field.width for field in FIELDS.values()) == 32


def test_a_full_task_has_apples_packets_at_apples_offsets():
    data = COPY.to_bytes()
    assert len(data) == COPY.size == 0x274
    packets = {0x028: 0xF401F800, 0x124: 0x3C000000, 0x168: 0x6C013800, 0x1DC: 0x44004800, 0x254: 0x18017800}
    assert {offset: struct.unpack_from("<I", data, offset)[0] for offset in packets} == packets


@given(
    st.lists(words, min_size=11, max_size=11),
    st.lists(st.tuples(st.integers(0, 0x7FFF), st.lists(words, min_size=1, max_size=64))),
)
def test_any_task_survives_decoding_and_encoding(header, packets):
    content = header[: 10 + (header[6] >> 24 & 1)]
    for register, values in packets:
        content += [(len(values) - 1) << 26 | 4 * register, *values]
    data = struct.pack(f"<{len(content)}I", *content)
    assert Task.from_bytes(data).to_bytes() == data


def test_unknown_bits_are_shown_and_kept_when_a_field_changes():
    data = bytearray(COPY.to_bytes())
    data[0x129] |= 0x80
    task = Task.from_bytes(bytes(data)).with_fields({"Common.InDim.Win": 5})
    assert (task["Common.InDim.Win"], task.fields()["Common.InDim.Other"]) == (5, 0x8000)


def test_a_task_with_the_kernel_packet_split_in_two_means_the_same():
    kernel, *others = COPY.packets
    parts = kernel._replace(values=kernel.values[:18]), kernel._replace(address=0x1F8C8, values=kernel.values[50:])
    short = Task.from_bytes(Task(COPY.header, (*parts, *others)).to_bytes())
    assert short.size == 4 * 126
    assert decode(short) == decode(COPY)


def test_operations_get_the_settings_of_apples_compiler():
    section = KernelSection()
    kernel = section.add_weights(np.ones((1, 64, 576), np.float16), bias=np.ones((1, 64)))
    padded = encode(Convolution(X, Y, SHAPE, SHAPE, Window((1, 3, 3), pad=(0, 1, 1)), kernel)).words
    assert (padded[0x1C], padded[0x20], padded[0xC800], padded[0xC804]) == (0x5042A863, 0x2041, 0x82, 0x101C10)
    table = section.add_table(Table.lines((1, 0), (1, 0)))
    modes = [
        encode(Bypass(X, Y, SHAPE, **settings)).words[0xC804] for settings in ({}, {"relu": True}, {"kernel": table})
    ]
    assert modes == [0x101C0C, 0x111C0C, 0x121C0C]
    functions = (Function.ADD, Function.MULTIPLY, Function.MAX, Function.MIN)
    planar = [encode(Elementwise(Source(X), Y, SHAPE, Source(Z), function=f)).words[0x8800] for f in functions]
    assert planar == [0x80000, 0x80004, 0x80008, 0x8000C]


@given(
    st.builds(
        Elementwise,
        first=st.builds(Source, places, broadcasts, st.booleans()),
        result=places,
        shape=shapes,
        second=st.none() | st.builds(Source, in_dram | in_l2, broadcasts),
        function=st.sampled_from([function for function in Function if function is not Function.GAIN_OFFSET]),
        condition=st.sampled_from(Condition),
        reduction=st.none() | st.sampled_from(Reduction),
        finish=st.sampled_from(Finish),
        **dict.fromkeys(("pre_scale", "scale", "bias", "final_scale", "epsilon"), scalars),
        **dict.fromkeys(("negate_second", "relu"), st.booleans()),
    )
    | st.builds(Bypass, places, places, shapes, scale=scalars, relu=st.booleans())
)
def test_an_operation_comes_back_from_its_bytes(operation):
    assert decode(Task.from_bytes(encode(operation).to_bytes())) == operation


def test_a_value_too_large_for_its_field_names_the_field():
    with pytest.raises(EncodingError, match=r"Common\.ConvCfg\.Sx holds 0 to 3, not 4"):
        encode(Pooling(X, Y, SHAPE, SHAPE, Window(stride=(1, 1, 4)), Reduction.MAX))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("NE.MACCfg.OpMode", 2),
        ("NE.MACCfg.NonlinearMode", 3),
        ("Common.Cfg.TaskType", 9),
        ("TileDMASrc.Fmt.MemFmt", 3),
    ],
)
def test_an_unknown_mode_is_named(field, value):
    with pytest.raises(UnsupportedError, match=f"unknown mode: {field} = {value}"):
        decode(COPY.with_fields({field: value}))


@pytest.mark.parametrize(
    "field", ["Common.ConvCfg.Kw", "Common.GroupConvCfg.NumGroups", "Common.TileCfg.TileHeight", "Common.InDepth.Din"]
)
def test_a_zero_that_hangs_the_engine_is_an_error(field):
    with pytest.raises((InputError, UnsupportedError)):
        decode(COPY.with_fields({field: 0}))


def test_table_mode_without_kernel_data_is_an_error():
    with pytest.raises(InputError, match="needs a table but loads no kernel data"):
        decode(COPY.with_fields({"NE.MACCfg.NonlinearMode": 2}))


def test_tasks_are_linked_on_256_byte_boundaries():
    placed = list(walk(link([COPY] * 3), 0, COPY.size, 3))
    assert [offset for offset, _ in placed] == [0, 0x300, 0x600]
    assert [task["Header.Identity.EON"] for _, task in placed] == [0, 0, 1]


def test_a_cyclic_stream_is_refused():
    stream = bytearray(link([COPY] * 3))
    struct.pack_into("<I", stream, 0x300 + 28, 0x300)
    with pytest.raises(InputError, match="cyclic: task 1 points back at task 1"):
        list(walk(bytes(stream), 0, COPY.size, 3))


@pytest.mark.parametrize(
    ("length", "size", "count"), [(0x400, 0x274, 2), (0x574, 0x274, 3), (0x574, 0x270, 1), (9, 8, 1)]
)
def test_a_truncated_stream_is_refused(length, size, count):
    with pytest.raises(InputError, match="truncated"):
        list(walk(link([COPY] * 2)[:length], 0, size, count))


def test_an_operation_is_put_in_words_with_its_assumptions():
    centred = Elementwise(Source(X), CHAIN, SHAPE, Source(L2(0, Strides()), Axis.W), negate_second=True, scale=2)
    assert describe(centred) == "planar (a − b) × 2; 64×16×16; DRAM (BAR 5) and L2 → chain"
    assert assumptions(centred) == ()
    assert assumptions(Pooling(X, Y, SHAPE, SHAPE, Window(), Reduction.SUM, Padding.EDGE)) == (
        "pooling with edge padding",
    )


def test_the_reference_page_is_current(examples):
    tool = runpy.run_path(str(examples.parent / "tools/ane/register_page.py"))
    assert tool["PAGE"].read_text(encoding="utf-8") == tool["page"](), "run tools/ane/register_page.py"
