import numpy as np
import pytest

from delid.jit import F32, I32, I64, PTR, VOID, native, routine, run_on_threads


def test_vector_loop_with_a_masked_tail():
    @routine(VOID, PTR, I64)
    def double_all(f, data, count):
        with f.range(0, count, step=16) as index:
            at, wanted = data.element(F32, index), f.const_vector(I64, range(16)) + index < count
            f.masked_store(f.masked_load(F32.vector(16), at, wanted) * 2.0, at, wanted)

    array = np.arange(40, dtype=np.float32)
    native(double_all)(array.ctypes.data, 37)
    assert array.tolist() == [*range(0, 74, 2), 37, 38, 39]


def test_routines_call_each_other_and_read_tables():
    @routine(I32.vector(32), I32.vector(32))
    def squares(f, indices):
        return f.gather(I32, f.table(np.arange(64, dtype=np.int32) ** 2).element(I32, indices))

    @routine(I32, I32, effort="light")
    def total(f, start):
        return f.choose(
            start < 0,
            lambda: f.const(I32, -1),
            lambda: f.call(squares, f.const_vector(I32, range(32)) + start).reduce("add"),
        )

    assert native(total)(3) == sum(n * n for n in range(3, 35))
    assert native(total)(-3) == -1


def test_each_bit_visits_the_set_bits():
    @routine(I32, I32)
    def sum_of_positions(f, bits):
        total = f.variable(f.const(I32, 0))
        with f.each_bit(bits) as position:
            total.set(total.get() + position)
        return total.get()

    assert [native(sum_of_positions)(bits) for bits in (0, 0b10110, -(2**31))] == [0, 7, 31]


def test_a_failure_on_another_thread_reaches_the_caller():
    def work(index):
        if index == 2:
            raise ValueError("third")

    with pytest.raises(ValueError, match="third"):
        run_on_threads(work, 3)
