"""Native code for the multiply-accumulate, exact under all seven rules at two vector operations a product.

It is a matrix product of "rows", which are broadcast, and "columns", which fill the vector lanes. The rules treat
weights and inputs alike, so either can be the rows. Sums are counted in steps of 2^-16.

A float between 2^23 and 2^24 holds only integers, so a fused multiply-add onto one rounds the exact product to a whole
step. It rounds ties to even; raising each row value by its last bit moves ties away from zero and nothing else, as
products of fp16 values have 22 bits. That holds while the sum stays within 2^22 steps, which the operands' norms
prove for most stretches of products. Other stretches are summed in doubles, which also watch for overflow.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Generic, NamedTuple, TypeVar

from delid.ane.engine.halves import emit_widen
from delid.ane.engine.reference import HIGHEST_DROPPED_EXPONENT, OVERFLOW, STEP
from delid.jit import F32, F64, I16, I32, I64, PTR, VOID, Function, Routine, Type, Value, host_has, vector_bits

T = TypeVar("T")

STRETCH = 128
"""Products that are summed between two checks of the range."""

_PIECE = 8
"""Lanes that are gathered together: with one load if they are adjacent, and else from few enough cache lines."""
_LIMIT = OVERFLOW / STEP
_FLOAT_ORIGIN, _DOUBLE_ORIGIN = 1.5 * 2**23, 1.5 * 2**52
_FLOAT_REACH = 0.99 * 2**22
_HIGHEST_DROPPED_FIELDS = HIGHEST_DROPPED_EXPONENT + 2 * 15


class Side(NamedTuple, Generic[T]):
    """Element (group, index, product) of an operand is `data[groups[group] + indices[index] + products[product]]`."""

    data: T
    groups: T
    indices: T
    products: T
    starts: T
    """Groups × length doubles, which the sums start from."""
    length: T


class Job(NamedTuple, Generic[T]):
    """Passed to the native code as 64-bit words, after the two sides."""

    products: T
    packed: T
    """Groups × blocks × products × (a block's row values, then their exponent thresholds)."""
    norms: T
    """Groups × blocks × stretches: the largest norm of a row."""
    sums: T
    """Groups × rows × columns padded to panels."""
    start_reach: T
    """The largest magnitude that a sum starts from."""
    track_peak: T


def panel_width() -> int:
    return 2 * vector_bits() // 32


def block_height(rows: int) -> int:
    """As many rows as the host has vector registers for."""
    return 1 if rows < 3 else 8 if vector_bits() == 512 else 4


@cache
def pack_rows(height: int) -> Routine:
    """Takes the arguments, and the first and last of groups × blocks."""

    def write(f: Function, arguments: Value, first: Value, stop: Value) -> None:
        rows, _, job = _load_arguments(f, arguments)
        blocks = (rows.length + (height - 1)) // height
        with f.range(first, stop) as item:
            reader = _Reader(f, rows, item // blocks, item % blocks * height, height)
            with _stretches(f, job, item) as (start, length, norm):
                packed = job.packed.element(F32.vector(height), 2 * (item * job.products + start))
                with reader.each_product(start, length) as (k, value, exponent):
                    scaled = (value * (1 / STEP)).bitcast(I32)
                    f.store(value.eq(0.0).select(0, scaled | 1), packed.element(I32, k * (2 * height)))
                    f.store(_HIGHEST_DROPPED_FIELDS - exponent, packed.element(I32, k * (2 * height) + height))
                f.store(reader.norm() * (1 / STEP), norm)

    return Routine("pack_rows", VOID, (PTR, I64, I64), write)


@cache
def multiply_panels(height: int) -> Routine:
    """Takes the arguments, the first and last of groups × panels, and `workspace_size` doubles. Returns the peak."""

    def write(f: Function, arguments: Value, first: Value, stop: Value, workspace: Value) -> Value:
        panels = _Panels(f, arguments, workspace, height)
        with f.range(first, stop) as item:
            panels.multiply(item // panels.count, item % panels.count * panels.width)
        return panels.peak.get() * STEP

    return Routine("multiply_panels", F64, (PTR, I64, I64, PTR), write)


def workspace_size(blocks: int, height: int) -> int:
    return blocks * (height * panel_width() + 1)


def _load_arguments(f: Function, arguments: Value) -> tuple[Side[Value], Side[Value], Job[Value]]:
    types = 2 * [PTR, PTR, PTR, PTR, PTR, I64] + [I64, PTR, PTR, PTR, I64, I64]
    words = [f.load(type, arguments.element(I64, index)) for index, type in enumerate(types)]
    return Side(*words[:6]), Side(*words[6:12]), Job(*words[12:])


def _at(f: Function, type: Type, array: Value, index: Value | int) -> Value:
    """The `type` that starts at scalar `index`."""
    return f.load(type, array.element(type.scalar, index))


def _norm_address(job: Job[Value], block: Value, start: Value) -> Value:
    return job.norms.element(F32, block * ((job.products + (STRETCH - 1)) // STRETCH) + start // STRETCH)


@contextmanager
def _stretches(f: Function, job: Job[Value], block: Value) -> Iterator[tuple[Value, Value, Value]]:
    with f.range(0, job.products, step=STRETCH) as start:
        yield start, (job.products - start).minimum(STRETCH), _norm_address(job, block, start)


class _Reader:
    """Gathers `width` neighbouring rows or columns. Past the last, it repeats the last."""

    def __init__(self, f: Function, side: Side[Value], group: Value, first: Value, width: int) -> None:
        self.f, self.side, self.width = f, side, width
        self.data = side.data.element(I16, _at(f, I64, side.groups, group))
        self.offsets, self.halves = f.scratch(I64, width), f.scratch(I16, STRETCH * width)
        with f.range(0, width) as lane:
            offset = _at(f, I64, side.indices, (first + lane).minimum(side.length - 1))
            f.store(offset, self.offsets.element(I64, lane))
        self.squares = f.variable(f.const(F32.vector(width), 0))

    @contextmanager
    def each_product(self, start: Value, length: Value) -> Iterator[tuple[Value, Value, Value]]:
        """Yields the product's index in the stretch, the values, and their exponent fields."""
        f = self.f
        self._gather(self.side.products.element(I64, start), length)
        self.squares.set(0.0)
        with f.range(0, length) as k:
            half = _at(f, I16.vector(self.width), self.halves, k * self.width)
            value = emit_widen(half)
            self.squares.set(self.squares.get() + value * value)
            yield k, value, (half.zext(I32) >> 10 & 31).maximum(1)

    def norm(self) -> Value:
        return self.f.math("sqrt", self.squares.get().reduce("fmax"))

    def _gather(self, products: Value, length: Value) -> None:
        with self.f.range(0, self.width, step=_PIECE) as first:
            self._gather_piece(products, length, first, min(_PIECE, self.width))

    def _gather_piece(self, products: Value, length: Value, first: Value, lanes: int) -> None:
        f = self.f
        offsets = _at(f, I64.vector(lanes), self.offsets, first)

        def copy(type: Type, starts: range) -> None:
            sources = {lane: self.data.element(I16, offsets.lane(lane)) for lane in starts}
            with f.range(0, length) as k:
                product, target = _at(f, I64, products, k), self.halves.element(I16, k * self.width + first)
                for lane, source in sources.items():
                    f.store(_at(f, type, source, product), target.element(I16, lane))

        adjacent = (offsets - offsets.lane(0)).eq(f.const_vector(I64, range(lanes))).all()
        f.choose(adjacent, lambda: copy(I16.vector(lanes), range(1)), lambda: copy(I16, range(lanes)))


class _Panels:
    """Multiplies all rows with one panel of columns at a time."""

    def __init__(self, f: Function, arguments: Value, workspace: Value, height: int) -> None:
        self.f, self.height, self.width = f, height, panel_width()
        self.rows, self.columns, self.job = _load_arguments(f, arguments)
        self.count = (self.columns.length + (self.width - 1)) // self.width
        self.blocks = (self.rows.length + (height - 1)) // height
        self.totals = workspace
        # For each block, a bound on the magnitude of its totals.
        self.reaches = workspace.element(F64, self.blocks * (height * self.width))
        self.values, self.exponents = f.scratch(F32, STRETCH * self.width), f.scratch(I32, STRETCH * self.width)
        self.peak = f.variable(f.const(F64, 0))

    def multiply(self, group: Value, first_column: Value) -> None:
        f, job = self.f, self.job
        reader = _Reader(f, self.columns, group, first_column, self.width)
        self._start(group, first_column)
        with f.range(0, job.products, step=STRETCH) as start:
            length = (job.products - start).minimum(STRETCH)
            with reader.each_product(start, length) as (k, value, exponent):
                f.store(value, self.values.element(F32, k * self.width))
                f.store(exponent, self.exponents.element(I32, k * self.width))
            norm = reader.norm()
            with f.range(0, self.blocks) as block:
                self._add_stretch(group * self.blocks + block, block, start, length, norm)
        self._finish(group, first_column)

    def _start(self, group: Value, first_column: Value) -> None:
        f, rows, columns = self.f, self.rows, self.columns
        starts = f.scratch(F64, self.width)
        with f.range(0, self.width) as lane:
            column = (first_column + lane).minimum(columns.length - 1)
            f.store(_at(f, F64, columns.starts, group * columns.length + column), starts.element(F64, lane))
        with f.range(0, self.blocks * self.height) as row:
            start = _at(f, F64, rows.starts, group * rows.length + row.minimum(rows.length - 1))
            f.store(f.load(F64.vector(self.width), starts) + start, self.totals.element(F64, row * self.width))
        with f.range(0, self.blocks) as block:
            f.store(self.job.start_reach.cast("sitofp", F64), self.reaches.element(F64, block))

    def _add_stretch(self, item: Value, block: Value, start: Value, length: Value, column_norm: Value) -> None:
        f, job = self.f, self.job
        packed = job.packed.element(F32, (item * job.products + start) * (2 * self.height))
        totals = self.totals.element(F64, block * (self.height * self.width))
        # No partial sum exceeds the product of the norms (Cauchy-Schwarz), plus a step of rounding for each product.
        growth = (f.load(F32, _norm_address(job, item, start)) * column_norm).cast("fpext", F64) * 1.001 + STRETCH
        reach = _at(f, F64, self.reaches, block) + growth

        def in_floats() -> Value:
            self._add_in_floats(packed, totals, length)
            return reach

        def in_doubles() -> Value:
            return self._add_in_doubles(packed, totals, length)

        if host_has("fma") or host_has("neon"):
            safe = (growth < _FLOAT_REACH) & (reach < _LIMIT) & job.track_peak.eq(0)
            reached = f.choose(safe, in_floats, in_doubles, likely=True)
        else:
            reached = in_doubles()
        f.store(reached, self.reaches.element(F64, block))

    def _add_in_floats(self, packed: Value, totals: Value, length: Value) -> None:
        f, lanes = self.f, self.width // 2
        parts = (0, lanes)
        origin = f.const(F32.vector(lanes), _FLOAT_ORIGIN)
        sums = {(row, part): f.variable(origin) for row in range(self.height) for part in parts}
        with f.range(0, length) as k:
            values = {part: _at(f, F32.vector(lanes), self.values, k * self.width + part) for part in parts}
            exponents = {part: _at(f, I32.vector(lanes), self.exponents, k * self.width + part) for part in parts}
            for (row, part), running in sums.items():
                factor = _at(f, F32, packed, k * (2 * self.height) + row)
                kept = exponents[part] > _at(f, I32, packed, k * (2 * self.height) + (self.height + row))
                running.set(_add_product_where(kept, factor, values[part], running.get()))
        for (row, part), running in sums.items():
            address = totals.element(F64, row * self.width + part)
            f.store(f.load(F64.vector(lanes), address) + (running.get() - origin).cast("fpext", F64), address)

    def _add_in_doubles(self, packed: Value, totals: Value, length: Value) -> Value:
        f, vector = self.f, F64.vector(self.width)
        peak = f.variable(f.const(vector, 0))
        # Rows are the inner loop, so that their chains of additions overlap.
        with f.range(0, length) as k:
            value = _at(f, F32.vector(self.width), self.values, k * self.width).cast("fpext", F64)
            exponent = _at(f, I32.vector(self.width), self.exponents, k * self.width)
            with f.range(0, self.height) as row:
                at = k * (2 * self.height) + row
                factor = (_at(f, I32, packed, at) & -2).bitcast(F32).cast("fpext", F64) * (1 + 2.0**-40)
                product = (value * factor + _DOUBLE_ORIGIN) - _DOUBLE_ORIGIN
                total = _at(f, vector, totals, row * self.width)
                kept = (exponent > _at(f, I32, packed, at + self.height)) & (f.math("fabs", total) < _LIMIT)
                total = kept.select(total + product, total)
                f.store(total, totals.element(F64, row * self.width))
                magnitude = f.math("fabs", total)
                peak.set((magnitude > peak.get()).select(magnitude, peak.get()))
        highest = peak.get().reduce("fmax")
        self.peak.set(self.peak.get().maximum(highest))
        return highest

    def _finish(self, group: Value, first_column: Value) -> None:
        f = self.f
        with f.range(0, self.rows.length) as row:
            total = _at(f, F64.vector(self.width), self.totals, row * self.width)
            value = (f.math("fabs", total) < _LIMIT).select(total * STEP, total * float("inf"))
            at = (group * self.rows.length + row) * (self.count * self.width) + first_column
            f.store(value, self.job.sums.element(F64, at))


def _add_product_where(kept: Value, factor: Value, value: Value, total: Value) -> Value:
    f = total.function
    if vector_bits() == 512:
        return kept.select(f.math("fma", factor, value, total), total)
    # Without mask registers, clearing an operand is cheaper than blending the result.
    return f.math("fma", factor, (value.bitcast(I32) & kept.sext(I32)).bitcast(F32), total)
