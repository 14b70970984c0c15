"""Reading a chip's file."""

import os
import tomllib
from dataclasses import fields
from pathlib import Path
from typing import Any

from delid.ane.chips.chip import FIGURES, Chip, KernelDmaFault, Limits
from delid.ane.chips.power import Gpu, Power, read_power
from delid.ane.chips.traits import GENERATIONS, limits_of
from delid.core.errors import InputError
from delid.core.figures import Figure, read_figure
from delid.core.files import read_bytes

FOLDER = Path(__file__).parent
_VERSION = 1
_PLAIN = {"title": str, "generation": str, "dmas_overlap": bool, "weights_through_l2": bool}
_POWERS = {"energy": Power, "gpu": Gpu}
_OPTIONAL = {
    "rated_compute",
    "gpu_read",
    *_POWERS,
    "winograd",
    "weight_prefetch",
    "system_cache",
    "kernel_dma_fault",
    "dmas_overlap",
    "weights_through_l2",
}
_NOT_INHERITED = ("name", "gpu_read", *_POWERS)
_RANGE_OF_TIMES, _RANGE_OF_RATES = (0, 1e3), (1, 1e21)
_LARGEST_COUNT = 1 << 40
_LIMITS = {item.name: item.type for item in fields(Limits)}


def chip_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


def load_chip(chip: str | os.PathLike[str] | Chip) -> Chip:
    """A built-in chip by its name, or a user's by the path of its .toml file."""
    if isinstance(chip, Chip):
        return chip
    path = Path(chip) if Path(chip).suffix.lower() == ".toml" else _built_in(os.fspath(chip))
    try:
        return _chip(path.stem, tomllib.loads(read_bytes(path).decode("utf-8-sig")))
    except (ValueError, RecursionError, _Invalid) as error:
        raise InputError(f"{path} does not describe a chip: {error}") from None


class _Invalid(Exception):
    pass


def _built_in(name: str) -> Path:
    wanted = name.strip().lower().replace(" ", "-").replace("_", "-")
    if wanted not in chip_names():
        raise InputError(f"unknown chip {name!r}; give a .toml file or one of {', '.join(chip_names())}")
    return FOLDER / f"{wanted}.toml"


def _chip(name: str, given: dict[str, Any]) -> Chip:
    if given.pop("version", _VERSION) != _VERSION:
        raise _Invalid(f"this delid reads version {_VERSION}")
    values = _inherited(load_chip(_built_in(str(given.pop("base"))))) if "base" in given else {}
    values["title"] = name
    generation = given.get("generation")
    if generation != values.get("generation") and generation in GENERATIONS:
        values["limits"] = _limits(limits_of(generation), None)
    for key, value in given.items():
        if key in FIGURES:
            values[key] = _figure(key, value)
        elif key == "limits":
            values[key] = _limits(_typed(key, value, dict), values.get(key))
        elif key == "kernel_dma_fault":
            values[key] = None if value is False else _fault(_typed(key, value, dict))
        elif key in _POWERS:
            values[key] = read_power(key, _typed(key, value, dict), _POWERS[key])
        elif key in _PLAIN:
            values[key] = _typed(key, value, _PLAIN[key])
        else:
            raise _Invalid(f"unknown key {key!r}; the figures are {', '.join(FIGURES)}")
    if missing := [item.name for item in fields(Chip) if item.name not in {*values, *_OPTIONAL, "name"}]:
        raise _Invalid(f'it lacks {", ".join(missing)}; give them, or take them from a chip with base = "m1"')
    return Chip(name=name, **values)


def _inherited(base: Chip) -> dict[str, Any]:
    """What was measured or fitted on another chip is only assumed for this one."""
    values = {item.name: getattr(base, item.name) for item in fields(Chip) if item.name not in _NOT_INHERITED}
    values |= {name: figure.borrowed_from(base.title) for name, figure in base.figures().items() if name in values}
    if fault := base.kernel_dma_fault:
        values["kernel_dma_fault"] = KernelDmaFault(
            fault.period, fault.margin, fault.bandwidth.borrowed_from(base.title)
        )
    return values


def _typed(key: str, value: Any, kind: Any) -> Any:
    if type(value) is not kind or (kind is int and not 1 <= value <= _LARGEST_COUNT):
        wanted = {int: "a positive whole number up to 2^40", bool: "true or false", str: "text", dict: "a table"}[kind]
        raise _Invalid(f"{key} must be {wanted}, not {value!r}")
    return value


def _figure(key: str, given: Any) -> Figure:
    return read_figure(key, given, *(_RANGE_OF_TIMES if FIGURES.get(key, ("", ""))[1] == "s" else _RANGE_OF_RATES))


def _limits(given: dict[str, Any], inherited: Limits | None) -> Limits:
    values = (vars(inherited) if inherited else limits_of(GENERATIONS[0])) | given
    if unknown := sorted(values.keys() - _LIMITS.keys()):
        raise _Invalid(f"the limits are {', '.join(_LIMITS)}; check {', '.join(unknown)}")
    return Limits(**{key: _typed(f"limits.{key}", value, _LIMITS[key]) for key, value in values.items()})


def _fault(given: dict[str, Any]) -> KernelDmaFault:
    period, margin = (_typed(f"kernel_dma_fault.{key}", given.get(key), int) for key in ("period", "margin"))
    return KernelDmaFault(period, margin, _figure("kernel_dma_fault.bandwidth", given.get("bandwidth")))
