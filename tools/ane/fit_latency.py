"""Fit the figures that each chip's file marks as fitted to latency.csv, and cross-validate them.

    python tools/ane/fit_latency.py [--write]

Each measurement is compiled, and its time predicted from the tasks. Cross-validation leaves out one workload of one
chip at a time, with all its repeats.
"""

import argparse
import csv
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from delid import ane
from delid.ane.chips import Basis, Chip, load_chip
from delid.ane.chips.loading import FOLDER
from delid.ane.timing import Estimate
from delid.core.files import write_atomically

FAULT = "bandwidth"
STARTS = {
    "compute": 12e12,
    "kernel_dma": 60e9,
    "tile_dma": 60e9,
    "dispatch": 150e-6,
    "host_in": 10e9,
    "host_out": 10e9,
    FAULT: 20e9,
}
"""Round figures of the right size, the same for all chips. They also hold a figure that no measurement depends on."""
PULL_TO_START = 0.03
OUTLIER = 0.1
"""Misses beyond this ratio count by their size, not its square."""
PRODUCTS = ("linear", "conv")
WEIGHT_OF_OTHERS = 0.35
"""Lone elementwise operators mostly time the host, whose speed there depends on the data."""


@dataclass(frozen=True)
class Measurement:
    chip: str
    operator: str
    sizes: str
    seconds: float

    def miss(self, chip: Chip) -> float:
        """Predicted over measured."""
        return compiled(self.operator, self.sizes).on(chip).seconds / self.seconds


def measurements() -> list[Measurement]:
    lines = Path(__file__).with_name("latency.csv").read_text().splitlines()
    rows = csv.DictReader(line for line in lines if not line.startswith("#"))
    return [Measurement(row["chip"], row["operator"], row["sizes"], float(row["milliseconds"]) / 1e3) for row in rows]


def workload(operator: str, size: dict[str, int]) -> onnx.ModelProto:
    constants: dict[str, np.ndarray] = {}
    if operator == "linear":
        shape, nodes = [size["M"], size["K"]], [helper.make_node("MatMul", ["x", "w"], ["y"])]
        constants["w"] = np.full((size["K"], size["N"]), 0.01, np.float16)
    elif operator == "conv":
        shape, names = [size[axis] for axis in "BCHW"], ["x", *map(str, range(1, size["layers"])), "y"]
        nodes = [helper.make_node("Conv", [names[n], "w"], [names[n + 1]], pads=[1] * 4) for n in range(size["layers"])]
        constants["w"] = np.full((size["C"], size["C"], 3, 3), 0.01, np.float16)
    else:
        shape, kind = [size["rows"], size["cols"]], operator.title().replace("_", "")
        constants = {"axes": np.array([-1])} if kind == "ReduceSum" else {}
        nodes = [helper.make_node(kind, ["x", *constants], ["y"])]
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT16, dims)
        for name, dims in (("x", shape), ("y", [None] * len(shape)))
    )
    graph = helper.make_graph(
        nodes, operator, [x], [y], [numpy_helper.from_array(a, name) for name, a in constants.items()]
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)


@cache
def compiled(operator: str, sizes: str) -> Estimate:
    size = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", sizes)}
    return ane.compile(workload(operator, size)).estimate()


def free_figures(chip: Chip) -> list[str]:
    figures = chip.figures() | ({FAULT: chip.kernel_dma_fault.bandwidth} if chip.kernel_dma_fault else {})
    return [name for name, figure in figures.items() if figure.basis is Basis.FITTED]


def with_values(chip: Chip, values: dict[str, float]) -> Chip:
    changes = {name: replace(getattr(chip, name), value=value) for name, value in values.items() if name != FAULT}
    if FAULT in values and (fault := chip.kernel_dma_fault):
        changes["kernel_dma_fault"] = replace(fault, bandwidth=replace(fault.bandwidth, value=values[FAULT]))
    return replace(chip, **changes)


def fit(chip: Chip, known: Sequence[Measurement]) -> dict[str, float]:
    """Damped Gauss-Newton on the logarithms of the figures and of the misses."""
    names = free_figures(chip)
    start = np.log([STARTS[name] for name in names])
    importance = np.array([1 if row.operator in PRODUCTS else WEIGHT_OF_OTHERS for row in known])

    def values(point: np.ndarray) -> dict[str, float]:
        return dict(zip(names, np.exp(point).tolist(), strict=True))

    def misses(point: np.ndarray) -> np.ndarray:
        trial = with_values(chip, values(point))
        return np.log([row.miss(trial) for row in known])

    point, identity = start, np.eye(len(names))
    for _ in range(25):
        miss = misses(point)
        slopes = np.stack([(misses(point + 0.01 * step) - miss) / 0.01 for step in identity], axis=1)
        weights = importance / (1 + (miss / OUTLIER) ** 2) ** 0.25
        rows = np.vstack([slopes * weights[:, None], PULL_TO_START * identity, 0.05 * identity])
        wanted = np.concatenate([-miss * weights, PULL_TO_START * (start - point), 0 * start])
        point = point + np.linalg.lstsq(rows, wanted)[0].clip(-0.5, 0.5)
    return {name: float(f"{value:.3g}") for name, value in values(point).items()}


def cross_validated(chip: Chip, known: Sequence[Measurement]) -> dict[Measurement, float]:
    errors = {}
    for left_out in dict.fromkeys((row.operator, row.sizes) for row in known):
        held = [row for row in known if (row.operator, row.sizes) == left_out]
        trial = with_values(chip, fit(chip, [row for row in known if row not in held]))
        errors |= {row: abs(row.miss(trial) - 1) for row in held}
    return errors


def write(chip: Chip, values: dict[str, float]) -> None:
    path = FOLDER / f"{chip.name}.toml"
    text = path.read_text()
    for name, value in values.items():
        text = re.sub(rf"(?m)^({name} = {{ value = )[^,]+", rf"\g<1>{value:.2e}".replace("e+", "e"), text)
    write_atomically(path, text)


def summary(name: str, fitted: dict[Measurement, float], unseen: dict[Measurement, float]) -> str:
    cells = [name]
    for products in (True, False):
        rows = [row for row in fitted if (row.operator in PRODUCTS) == products]
        cells += [
            str(len(rows)),
            *(f"{statistics.median(errors[row] for row in rows):.1%}" for errors in (fitted, unseen)),
        ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--write", action="store_true", help="put the fitted figures into the chips' files")
    arguments, everything = parser.parse_args(), measurements()
    print(
        "| Chip | Products | Fitted | Cross-validated | Other operators | Fitted | Cross-validated |\n"
        + "|---" * 7
        + "|"
    )
    all_fitted, all_unseen = {}, {}
    for name in dict.fromkeys(row.chip for row in everything):
        chip, known = load_chip(name), [row for row in everything if row.chip == name]
        values = fit(chip, known)
        fitted = {row: abs(row.miss(with_values(chip, values)) - 1) for row in known}
        unseen = cross_validated(chip, known)
        print(summary(chip.title, fitted, unseen), flush=True)
        all_fitted, all_unseen = all_fitted | fitted, all_unseen | unseen
        if arguments.write:
            write(chip, values)
    print(summary("all", all_fitted, all_unseen))


if __name__ == "__main__":
    main()
