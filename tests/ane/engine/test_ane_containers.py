import contextlib
import struct
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from task_bench import FIRST, OUT, SCRATCH, copy_image, dense, halves

from delid.ane.chips import load_chip
from delid.ane.descriptor import (
    CHAIN,
    FIELDS,
    L2,
    Axis,
    Bypass,
    Convolution,
    Elementwise,
    Image,
    KernelSection,
    Pooling,
    Reduction,
    Shape,
    Source,
    Strides,
    Table,
    Tensor,
    Window,
    assumptions,
    describe,
    encode,
    read_ane,
    read_hwx,
    read_image,
    strided_kernel,
    write_hwx,
)
from delid.ane.diff import compare_images
from delid.ane.driver import Driver
from delid.ane.timing import estimate
from delid.core.errors import DelidError, InputError, UnsupportedError


def every_kind_of_task():
    shape, section = Shape(channels=4, height=3, width=5), KernelSection()
    x, y = Tensor.dense("x", FIRST, (1, 4, 3, 5), True), Tensor.dense("größe", OUT, (1, 4, 3, 5), False)
    scratch, sums, window = dense(SCRATCH, shape), L2(1 << 20, Strides(channel=16)), Window((1, 3, 3), pad=(0, 1, 1))
    operations = [
        Convolution(x.place, CHAIN, shape, shape, window, section.add_weights(halves((1, 4, 36)), halves((1, 4)))),
        Bypass(CHAIN, scratch, shape, section.add_table(Table.lines((0.1, 0), (1, 0)))),
        Convolution(x.place, y.place, shape, shape, kernel=strided_kernel(scratch, 4, 4)),
        Elementwise(Source(scratch), sums, shape, reduction=Reduction.SUM),
        Elementwise(Source(y.place), CHAIN, shape, Source(sums, Axis.H | Axis.W)),
        Pooling(CHAIN, y.place, shape, shape, window, Reduction.MAX),
    ]
    return Image.build(list(map(encode, operations)), section.data(), [x, y], {SCRATCH: 1 << 14}, note="a note")


IMAGE = every_kind_of_task()


def as_ane(image, start=0x1000):
    pages, layouts = [0] * 32, [0] * 192
    for bar in image.buffers:
        pages[bar] = 1
    for tensor in image.tensors:
        layouts[6 * tensor.bar : 6 * tensor.bar + 6] = *tensor.shape, *tensor.strides[1:]
    payload = image.stream + bytes(-len(image.stream) % 16) + image.kernel
    sizes = len(payload), image.first_size, image.task_count, len(image.stream), len(image.kernel), 1, 1
    return struct.pack("<QIIQQII32I192Q", *sizes, *pages, *layouts).ljust(start, b"\0") + payload


def result_of(image):
    driver = Driver()
    program = driver.load(image)
    program.write(image.inputs[0].name, halves(image.inputs[0].shape))
    driver.run(program)
    return program.read(image.outputs[0].name)


def use_or_refuse(load):
    """Whatever the bytes, the outcome is a result or a DelidError."""
    with contextlib.suppress(DelidError):
        image = load()
        compare_images(IMAGE, image)
        write_hwx(image)
        assert all(describe(operation) and assumptions(operation) is not None for operation in image.operations)
        assert estimate(image, load_chip("m3")).seconds > 0
        Driver().run(Driver().load(image))


def test_a_program_comes_back_from_hwx():
    image = replace(IMAGE, attachment=b"more")
    found = read_hwx(write_hwx(image))
    assert found == replace(image, buffers=dict.fromkeys(image.buffers, 1 << 14))
    assert write_hwx(found) == write_hwx(read_hwx(write_hwx(found)))
    assert np.array_equal(result_of(found), result_of(IMAGE))


def test_unknown_bytes_of_a_file_survive_a_change_to_its_tasks():
    data = bytearray(write_hwx(copy_image()))
    data[0x3FF0:0x3FF4] = b"keep"
    changed = write_hwx(replace(read_hwx(bytes(data)), stream=copy_image(relu=True).stream))
    assert changed[0x3FF0:0x3FF4] == b"keep"
    assert read_hwx(changed).operations[0].relu


@pytest.mark.parametrize("start", [0x1000, 0x800])
def test_ane_files_are_read_with_either_length_of_header(start):
    assert np.array_equal(result_of(read_ane(as_ane(IMAGE, start))), result_of(IMAGE))


def test_an_ane_file_whose_tasks_write_the_last_bar_has_its_output_there():
    image = copy_image(scale=2)
    swapped = image.tasks[0].with_fields({"Header.Bars.RBase0": OUT, "Header.Bars.WBase": FIRST})
    found = read_ane(as_ane(Image.build([swapped], b"", image.tensors)))
    assert (found.outputs[0].bar, found.inputs[0].bar) == (FIRST, OUT)
    assert np.array_equal(result_of(found), result_of(image))


def test_a_tensor_whose_overlapping_rows_run_past_its_buffer_is_refused():
    wide = Tensor("x", FIRST, (1, 1, 4, 40), (256, 256, 64), True)
    with pytest.raises(InputError, match="does not fit"):
        replace(IMAGE, tensors=(wide,), buffers={FIRST: 256})


def test_a_program_for_another_generation_is_refused():
    data = bytearray(write_hwx(IMAGE))
    data[8] = 7
    with pytest.raises(UnsupportedError, match="CPU subtype 7"):
        read_hwx(bytes(data))


@pytest.mark.parametrize(("suffix", "write"), [(".hwx", write_hwx), (".ane", as_ane)])
@pytest.mark.parametrize("length", [0, 20, 300, 0x1100])
def test_a_truncated_file_is_refused_by_name(tmp_path, suffix, write, length):
    path = tmp_path / f"cut{suffix}"
    path.write_bytes(write(IMAGE)[:length])
    with pytest.raises(InputError, match=f"cut{suffix}: .*truncated"):
        read_image(path)


@settings(max_examples=300)
@given(st.sampled_from([(write_hwx, read_hwx), (as_ane, read_ane)]), st.randoms(use_true_random=True))
def test_damaged_files_never_crash(container, random):
    write, read = container
    data = bytearray(write(IMAGE))
    used = np.flatnonzero(np.frombuffer(data, np.uint32)).tolist()
    for _ in range(random.randint(1, 3)):
        data[4 * random.choice(used) + random.randrange(4)] = random.choice([0, 1, 0x80, 0xFF, random.randrange(256)])
    use_or_refuse(lambda: read(bytes(data)))


@settings(max_examples=400)
@given(st.randoms(use_true_random=True))
def test_tasks_with_arbitrary_fields_never_crash(random):
    tasks, index = list(IMAGE.tasks), random.randrange(IMAGE.task_count)
    names = [name for name in tasks[index].fields() if "[" not in name or "[0]" in name]
    for field in map(FIELDS.get, random.sample(names, 4)):
        value = random.choice([0, 1, 2, 3, random.randrange(64)]) * field.unit
        tasks[index] = tasks[index].with_fields({field.name: min(value, field.largest)})
    use_or_refuse(lambda: Image.build(tasks, IMAGE.kernel, IMAGE.tensors, IMAGE.buffers))
