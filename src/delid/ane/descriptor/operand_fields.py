"""The fields that say where each of a task's three operands lies."""

from dataclasses import dataclass
from enum import IntEnum

from delid.ane.descriptor.places import Strides


class Route(IntEnum):
    RESIDENT = 0
    DMA_AND_RESIDENT = 1
    DMA = 2
    CHAINED = 3


@dataclass(frozen=True)
class OperandFields:
    title: str
    bar: str
    bar_valid: str
    dram_base: str
    dram_strides: tuple[str, ...]
    """In the order of `Strides`, as are `l2_strides`."""
    dram_format: str
    """The register, not a field."""
    interleave: str
    first_column: str
    l2_base: str
    l2_strides: tuple[str, ...]
    format: str
    transposed: str


def _operand(title: str, name: str, dma: str, suffix: str, bar: tuple[str, str], index: int) -> OperandFields:
    l2_axes = [axis.title() for axis in Strides._fields]
    return OperandFields(
        title=title,
        bar=f"Header.Bars.{bar[0]}",
        bar_valid=f"Header.Bars.{bar[1]}",
        dram_base=f"{dma}.BaseAddr{suffix}.Bytes",
        dram_strides=tuple(f"{dma}.{axis}Stride{suffix}.Bytes" for axis in ("Group", "Depth", "Plane", "Row")),
        dram_format=f"{dma}.Fmt{suffix}",
        interleave=f"{dma}.Fmt{suffix}.Interleave",
        first_column=f"TileDMASrc.PixelOffset[{index}].Offset",
        l2_base=f"L2.{name}Base.Bytes",
        l2_strides=tuple(f"L2.{name}{axis}Stride.Bytes" for axis in l2_axes),
        format=f"Common.ChCfg.{('InFmt', 'Src2Fmt', 'OutFmt')[index]}",
        transposed=f"Common.Broadcast.{name}Transposed",
    )


FIRST = _operand("source 1", "Source", "TileDMASrc", "", ("RBase0", "RBE0"), 0)
SECOND = _operand("source 2", "Source2", "TileDMASrc", "2", ("RBase1", "RBE1"), 1)
RESULT = _operand("the result", "Result", "TileDMADst", "", ("WBase", "WBE"), 2)

IN_SHAPE = (
    "Common.GroupConvCfg.NumGroups",
    "Common.InDepth.Din",
    "Common.Cin.Cin",
    "Common.InDim.Hin",
    "Common.InDim.Win",
)
OUT_SHAPE = (IN_SHAPE[0], "Common.OutDepth.Dout", "Common.Cout.Cout", "Common.OutDim.Hout", "Common.OutDim.Wout")
WINDOW = {
    "size": ("Common.ConvCfg3D.Kd", "Common.ConvCfg.Kh", "Common.ConvCfg.Kw"),
    "stride": ("Common.ConvCfg3D.Sz", "Common.ConvCfg.Sy", "Common.ConvCfg.Sx"),
    "pad": ("Common.ConvCfg3D.Pz", "Common.ConvCfg.Py", "Common.ConvCfg.Px"),
    "upsample": ("Common.ConvCfg3D.Oz", "Common.ConvCfg.Oy", "Common.ConvCfg.Ox"),
}


class TaskType(IntEnum):
    CORES = 0
    POOLING = 1
    UNARY = 2
    BINARY = 3
    GAIN_OFFSET = 4
    UNARY_REDUCTION = 5
    BINARY_REDUCTION = 6


class CoreMode(IntEnum):
    ACCUMULATE = 0
    BYPASS = 4


class Nonlinearity(IntEnum):
    NONE = 0
    RELU = 1
    TABLE = 2
