"""Rolls unrolled code back into loops, and runs of variables into arrays.

It works on the text of statements, so a loop stands for exactly the statements that it replaces. Loads are put where
they are used (`inlining`), like statements give their variables places in arrays (`arrays`), they are brought side by
side as far as their dependences allow (`order`), and what then repeats becomes a loop (`folding`).
"""

from collections import Counter
from collections.abc import Mapping

from delid.sass.cgen.program.rolling.arrays import Places, places_of
from delid.sass.cgen.program.rolling.dependences import Dependences
from delid.sass.cgen.program.rolling.folding import Folder, Item
from delid.sass.cgen.program.rolling.inlining import with_loads_inline
from delid.sass.cgen.program.rolling.nests import Nest, has_loops, nests_of
from delid.sass.cgen.program.rolling.order import side_by_side
from delid.sass.cgen.program.rolling.rendering import Namer, rendered
from delid.sass.cgen.program.rolling.steps import Step, steps_of
from delid.sass.cgen.program.tree import Body, Variable, statements_in, variables_of
from delid.sass.ssa.analysis import Analysis


def rolled(body: Body, analysis: Analysis, namer: Namer) -> tuple[Body, Mapping[Variable, str]]:
    """With what each variable that is left is now called, such as `acc[1][2]`."""
    dependences = Dependences(analysis)
    mentions = Counter(each for statement in statements_in(body) for each in variables_of(statement))
    steps = steps_of(with_loads_inline(body, dependences, mentions))
    places = places_of(steps, dependences)
    nests: list[Nest] = nests_of(_folded(steps, Folder(places), dependences))
    if has_loops(nests):
        return rendered(nests, places, namer)
    return rendered(nests_of(_as_they_are(steps_of(body), Folder(Places()))), Places(), None)


def _folded(steps: list[Step], folder: Folder, dependences: Dependences) -> list[Item]:
    items = [folder.item(step, [_folded(inner, folder, dependences) for inner in step.bodies]) for step in steps]
    return folder.folded(side_by_side(steps, items, dependences))


def _as_they_are(steps: list[Step], folder: Folder) -> list[Item]:
    return [folder.item(step, [_as_they_are(inner, folder) for inner in step.bodies]) for step in steps]
