"""A printer that knows which values have variables, and can tell what the text of a value is made of."""

from collections.abc import Mapping

from delid.sass.cfg.blocks import Function
from delid.sass.cgen import c_types as c
from delid.sass.cgen.c_types import CType
from delid.sass.cgen.expression import Expression, atom
from delid.sass.cgen.inference import Types
from delid.sass.cgen.neighbours import neighbours_in
from delid.sass.cgen.printer import Printer
from delid.sass.cgen.program.operand_order import swapped_values
from delid.sass.cgen.program.parts import Parts
from delid.sass.cgen.spelling.indexing import element
from delid.sass.cgen.spelling.leaves import COMPONENTS
from delid.sass.instruction import Register
from delid.sass.ir.primitives import Op
from delid.sass.ssa.values import Form, Value


class ProgramPrinter(Printer):
    """It writes pseudo-code. A subclass writes CUDA."""

    writes_runs_out = True

    def __init__(self, types: Types) -> None:
        super().__init__(types)
        self.variables: dict[Value, Expression] = {}
        self.wishes: Mapping[Value, str] = {}
        """Values that are to have a variable, and its name."""
        self._reads: dict[Value, list[Value]] = {}
        self._fetched: list[Value] | None = None
        self._visible: list[Value] | None = None
        self._swapped, self.parts = swapped_values(types), Parts(types)

    def start(self, function: Function) -> None:
        """Before each function is written."""
        self.neighbours, self.variables, self._reads = neighbours_in(self.types, function), {}, {}

    def arguments(self, value: Value) -> tuple[Value, ...]:
        return (value.args[1], value.args[0], *value.args[2:]) if value in self._swapped else value.args

    def reads(self, value: Value) -> list[Value]:
        """The values that its own text mentions. An index, for one, skips the sum that is the address."""
        if value.op is Form.PHI:
            # It always has a variable here, though elsewhere it may be spelled in terms of the loop's counter.
            return []
        if value not in self._reads:
            outer, self._fetched = self._fetched, []
            self.spell(value)
            self._reads[value], self._fetched = self._fetched, outer
        return self._reads[value]

    def operand(self, value: Value, want: CType | None = None) -> Expression:
        if value.op is Op.CONST:
            return self.literal(value.attr, value.type, want)
        if self._fetched is not None:
            self._fetched.append(value)
            expression = atom("_", self.type_of(value))
        elif value in self.variables and (self._visible is None or value in self._visible):
            expression = self.variables[value]
        else:
            expression = self.own_text(value)
        return expression if want is None else self.converted(expression, want)

    def own_text(self, value: Value) -> Expression:
        """What its variable would be set to."""
        outer, self._visible = self._visible, self.reads(value)
        expression = self.spell(value)
        self._visible = outer
        return expression

    def elements_of(self, load: Value, type: CType) -> list[Expression]:
        """Each element of a vector load by itself. Nothing, if those would need other variables."""
        part = type.pointee
        if type.kind != "vector" or part is None or type.size > len(COMPONENTS) * part.size:
            return []
        self._fetched, places = [], range(0, type.size, part.size)
        element(self, load.args[0], load.attr, part)
        needed, self._fetched, self._visible = self._fetched, None, self.reads(load)
        found = [element(self, load.args[0], load.attr, part, at) for at in places if {*needed} <= {*self.reads(load)}]
        self._visible = None
        return found

    def type_of(self, value: Value) -> CType:
        """Of a variable that holds it."""
        own = self.types.of(value)
        return CType("auto", 0, "opaque") if own == c.VOID else own

    def declared_type(self, value: Value) -> str:
        return self.type_of(value).name

    def statement(self, effect: Value) -> str:
        """An effect whose result, if it has one, is not used."""
        return f"{self.own_text(effect).text};"

    def zero(self, type: CType) -> str:
        return "0" if type.is_integer else "{}"

    def returning(self, results: Mapping[Register, Value]) -> str:
        if not results:
            return "return;"
        return f"return {{{', '.join(f'.{register} = {self.text(value)}' for register, value in results.items())}}};"

    def leaving(self) -> str:
        """For a jump to code that is not at hand."""
        return "continue_outside_the_listing();"

    def exiting(self) -> str:
        """For the end of the thread inside a device function."""
        return "exit_thread();"

    def reserved_names(self) -> set[str]:
        inputs = (each for each in self.types.analysis.users if each.op is Form.INPUT or each.op is Op.SYMBOL)
        named = [each.name for each in self.types.parameters] + [each.name for each in self.types.arrays]
        return {*named, *(self.spell(each).text for each in inputs)}
