"""The H13 task format: registers, what they mean, kernel data, and the containers that hold a program."""

from delid.ane.descriptor.containers import read_ane, read_image
from delid.ane.descriptor.decoding import decode
from delid.ane.descriptor.description import assumptions, describe
from delid.ane.descriptor.encoding import encode
from delid.ane.descriptor.hwx_reader import read_hwx
from delid.ane.descriptor.hwx_writer import write_hwx
from delid.ane.descriptor.image import Image, Tensor, read_table
from delid.ane.descriptor.kernels import NO_KERNEL, Kernel, max_channels, strided_kernel
from delid.ane.descriptor.operations import (
    Axis,
    Bypass,
    Condition,
    Convolution,
    Elementwise,
    Finish,
    Function,
    Operation,
    Padding,
    Pooling,
    Reduction,
    Source,
    Window,
    kernel_of,
    multiply_adds,
    sources_of,
)
from delid.ane.descriptor.packing import KernelSection
from delid.ane.descriptor.places import CHAIN, L2, Dram, Format, Place, Shape, Strides, dense_strides
from delid.ane.descriptor.registers import FIELDS, Field
from delid.ane.descriptor.tables import Indexing, Symmetry, Table
from delid.ane.descriptor.task import Task
from delid.core.bitfields import EncodingError

__all__ = [
    "CHAIN",
    "FIELDS",
    "L2",
    "NO_KERNEL",
    "Axis",
    "Bypass",
    "Condition",
    "Convolution",
    "Dram",
    "Elementwise",
    "EncodingError",
    "Field",
    "Finish",
    "Format",
    "Function",
    "Image",
    "Indexing",
    "Kernel",
    "KernelSection",
    "Operation",
    "Padding",
    "Place",
    "Pooling",
    "Reduction",
    "Shape",
    "Source",
    "Strides",
    "Symmetry",
    "Table",
    "Task",
    "Tensor",
    "Window",
    "assumptions",
    "decode",
    "dense_strides",
    "describe",
    "encode",
    "kernel_of",
    "max_channels",
    "multiply_adds",
    "read_ane",
    "read_hwx",
    "read_image",
    "read_table",
    "sources_of",
    "strided_kernel",
    "write_hwx",
]
