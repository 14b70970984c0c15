"""The GPUs that a kernel can be placed on. Each has a file in this folder."""

import os
import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from delid.core.errors import DelidError, InputError
from delid.core.figures import Figure, read_figure
from delid.core.files import read_bytes
from delid.sass.architecture import limits_of
from delid.sass.perf.gpus.model import FIGURES, RATED_TYPES, Model

__all__ = ["FOLDER", "Model", "model_for", "model_named", "models"]

FOLDER = Path(__file__).parent
_VERSION = 1
_RANGES = {"s": (0, 1e-3), "clocks": (0, 1e5), "Hz": (1e6, 1e11), "B/s": (1e6, 1e16), "B": (1 << 10, 1e11)}
_OTHER_RANGE = 1, 1e5
_NEEDED_RATES = ("fp16", "fp32", "fp64", "special")


@cache
def models() -> tuple[Model, ...]:
    """The oldest first."""
    return tuple(sorted(map(_built_in, sorted(FOLDER.glob("*.toml"))), key=lambda model: model.sm))


def model_named(name: str | os.PathLike[str]) -> Model:
    """A built-in GPU, or a user's .toml file. In a name, case, spaces, hyphens and `RTX` make no difference."""
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"a GPU is given by its name or its .toml file, not as {name!r}")
    return _read(Path(name)) if Path(name).suffix.lower() == ".toml" else _built_in(_path_of(os.fspath(name)))


def model_for(sm: int) -> Model:
    """The first GPU that runs code for this architecture, or else the newest."""
    return next((model for model in models() if model.sm >= sm), models()[-1])


def _path_of(name: str) -> Path:
    for path in FOLDER.glob("*.toml"):
        if _plain(path.stem) == _plain(name):
            return path
    known = ", ".join(model.name for model in models())
    raise InputError(f"there are no figures for the GPU `{name}`; choose {known}, or give a .toml file")


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]|rtx", "", name.lower())


def _read(path: Path) -> Model:
    content = read_bytes(path)
    try:
        return _model(path.stem, tomllib.loads(content.decode("utf-8-sig")))
    except (ValueError, RecursionError, DelidError) as error:
        raise InputError(f"{path} does not describe a GPU: {error}") from None


_built_in = cache(_read)


def _model(stem: str, given: dict[str, Any]) -> Model:
    if given.pop("version", _VERSION) != _VERSION:
        raise ValueError(f"this delid reads version {_VERSION}")
    base = _built_in(_path_of(str(given.pop("base")))) if "base" in given else None
    name, checked = str(given.pop("title", stem)), str(given.pop("checked", ""))
    sm, rates = given.pop("sm", base and base.sm), given.pop("rates", base and base.rates)
    if type(sm) is not int:
        raise ValueError(f"sm must be a number such as 86, not {sm!r}")
    limits_of(sm)
    figures: dict[str, Figure] = {key: it.borrowed_from(base.name) for key, it in base.figures.items()} if base else {}
    for key, value in given.items():
        if key not in FIGURES:
            raise ValueError(f"unknown key {key!r}; the figures are {', '.join(FIGURES)}")
        figures[key] = read_figure(key, value, *_RANGES.get(FIGURES[key].unit, _OTHER_RANGE))
    if missing := [key for key in FIGURES if key not in figures]:
        raise ValueError(f'it lacks {", ".join(missing)}; give them, or take them from a GPU with base = "h100"')
    return Model(name, sm, _rates(rates), figures, checked)


def _rates(given: Any) -> dict[str, float]:
    if not isinstance(given, dict) or not {*_NEEDED_RATES} <= given.keys() <= {*RATED_TYPES}:
        others = ", ".join(each for each in RATED_TYPES if each not in _NEEDED_RATES)
        raise ValueError(f"rates must be a table with {', '.join(_NEEDED_RATES)}, and any of {others}")
    return {type: read_figure(f"rates.{type}", rate, *_OTHER_RANGE).value for type, rate in given.items()}
