"""Gather what the atlas shows: compile, explain, compare and run the built-in operators, or a user's kernels."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from delid import sass
from delid.ane.chips import load_chip
from delid.atlas.catalogue import FAMILIES, Operator, arch_for
from delid.atlas.primitives import ARCHITECTURES, FAST_MATH, Primitives, survey
from delid.atlas.titles import title_of
from delid.atlas.trial import Trial, try_operator
from delid.core.errors import DelidError, InputError, ToolchainError
from delid.core.progress import Progress
from delid.sass.diff.comparison import KernelDifference, compare, side_of
from delid.sass.explain import Explanation, explain
from delid.sass.explain.result import Role
from delid.sass.module import Kernel, Module, prepare
from delid.sass.proof import Proof, prove

PATTERNS = "patterns"
"""The folder of the pattern pages, which no family may take."""

_KERNELS = Path(__file__).parent / "kernels"
_KERNEL_SUFFIXES = (".cu", ".ptx", ".cubin", ".fatbin", ".sass")
_LONGEST_FILE_NAME = 80
_MOST_NOTES = 2000


@dataclass(frozen=True)
class Settings:
    arch: str | None = None
    options: tuple[str, ...] = ()
    chip: str = "m1"
    only: tuple[str, ...] = ()

    def wants(self, family: str, name: str) -> bool:
        return not self.only or any(fnmatchcase(text, pattern) for text in (family, name) for pattern in self.only)


class Variant(NamedTuple):
    explanation: Explanation
    difference: KernelDifference
    proof: Proof


@dataclass(frozen=True, eq=False)
class Note:
    page: str
    """`family/name`, safe as a path."""
    explanation: Explanation
    simpler: str | None = None
    """The page of the kernel that it is compared with."""
    difference: KernelDifference | None = None
    variants: tuple[Variant, ...] = ()
    trial: Trial | None = None

    @property
    def name(self) -> str:
        return self.explanation.code.name

    @property
    def title(self) -> str:
        return title_of(self.page, self.name) if self.trial else self.name

    @property
    def family(self) -> str:
        return self.page.partition("/")[0]


@dataclass(frozen=True)
class Atlas:
    notes: tuple[Note, ...]
    options: tuple[str, ...]
    primitives: Primitives | None = None
    skipped: Mapping[str, str] = field(default_factory=dict)
    """Each file that could not be read, and why."""


def built_in(settings: Settings, progress: Progress) -> Atlas:
    """With `only`, the table of primitives has just the chosen architecture."""
    load_chip(settings.chip)
    family_of = {operator.name: family for family, operators in FAMILIES.items() for operator in operators}
    wanted = [each for its in FAMILIES.values() for each in its if settings.wants(family_of[each.name], each.name)]
    if not wanted:
        raise InputError(f"no operator matches {', '.join(settings.only)}; there are {', '.join(family_of)}")

    @cache
    def module(family: str, *more: str) -> Module:
        loaded = sass.load(_KERNELS / f"{family}.cu", arch_for(family, settings.arch), [*settings.options, *more])
        prepare(loaded)
        return loaded

    def note(operator: Operator) -> Note:
        family, simpler = family_of[operator.name], operator.simpler
        kernel, *variants = (module(family)[name] for name in (operator.name, *operator.variants))
        tried = {each.name: each.code for each in (kernel, *variants)}
        if operator.exact and FAST_MATH not in settings.options:
            tried[f"{kernel.name} with fast math"] = module(family, FAST_MATH)[operator.name].code
        return Note(
            f"{family}/{operator.name}",
            explain(kernel.code),
            simpler and f"{family_of[simpler]}/{simpler}",
            _difference(module(family_of[simpler])[simpler], kernel) if simpler else None,
            tuple(_variant(operator, kernel, each) for each in variants),
            try_operator(operator, tried, settings.chip),
        )

    notes: list[Note] = []
    for operator in wanted:
        progress("Running operators", len(notes), len(wanted))
        notes.append(note(operator))
    architectures = {notes[0].explanation.code.arch, *(() if settings.only else ARCHITECTURES)}
    ordered = sorted(architectures, key=lambda arch: (len(arch.rstrip("af")), arch))
    return Atlas(tuple(notes), settings.options, survey(ordered, progress))


def _variant(operator: Operator, kernel: Kernel, other: Kernel) -> Variant:
    """The proof is of one block."""
    arrays = [np.zeros(operator.block, np.float32) for _ in range(len(operator.inputs) + 1)]
    proof = prove(kernel[1, operator.block], other[1, operator.block], [*arrays, *operator.scalars])
    return Variant(explain(other.code), _difference(kernel, other), proof)


def from_folder(folder: Path, settings: Settings, progress: Progress) -> Atlas:
    """Each subfolder is a family, and so is each file at the top."""
    kernels: dict[str, Kernel] = {}
    explanations: dict[str, Explanation] = {}
    skipped = {}
    files = _kernel_files(folder)
    for done, path in enumerate(files):
        progress("Explaining kernels", done, len(files))
        relative = path.relative_to(folder if folder.is_dir() else folder.parent)
        family = _file_name("_".join(relative.parent.parts) or relative.stem, taken=[PATTERNS])
        try:
            found = [
                each
                for each in sass.load(path, settings.arch, settings.options).find()
                if settings.wants(family, each.name)
            ]
            _check_count(len(kernels) + len(found))
            prepare(found)
            for kernel in found:
                siblings = [
                    page.partition("/")[2] for page in kernels if page.casefold().startswith(f"{family.casefold()}/")
                ]
                page = f"{family}/{_file_name(kernel.name, siblings)}"
                explanations[page], kernels[page] = explain(kernel.code), kernel
        except ToolchainError:
            raise
        except DelidError as problem:
            skipped[str(relative)] = str(problem)
    if not kernels:
        raise InputError(f"found no kernel to explain in {folder}" + "".join(f"\n{why}" for why in skipped.values()))
    return Atlas(tuple(_compared_notes(kernels, explanations)), settings.options, skipped=skipped)


def _check_count(count: int) -> None:
    if count > _MOST_NOTES:
        raise InputError(f"its kernels would take the atlas past {_MOST_NOTES} notes; choose some with --only")


def _kernel_files(folder: Path) -> list[Path]:
    if not folder.exists():
        raise InputError(f"cannot read {folder}: no such folder")
    if not folder.is_dir():
        return [folder]
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _KERNEL_SUFFIXES
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def _file_name(text: str, taken: Sequence[str]) -> str:
    """Distinct even where the file system ignores case."""
    name = base = re.sub(r"[^\w-]+", "_", text).strip("_")[:_LONGEST_FILE_NAME] or "kernel"
    used, number = {each.casefold() for each in taken}, 1
    while name.casefold() in used:
        number += 1
        name = f"{base}_{number}"
    return name


def _compared_notes(kernels: Mapping[str, Kernel], explanations: Mapping[str, Explanation]) -> Iterator[Note]:
    """The nearest simpler kernel is a shorter one whose opcodes differ least."""
    mixes = {
        page: Counter(each.opcode for each in explanation.instructions if each.role is not Role.PADDING)
        for page, explanation in explanations.items()
    }
    for page, mix in mixes.items():
        distances = {
            other: (mix - its).total() + (its - mix).total()
            for other, its in mixes.items()
            if its.total() < mix.total()
        }
        simpler = min(distances, key=distances.__getitem__, default=None)
        yield Note(page, explanations[page], simpler, _difference(kernels[simpler], kernels[page]) if simpler else None)


def _difference(old: Kernel, new: Kernel) -> KernelDifference:
    return compare([side_of(old)], [side_of(new)])[0]
