"""Writes the body of a function."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from delid.sass.cfg.blocks import EXIT, OUTSIDE, RETURN, Function
from delid.sass.cgen.c_types import CType
from delid.sass.cgen.expression import Binding, Expression, atom, prefix
from delid.sass.cgen.program.coalesce import shared_variables
from delid.sass.cgen.program.entry_tests import entry_test
from delid.sass.cgen.program.names import Names, Renamer
from delid.sass.cgen.program.pieces import ENTRY, Edge, pieces_of
from delid.sass.cgen.program.polish import polished
from delid.sass.cgen.program.printing import ProgramPrinter
from delid.sass.cgen.program.rolling import rolled
from delid.sass.cgen.program.schedule import Schedule
from delid.sass.cgen.program.structure import END, Node, structured
from delid.sass.cgen.program.text import lines_of
from delid.sass.cgen.program.tree import Body, Line, Test, Variable, Written
from delid.sass.instruction import Register
from delid.sass.ir.primitives import Op, Ty
from delid.sass.ssa.values import Form, Value, bare

_PRIVATE_EFFECTS = (Op.LOAD, Op.STORE, Form.PHI)
"""Of the values that have a site, those that involve no other thread."""


def write_function(printer: ProgramPrinter, function: Function) -> list[str]:
    """Its statements, a line each, without the braces around them."""
    return [line.text for line in annotated_function(printer, function)]


def annotated_function(printer: ProgramPrinter, function: Function) -> list[Written]:
    """Afterwards the printer has the variables by the names that they have here."""
    printer.start(function)
    return lines_of(_Writer(printer, function).body())


class _Writer:
    def __init__(self, printer: ProgramPrinter, function: Function) -> None:
        self._printer, self._function, self._g = printer, function, printer.graph
        self._graph = pieces_of(printer.types.analysis, function, printer.reads)
        self._schedule = Schedule(self._graph, printer.reads, printer.wishes, printer.neighbours)
        self._statements = self._schedule.statements()
        self._names = Names(printer.parts, printer.reserved_names(), printer.wishes)
        self._variables: dict[Value, Variable] = {}
        self._types: dict[Variable, CType] = {}
        self._held: dict[Variable, list[Value]] = {}
        self._name_variables()

    def body(self) -> Body:
        printer, unrolled = self._printer, polished(structured(ENTRY, self._nodes()))
        renamer = Renamer(Names(printer.parts, printer.reserved_names(), printer.wishes, is_rolled=True), self._held)
        body, texts = rolled(unrolled, printer.types.analysis, renamer)
        printer.variables = {
            value: atom(texts[each], self._types[each]) for value, each in self._variables.items() if each in texts
        }
        return body

    def _nodes(self) -> dict[int, Node]:
        zeroed: dict[int, list[Line]] = {}
        for value in sorted(self._schedule.escaping, key=lambda each: each.number):
            variable, before = self._variables[value], self._graph.guarded[self._schedule.escaping[value]]
            zero = Line(self._printer.zero(self._types[variable]), target=variable, is_pure=True)
            zeroed.setdefault(before, []).append(zero)
        return {
            at: self._node(at, [*map(self._line, self._statements[at]), *zeroed.get(at, ())]) for at in self._statements
        }

    def _name_variables(self) -> None:
        printer, schedule = self._printer, self._schedule
        groups = shared_variables(
            self._graph, schedule, self._statements, printer.reads, self._are_alike, printer.wishes
        )
        phis: dict[int, list[Value]] = {}
        for phi, at in schedule.phis.items():
            phis.setdefault(at, []).append(phi)
        for value in (each for at, values in self._statements.items() for each in (*phis.get(at, ()), *values)):
            if value in groups and value not in self._variables:
                held = groups[value]
                typical = next((each for each in held if each.op is Form.PHI), value)
                type = printer.type_of(typical)
                variable = Variable(self._names.give(held), printer.declared_type(typical))
                self._types[variable], self._held[variable] = type, held
                self._variables |= dict.fromkeys(held, variable)
                printer.variables |= dict.fromkeys(held, atom(variable.name, type))

    def _are_alike(self, first: Value, second: Value) -> bool:
        one, other = self._printer.type_of(first), self._printer.type_of(second)
        is_same = self._printer.declared_type(first) == self._printer.declared_type(second)
        return is_same or (one.is_integer and other.is_integer and one.size == other.size)

    def _described(self, text: str, operands: Iterable[Value], *own: Value) -> Line:
        parts = list(self._schedule.beneath(operands))
        computed = frozenset((*own, *filter(self._schedule.is_inline, parts)))
        effects = [each for each in computed if each.site is not None]
        reads = frozenset(self._variables[each] for each in parts if each in self._variables)
        is_convergent = any(each.op not in _PRIVATE_EFFECTS for each in effects)
        return Line(text, reads, is_pure=not effects, is_convergent=is_convergent, values=computed)

    def _line(self, value: Value) -> Line:
        printer, variable = self._printer, self._variables.get(value)
        if variable is None:
            return self._described(printer.statement(value), printer.reads(value), value)
        type = self._types[variable]
        expression = printer.converted(printer.own_text(value), type)
        line = replace(self._described(expression.text, printer.reads(value), value), target=variable)
        if value.op is not Op.LOAD or value.attr.strong or (value.args[0], value.attr.space) not in printer.neighbours:
            return line
        if type.kind == "pointer" or expression.type != type or "volatile" in line.text:
            return line
        operands = expression, *printer.elements_of(value, type)
        return replace(line, as_operand=tuple(each.within(Binding.PREFIX) for each in operands))

    def _node(self, at: int, lines: list[Line]) -> Node:
        piece = self._graph.pieces[at]
        targets = tuple(edge.target for edge in piece.edges)
        if piece.condition is None:
            return self._leave(piece.edges[0], lines)
        if piece.cases:
            subject = self._described(self._printer.integer(piece.condition).text, [piece.condition])
            return Node(tuple(lines), targets, subject=subject, cases=piece.cases)
        entry = entry_test(self._g, self._graph, self._schedule, at, self._is_same_variable)
        test = replace(self._test(piece.condition), block=at, holds_on_entry=entry.holds, guard=entry.guard)
        return Node(tuple(lines), targets, test)

    def _is_same_variable(self, first: Value, second: Value) -> bool:
        return first in self._variables and self._variables[first] == self._variables.get(second)

    def _leave(self, edge: Edge, lines: list[Line]) -> Node:
        if edge.target >= 0:
            return Node((*lines, *self._moves(edge.moves)), (edge.target,))
        if edge.target == EXIT and self._function.kind != "device":
            return Node(tuple(lines), (END,))
        results = {register: value for register, value in edge.moves.items() if isinstance(register, Register)}
        if edge.target == RETURN:
            text = self._printer.returning(results)
        else:
            text = self._printer.leaving() if edge.target == OUTSIDE else self._printer.exiting()
        return Node((*lines, replace(self._described(text, results.values()), is_pure=False)), ())

    def _moves(self, moves: Mapping[Value | Register, Value]) -> Iterator[Line]:
        """They happen all at once, so none may overwrite what another has yet to read."""
        pending = {
            self._variables[phi]: source
            for phi, source in moves.items()
            if isinstance(phi, Value) and not self._is_same_variable(phi, bare(source))
        }
        saved: dict[Variable, Variable] = {}
        while pending:
            sources = {self._variables.get(bare(source)) for source in pending.values()} - set(saved)
            ready = [target for target in pending if target not in sources]
            if not ready:
                stuck = next(iter(pending))
                saved[stuck] = Variable(self._names.give([bare(pending[stuck])]), stuck.type)
                self._held[saved[stuck]] = [bare(pending[stuck])]
                yield Line(stuck.name, frozenset([stuck]), saved[stuck], is_pure=True)
            for target in ready:
                yield self._move(target, pending.pop(target), saved)

    def _move(self, target: Variable, source: Value, saved: Mapping[Variable, Variable]) -> Line:
        if (origin := self._variables.get(bare(source))) is None:
            return Line(self._printer.text(source, self._types[target]), target=target, is_pure=True)
        holder = saved.get(origin, origin)
        text = self._printer.converted(atom(holder.name, self._types[origin]), self._types[target]).text
        return Line(text, frozenset([holder]), target, is_pure=True)

    def _test(self, condition: Value) -> Test:
        """With its opposite, which is worked out here so that it reads no other variables."""
        is_inline = self._schedule.is_inline(condition)
        if is_inline and condition.op is Op.NOT:
            return self._test(condition.args[0]).negated()
        if is_inline and condition.op in (Op.AND, Op.OR) and condition.type is Ty.PRED:
            left, right = map(self._test, condition.args)
            return left.both(right) if condition.op is Op.AND else left.either(right)
        holds, fails = self._printer.operand(condition), None
        inverse = self._g.invert(condition) if is_inline and condition.op is Op.COMPARE else None
        if inverse is not None and self._printer.reads(inverse) == self._printer.reads(condition):
            fails = self._printer.own_text(inverse)
        texts = (_as_test(each) for each in (holds, fails or prefix("!", holds)))
        described = self._described("", [condition])
        return Test(next(texts), next(texts), described.reads, described.values)


def _as_test(expression: Expression) -> str:
    return expression.within(Binding.EQUALITY)
