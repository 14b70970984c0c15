"""Explains a kernel's machine code in the terms of its source."""

from delid.sass.code import KernelCode
from delid.sass.explain import lowering, overview
from delid.sass.explain.conditionals import conditionals_of
from delid.sass.explain.groups import groups_of
from delid.sass.explain.idioms import idioms_of
from delid.sass.explain.instructions import explained_instructions, key_instructions
from delid.sass.explain.meanings import meanings_of
from delid.sass.explain.registers import lifetimes, register_flow
from delid.sass.explain.result import Excerpt, Explanation
from delid.sass.explain.roles import roles_of
from delid.sass.explain.skeleton import skeleton
from delid.sass.explain.statements import outputs_of, results_of, statements_of
from delid.sass.explain.structure import structure_of
from delid.sass.explain.study import Study

__all__ = ["Explanation", "explain"]


def explain(code: KernelCode) -> Explanation:
    study = Study(code)
    roles, meanings = roles_of(study), meanings_of(study)
    instructions = tuple(explained_instructions(study, roles, meanings))
    groups, idioms = tuple(groups_of(study, roles, meanings)), idioms_of(study, roles)
    traffic = tuple(overview.traffic_of(study))
    return Explanation(
        code,
        overview.signature_of(study),
        tuple(overview.notes_of(study)),
        tuple(Excerpt(each.file, each.first_line, each.text) for each in study.source.passages),
        tuple(dict.fromkeys(results_of(study, meanings))),
        tuple(outputs_of(study, meanings)),
        tuple(statements_of(study, groups, meanings)),
        groups,
        instructions,
        key_instructions(study, instructions),
        register_flow(study, meanings),
        tuple(lifetimes(study)),
        skeleton(study, roles, study.flow.functions[0]) if study.flow.functions else "",
        idioms,
        tuple(lowering.lowering_of(study, groups, idioms)),
        tuple(conditionals_of(study, idioms)),
        tuple(lowering.intermediates_of(study, traffic)),
        traffic,
        tuple(overview.loops_of(study, roles)),
        tuple(overview.functions_of(study)),
        *structure_of(study),
    )
