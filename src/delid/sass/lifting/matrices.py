"""Tensor-core instructions, as the PTX that they come from."""

from collections.abc import Sequence
from itertools import pairwise

from delid.sass.cgen import c_types as c
from delid.sass.cgen.expression import Expression, call
from delid.sass.ir.primitives import Access, Op, Space
from delid.sass.lifting.memory import shared_address
from delid.sass.lifting.prelude import function
from delid.sass.lifting.printer import CudaPrinter, exact
from delid.sass.ssa.values import Value
from delid.sass.units.matrix import Element, Product
from delid.sass.units.operations import Multiply, Rearrange

_ROW = Access(Space.SHARED, 16)


def _registers(start: int, count: int) -> str:
    return "{" + ", ".join(f"%{start + at}" for at in range(count)) + "}"


def _with_results(
    p: CudaPrinter, name: str, code: str, count: int, arguments: Sequence[Expression], element: c.CType = c.UNSIGNED
) -> Expression:
    """A call of a function of inline PTX whose first registers are `count` results."""
    result, letters = p.prelude.words(count, element), {c.FLOAT: "f"}
    outputs = ", ".join(f'"={letters.get(element, "r")}"(d.at[{at}])' for at in range(count))
    inputs = ", ".join(f'"{letters.get(each.type, "r")}"(x{at})' for at, each in enumerate(arguments))
    parameters = [f"{each.type} x{at}" for at, each in enumerate(arguments)]
    statement = f'asm volatile("{code}"\n    : {outputs}\n    : {inputs} : "memory");'
    p.prelude.define(name, function(name, result, parameters, f"{result} d;", statement, "return d;"))
    return call(name, result, *arguments)


def _words(p: CudaPrinter, values: Sequence[Value], type: c.CType = c.UNSIGNED) -> list[Expression]:
    return [p.operand(each, type)._replace(type=type) for each in values]


@exact(Op.MATRIX)
def matrix(p: CudaPrinter, v: Value) -> Expression:
    operation, results = v.attr, p.prelude.words(v.attr.result_words)
    if isinstance(operation, Rearrange) and operation.layout in ("M88", "MT88") and not operation.to_rows:
        return _fragments(p, v, operation)
    if not isinstance(operation, Multiply):
        return p.gap(v, "this tensor-core step has no PTX of its own", results)
    if operation.warpgroup:
        return _warpgroup_product(p, v, operation)
    if operation.product.negate:
        return p.gap(v, "PTX cannot negate the factors of this product", results)
    return _warp_product(p, v, operation)


def _accumulator_type(product: Product) -> c.CType:
    return c.FLOAT if product.c is Element.F32 else c.UNSIGNED


def _types(product: Product, *elements: Element) -> str:
    suffix = f".{'xor' if product.exclusive_or else 'and'}.popc" if product.a is Element.B1 else ""
    return ("satfinite." if product.saturate else "") + ".".join(each.name.lower() for each in elements) + suffix


def _name(stem: str, shape: str, product: Product, *variants: str) -> str:
    types = _types(product, product.c, product.a, product.b).replace(".", "_")
    sparse = [f"sparse{product.selector}"] if product.sparse else []
    return "_".join([f"ptx::{stem}", shape, types, *sparse, *variants])


def _warp_product(p: CudaPrinter, v: Value, operation: Multiply) -> Expression:
    product, parts = operation.product, operation.operands(v.args)
    shape, accumulator = f"m{product.m}n{product.n}k{product.k}", _accumulator_type(product)
    counts = [len(parts.c), len(parts.a), len(parts.b), len(parts.c)]
    starts = [sum(counts[:at]) for at in range(len(counts))]
    kind = ".kind::f8f6f4" if any(each.name in ("E3M2", "E2M3", "E2M1") for each in (product.a, product.b)) else ""
    rounding = f".{product.rounding.lower()}" if product.rounding != "RN" else ""
    head = "mma.sp::ordered_metadata" if product.sparse else "mma"
    head += f".sync.aligned.{shape}.row.col{kind}{rounding}"
    head += "." + _types(product, product.c, product.a, product.b, product.c)
    if product.a is Element.F64:
        code = _with_doubles(head, counts)
    else:
        sparsity = f", %{sum(counts)}, {product.selector}" if product.sparse else ""
        code = f"{head} {', '.join(map(_registers, starts, counts))}{sparsity};"
    arguments = [*_words(p, parts.a + parts.b), *_words(p, parts.c, accumulator), *_words(p, parts.metadata)]
    name = _name("mma", shape, product, *filter(None, [rounding[1:]]))
    return _with_results(p, name, code, len(parts.c), arguments, accumulator)


