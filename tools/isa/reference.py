"""Write docs/reference/sass-opcodes.md from the definitions and the hardware suite: python -m tools.isa.reference"""

from collections import Counter
from pathlib import Path

from delid.sass import isa
from delid.sass.listing import parse_instruction
from tools.isa import suite
from tools.isa.forms import opcode_of
from tools.isa.formulas import formula
from tools.isa.replay import meaning

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "sass-opcodes.md"
_INTRODUCTION = """\
# SASS opcodes

`python -m tools.isa.reference` writes this page from the definitions in `src/delid/sass/isa/`.
[The instruction set](../contributing/sass-isa.md) says how they were checked. Only Hopper (sm_90) has been measured.

Each formula is the graph that delid explains and runs for the example beside it. It is written in the primitives of
`src/delid/sass/ir/primitives.py`. `{R1, R0}` joins two values, the upper first.

Opcodes in one row share a definition. The evidence is that of the first. A form is a combination of
modifiers and kinds of operand, for which the tests replay a GPU's answers.
"""


def examples():
    lines = (Path(__file__).parent / "examples.txt").read_text().splitlines()
    return {isa.DEFINITIONS[opcode_of(line)]: parse_instruction(line) for line in lines}


def measured_forms():
    """By definition."""
    suites = [suite.load(path) for path in sorted(suite.FOLDER.glob("suite_*.xz"))]
    texts = [form.text for _, sm, forms in suites for form in forms if meaning(form, sm)]
    return Counter(isa.DEFINITIONS[opcode_of(text)] for text in texts)


def _code(lines):
    return "<br>".join(f"`{line}`".replace("|", r"\|") for line in lines)


def _row(definition, example, forms):
    cells = [", ".join(definition.names), definition.summary]
    if example:
        cells += [_code([example.text]), _code(formula(isa.semantics(example, 90))) or "no effect on results"]
    cells.append(f"measured: {forms} forms in the hardware suite" if forms else str(definition.evidence))
    return f"| {' | '.join(cells)} |"


def page():
    lines, shown, forms = [_INTRODUCTION], examples(), measured_forms()
    for family in isa.FAMILIES:
        name = family.__name__.rpartition(".")[2]
        definitions = [each for each in dict.fromkeys(isa.DEFINITIONS.values()) if each.family == name]
        columns = ["Opcodes", "What it does", *["Example", "Formula"] * (definitions[0] in shown), "Evidence"]
        lines += [
            f"## {family.__doc__.partition('.')[0]}",
            "",
            f"| {' | '.join(columns)} |",
            "|---" * len(columns) + "|",
        ]
        lines += [*(_row(each, shown.get(each), forms[each]) for each in definitions), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
