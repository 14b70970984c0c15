"""Branches and loops."""

from delid.ane.frontends.coreml import dims
from delid.ane.frontends.coreml.builder import Builder
from delid.ane.frontends.coreml.ops.registry import Block, Tensors, mil
from delid.ane.frontends.coreml.tensor import BOOL, Tensor, constant


def _truth(g: Builder, value: Tensor) -> Tensor:
    return dims.reshape(g, dims.cast(g, value, BOOL), [])


@mil
def cond(g: Builder, if_true: Block, if_false: Block, pred: Tensor) -> Tensors:
    then_branch, results = g.subgraph([], if_true)
    else_branch, _ = g.subgraph([], if_false)
    return g.control("If", [_truth(g, pred)], results, then_branch=then_branch, else_branch=else_branch)


@mil
def while_loop(g: Builder, condition: Block, body: Block, loop_vars: Tensors) -> Tensors:
    def step(arguments: Tensors) -> Tensors:
        results = body(arguments[2:])
        return [_truth(g, condition(results)[0]), *results]

    graph, _ = g.subgraph([constant(0), constant(True), *loop_vars], step)
    return g.control("Loop", [None, _truth(g, condition(loop_vars)[0]), *loop_vars], loop_vars, body=graph)