def _with_doubles(head: str, counts: Sequence[int]) -> str:
    """Each pair of words is joined before the instruction, and the results are split after it."""
    starts = [sum(counts[:at]) // 2 for at in range(len(counts) + 1)]
    joins = [f"mov.b64 t{at}, {_registers(2 * at, 2)};" for at in range(starts[1], starts[-1])]
    splits = [f"mov.b64 {_registers(2 * at, 2)}, t{at};" for at in range(starts[1])]
    groups = ("{" + ", ".join(f"t{at}" for at in range(start, end)) + "}" for start, end in pairwise(starts))
    return " ".join([f"{{ .reg .f64 t<{starts[-1]}>;", *joins, f"{head} {', '.join(groups)};", *splits, "}"])


def _warpgroup_product(p: CudaPrinter, v: Value, operation: Multiply) -> Expression:
    """It waits for its result, so it does not overlap with other work as the original may."""
    product, parts = operation.product, operation.operands(v.args)
    accumulator, count = _accumulator_type(product), len(parts.c)
    if product.sparse:
        return p.gap(v, "a sparse product of a warpgroup is not lifted", p.prelude.words(count))
    a, b, addends, accumulate = (count + sum(map(len, parts[:at])) for at in (0, 1, 2, 4))
    immediates = [-1 if product.negate else 1, 1] if product.a.is_float else []
    if product.a.bits == 16:
        flags = [operation.a_transposed, operation.b_transposed] if operation.a_in_shared else [operation.b_transposed]
        immediates += map(int, flags)
    shape = f"m64n{product.n}k{product.k}"
    operands = [_registers(0, count), "a" if operation.a_in_shared else _registers(a, len(parts.a)), "b", "p"]
    steps = [
        "{ .reg .b64 a, b; .reg .pred p;",
        *([f"mov.b64 a, {_registers(a, 2)};"] if operation.a_in_shared else []),
        f"mov.b64 b, {_registers(b, 2)}; setp.ne.u32 p, %{accumulate}, 0;",
        *(f"mov.b32 %{at}, %{addends + at};" for at in range(count)),
        "wgmma.fence.sync.aligned;",
        f"wgmma.mma_async.sync.aligned.{shape}.{_types(product, product.c, product.a, product.b)}",
        ", ".join([*operands, *map(str, immediates)]) + ";",
        "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; }",
    ]
    variants = {"negated": product.negate, "ta": operation.a_transposed, "tb": operation.b_transposed}
    name = _name("wgmma", shape, product, *(word for word, is_set in variants.items() if is_set))
    arguments = [*_words(p, parts.a + parts.b), *_words(p, parts.c, accumulator), *_words(p, parts.accumulate)]
    return _with_results(p, name, " ".join(steps), count, arguments, accumulator)


def _shape(operation: Rearrange) -> tuple[str, str]:
    """The end of a helper's name, and of its instruction's."""
    shape = f"x{operation.words}.trans" if operation.layout == "MT88" else f"x{operation.words}"
    return shape.replace(".", "_"), f"sync.aligned.m8n8.{shape}"


def _fragments(p: CudaPrinter, v: Value, operation: Rearrange) -> Expression:
    assert v.site is not None
    loads = [each for each in p.analysis.steps[v.site].effects if each.op is Op.LOAD]
    if not loads:
        return _with_results(p, "ptx::movmatrix", "movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;", 1, _words(p, v.args))
    name, shape = _shape(operation)
    code = f"ldmatrix.{shape}.shared.b16 {_registers(0, operation.words)}, [%{operation.words}];"
    return _with_results(p, f"ptx::ldmatrix_{name}", code, operation.words, [shared_address(p, loads[0].args[0], _ROW)])


@exact(Op.STORE)
def store_fragments(p: CudaPrinter, v: Value) -> Expression | None:
    assert v.site is not None
    moved = next((each for each in p.analysis.steps[v.site].effects if each.op is Op.MATRIX), None)
    if moved is None or moved.attr.layout not in ("M88", "MT88"):
        return None
    name, shape = _shape(moved.attr)
    code = f"stmatrix.{shape}.shared.b16 [%0], {_registers(1, moved.attr.words)};"
    return p.ptx(
        f"ptx::stmatrix_{name}", code, c.VOID, shared_address(p, v.args[0], _ROW), *_words(p, moved.args), is_pure=False
    )
