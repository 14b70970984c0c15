"""`delid diff --prove`: its options, and the pair of launches that they describe."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from delid.cli.destinations import data_destination
from delid.cli.output import emit, progress_bar
from delid.cli.sass.launching import LaunchOptions, indices
from delid.cli.sass.recordings import recorded_launch
from delid.cli.sass.sizes import filled_in, range_in
from delid.core.errors import InputError
from delid.core.words import printable

if TYPE_CHECKING:
    from delid.sass import Kernel
    from delid.sass.launch import KernelLaunch
    from delid.sass.proof.pair import Pair
    from delid.sass.recording.replay import Recording

_SHAPE = "X[,Y[,Z]]"
_Names = list[str] | None


@dataclass(frozen=True)
class ProofOptions:
    prove: Annotated[
        bool,
        typer.Option(
            "--prove",
            help="Prove that two kernels agree for all contents of the arrays, or find an input on which they differ."
            " A scalar may be a range, as in -a n=1..70, and sizes may follow it, as in -a x=zeros:{n}.",
        ),
    ] = False
    exact: Annotated[bool, typer.Option("--exact", help="With --prove: fail unless all bits are the same.")] = False
    new_grid: Annotated[str | None, typer.Option("--new-grid", metavar=_SHAPE, help="The new kernel's grid.")] = None
    new_block: Annotated[str | None, typer.Option("--new-block", metavar=_SHAPE, help="The new kernel's block.")] = None
    new_shared: Annotated[
        int | None, typer.Option("--new-shared", metavar="BYTES", help="The new kernel's dynamic shared memory.")
    ] = None
    new_arguments: Annotated[
        _Names,
        typer.Option("--new-arg", metavar="NAME=VALUE", help="For the new kernel: a value, or an old argument's name."),
    ] = None
    given: Annotated[_Names, typer.Option("--given", metavar="ARRAY", help="This array keeps its contents.")] = None
    ignored: Annotated[_Names, typer.Option("--ignore", metavar="ARRAY", help="Do not compare this array.")] = None
    counterexample: Annotated[
        Path | None,
        typer.Option(
            "--save",
            metavar="FILE.npz",
            callback=data_destination,
            help="With --prove: write the input on which the two differ, for `delid run --input`.",
        ),
    ] = None

    def check(self) -> None:
        if not self.prove and self != ProofOptions():
            raise InputError(
                "--exact, --given, --ignore, --save, --new-grid, --new-block, --new-shared and --new-arg need --prove"
            )


def prove_and_report(
    loaded: Sequence[Sequence["Kernel"]],
    recording: "Recording | None",
    launch: LaunchOptions,
    options: ProofOptions,
    title: str,
    as_json: bool,
    output: Path | None,
) -> int:
    from delid.report.sass import proof as sass_proof
    from delid.sass.proof.limits import DEFAULT_TIMEOUT
    from delid.sass.proof.pair import Pair
    from delid.sass.proof.ranges import prove_all

    if any(len(kernels) != 1 for kernels in loaded):
        raise InputError("--prove takes one kernel on each side: choose with --kernel, once or twice")
    ranges = [found for text in launch.arguments or () if (found := range_in(text))]

    def pair_for(*case: int) -> "Pair":
        values = {name: value for (name, _), value in zip(ranges, case, strict=True)}
        arguments = [
            f"{span[0]}={values[span[0]]}" if (span := range_in(text)) else filled_in(text, values)
            for text in launch.arguments or ()
        ]
        grid, block = (each and filled_in(each, values) for each in (launch.grid, launch.block))
        own = replace(launch, grid=grid, block=block, arguments=arguments, timeout=None)
        old = recorded_launch(recording, own).with_code(loaded[0][0].code) if recording else None
        old = old or own.for_kernel(loaded[0][0])
        return Pair(old, _new_launch(old, loaded[1][0], options, values), options.given or (), options.ignored or ())

    with progress_bar() as progress:
        proof = prove_all(pair_for, ranges, DEFAULT_TIMEOUT if launch.timeout is None else launch.timeout, progress)
    if options.counterexample and proof.inputs is None:
        print(printable(f"No input was found, so {options.counterexample} was not written"), file=sys.stderr)
    elif options.counterexample:
        proof.save(options.counterexample)
        print(printable(f"Wrote {options.counterexample}"), file=sys.stderr)
    emit(
        "sass-proof",
        lambda: sass_proof.document(proof, title),
        lambda: sass_proof.data(proof),
        as_json=as_json,
        output=output,
    )
    return {"exact": 0, "real": int(options.exact), "different": 1, "unknown": 2}[proof.verdict]


def _new_launch(old: "KernelLaunch", new: "Kernel", options: ProofOptions, values: Mapping[str, int]) -> "KernelLaunch":
    """It takes the old arguments by place if it has as many under other names, and else by name."""
    from delid.cli.sass.values import bind

    names = [each.name or f"arg{index}" for index, each in enumerate(new.code.parameters)]
    shared: dict[str, Any] = {name: old.arguments[name] for name in names if name in old.arguments}
    if len(shared) < len(names) == len(old.arguments):
        shared = dict(zip(names, old.arguments.values(), strict=True))
    texts = []
    for text in options.new_arguments or ():
        if not (match := re.fullmatch(r"(\w+)=(.*)", text, re.DOTALL)) or match[1] not in names:
            raise InputError(f"--new-arg takes NAME=VALUE, where {new.name} has the names {', '.join(names)}")
        shared[match[1]] = old.arguments.get(match[2])
        texts += [] if match[2] in old.arguments else [filled_in(text, values)]
    if missing := [name for name in names if name not in shared]:
        raise InputError(f"{new.name} has other parameters: give {', '.join(missing)} with --new-arg NAME=VALUE")
    grid, block = (each and filled_in(each, values) for each in (options.new_grid, options.new_block))
    return replace(
        old,
        code=new.code,
        grid=indices("--new-grid", grid) or old.grid,
        block=indices("--new-block", block) or new.code.required_block or old.block,
        shared=old.shared if options.new_shared is None else options.new_shared,
        arguments=bind(new.code, texts, shared),
    )
