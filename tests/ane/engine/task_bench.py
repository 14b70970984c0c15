"""Small programs built from operations, and run through the driver."""

import numpy as np

from delid.ane.descriptor import (
    Bypass,
    Convolution,
    Dram,
    Format,
    Image,
    KernelSection,
    Shape,
    Tensor,
    Window,
    dense_strides,
    encode,
)
from delid.ane.driver import Driver

OUT, FIRST, SECOND, SCRATCH = 4, 5, 6, 3
LOWER_L2 = range(1 << 20)


def dense(bar, shape, format=Format.FP16, transposed=False):
    strides = dense_strides(shape.swapped() if transposed else shape, format)
    return Dram(bar, 0, strides, format, transposed=transposed)


def halves(shape, seed=0, scale=1.0):
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(np.float16)


def run(operations, inputs, section=None, probe=None):
    """`inputs` maps places to five-axis arrays. Returns the last result and the trace."""
    tasks = [encode(operation, LOWER_L2) for operation in operations]
    buffers = dict.fromkeys((OUT, FIRST, SECOND, SCRATCH), 1 << 24)
    driver = Driver()
    program = driver.load(Image.build(tasks, section.data() if section else b"", [], buffers))
    for place, array in inputs.items():
        program.view(place, Shape(*array.shape))[...] = array
    trace = driver.run(program, probe=probe)
    return program.view(operations[-1].result, operations[-1].out).copy(), trace


def convolve(x, w, out=None, window=None, probe=None, packing=None, **settings):
    shape, section = Shape(*x.shape), KernelSection()
    out = out or shape._replace(channels=w.shape[1])
    source = dense(FIRST, shape, next(format for format in Format if format.dtype == x.dtype))
    kernel = section.add_weights(w, **(packing or {}))
    operation = Convolution(source, dense(OUT, out), shape, out, window or Window(), kernel, **settings)
    return run([operation], {source: x}, section, probe)


def row(values):
    return np.array(values, np.float16).reshape(1, 1, 1, 1, -1)


def copy_image(width=8, **settings):
    """A program with the tensors x and y."""
    x, y = Tensor.dense("x", FIRST, (1, 1, 1, width), True), Tensor.dense("y", OUT, (1, 1, 1, width), False)
    return Image.build([encode(Bypass(x.place, y.place, Shape(width=width), **settings))], b"", [x, y])
