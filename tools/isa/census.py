"""Count the kernels whose every instruction is defined: python -m tools.isa.census [--arch sm_90 ...] FILE...

Files are whatever delid loads: sources, cubins, libraries and listings. What is missing is listed by frequency.
"""

import argparse
from collections import Counter
from dataclasses import dataclass, field

from delid import sass
from delid.core.errors import DelidError
from delid.sass import isa
from delid.sass.module import prepare

_KERNELS_AT_ONCE = 200


@dataclass
class Census:
    kernels: Counter = field(default_factory=Counter)
    """By architecture, like the next two."""
    defined: Counter = field(default_factory=Counter)
    runnable: Counter = field(default_factory=Counter)
    missing: Counter = field(default_factory=Counter)
    """The number of kernels that each unknown part spoils."""
    examples: dict = field(default_factory=dict)

    def add(self, code):
        unknown = {}
        for instruction in code.instructions:
            try:
                isa.semantics(instruction, code.sm)
            except isa.UnknownInstructionError as error:
                unknown[error.part] = f"{code.arch} {instruction.text}"
        self.kernels[code.sm] += 1
        self.missing.update(unknown.keys())
        self.examples |= unknown
        if not unknown:
            families = {isa.DEFINITIONS[instruction.opcode].family for instruction in code.instructions}
            self.defined[code.sm] += 1
            self.runnable[code.sm] += "unmodelled" not in families

    def add_module(self, module):
        for start in range(0, len(module), _KERNELS_AT_ONCE):
            kernels = module.kernels[start : start + _KERNELS_AT_ONCE]
            prepare(kernels)
            for kernel in kernels:
                self.add(kernel.code)

    def lines(self):
        yield from ("| Architecture | Kernels | Every instruction defined | And can be run |", "|---|--:|--:|--:|")
        for sm, count in sorted(self.kernels.items()):
            yield f"| sm_{sm} | {count:,} | {self.defined[sm] / count:.2%} | {self.runnable[sm] / count:.2%} |"
        for part, count in self.missing.most_common():
            yield f"{count:6} {part}: {self.examples[part]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--arch", action="append", help="to compile sources for, or to take from a library")
    options, census = parser.parse_args(), Census()
    for path in options.files:
        for arch in options.arch or [None]:
            try:
                census.add_module(sass.load(path, arch=arch))
            except DelidError as error:
                print(f"{path}: {error}")
    print(*census.lines(), sep="\n")


if __name__ == "__main__":
    main()
