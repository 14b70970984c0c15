import _thread
import json
import signal
import threading
from pathlib import Path

import numpy as np
import pytest

from delid import sass
from tools.isa import unanimous

pytestmark = pytest.mark.usefixtures("both_tiers")

SOURCE = Path(__file__).parent / "kernels" / "control.cu"
X = np.random.default_rng(0).integers(1, 1000, 128, dtype=np.uint32)


@pytest.fixture(scope="module", params=["sm_75", "sm_90", "sm_120"])
def module(request):
    return sass.load(SOURCE, arch=request.param)


@pytest.fixture(scope="module")
def hopper():
    return sass.load(SOURCE, arch="sm_90")


def run(kernel, *scalars):
    y = np.zeros_like(X)
    sass.Gpu(timeout=60).launch(kernel, 2, 64, [X, y, *scalars])
    return y.tolist()


def test_lanes_reconverge_after_a_loop_of_uneven_length(module):
    def steps(v):
        return 0 if v == 1 else 1 + steps(3 * v + 1 if v & 1 else v // 2)

    assert run(module["collatz"]) == [steps(v) + 32 for v in X.tolist()]


def test_breaks_out_of_nested_loops(module):
    def total(i, x):
        result = 0
        for a in range(x[i] % 7):
            for b in range(9):
                if (x[a + b] + i) % 5 == 0:
                    break
                if (x[a + b] + i) % 31 == 0:
                    return result
                result += a * b
        return result

    totals = np.array([total(i, X.tolist()) for i in range(128)]).reshape(4, 32)
    assert run(module["nested_breaks"]) == (totals + (totals & 1).sum(1, keepdims=True)).ravel().tolist()


def test_a_shuffle_meets_its_partner_in_the_other_branch(module):
    expected = np.empty_like(X)
    expected[1::2], expected[::2] = X[::2] + 3 + X[0], X[1::2] * 5
    assert run(module["split_shuffle"], 0xFFFFFFFF) == expected.tolist()


def test_tiles_of_a_warp_shuffle_on_their_own(module):
    expected = X.reshape(16, 8).copy()
    for number, tile in enumerate(expected):
        for _ in range(number % 8 % 3 + 1):
            tile += tile[7]
    assert run(module["tiles"]) == expected.ravel().tolist()


def test_recursion(module):
    fibonacci = [0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89]
    assert run(module["recursion"]) == [fibonacci[v % 12] for v in X]


def test_function_pointers(module):
    assert run(module["function_pointers"]) == np.where(X & 1, X * X, 2 * X).tolist()


def test_a_lock_that_every_lane_contends_for(module):
    state = np.zeros(2, np.uint32)
    sass.Gpu(timeout=60).launch(module["lock"], 3, 64, [state])
    assert state.tolist() == [0, sum(range(192))]


def test_lanes_that_wait_for_their_siblings_make_progress(module):
    order = np.zeros(48, np.uint32)
    sass.Gpu(timeout=60).launch(module["relay"], 1, 48, [np.zeros(1, np.uint32), order])
    assert order.tolist() == list(range(47, -1, -1))


@pytest.mark.parametrize("deterministic", [False, True])
def test_blocks_that_wait_for_each_other_all_get_to_run(hopper, deterministic):
    y = np.zeros(20 * 64, np.uint32)
    gpu = sass.Gpu(deterministic=deterministic, timeout=60)
    gpu.launch(hopper["grid_barrier"], 20, 64, [np.zeros(1, np.uint32), y])
    assert set(y.tolist()) == {20}


def test_barrier_reductions_leave_out_exited_threads(module):
    first, second = (int((part & 1).sum()) * 4 + 2 * (7 in part) + 1 for part in (X[:64], X[64:75]))
    assert run(module["barrier_votes"], 75) == [first] * 64 + [second] * 11 + [0] * 53


def test_a_named_barrier_orders_producer_and_consumer(hopper):
    y = np.zeros(32, np.uint32)
    assert sass.Gpu(sanitize=True).launch(hopper["producer_consumer"], 1, 64, [y]).findings == ()
    assert y.tolist() == list(range(32, 64))


def test_printf_comes_in_block_order(module, capsys):
    result = sass.Gpu().launch(module["prints"], 2, 32, [1.5])
    assert result.output == "".join(f"{i}: 1.50 |text|-1099511627776|0xff|z%\n" for i in (0, 1, 32, 33))
    assert capsys.readouterr().out == result.output


def test_malloc_and_free(hopper):
    y = np.zeros(40, np.uint32)
    hopper["allocates"][1, 40](y)
    assert y.tolist() == list(range(1, 41))


def test_a_failed_assertion_names_its_thread(module):
    x = np.zeros(128, np.uint32)
    module["asserts"][2, 64](x)
    x[70] = 100
    with pytest.raises(sass.KernelFault, match=r"thread \(6, 0, 0\) of block \(1, 0, 0\) fails the assertion `x\["):
        module["asserts"][2, 64](x)


def test_a_deadlock_says_who_waits_where(hopper):
    with pytest.raises(sass.KernelFault, match=r"deadlock: deadlock in block \(0, 0, 0\): 32 threads.*BAR.*\(32, 0"):
        hopper["deadlock"][1, 64]()


def test_endless_recursion_overflows_the_stack(hopper):
    with pytest.raises(sass.KernelFault, match="the stack overflowed"):
        hopper["overflow_stack"][1, 1](np.zeros(1, np.uint32))


def test_an_endless_loop_times_out(hopper):
    with pytest.raises(sass.KernelFault, match="out of time"):
        sass.Gpu(timeout=0.05).launch(hopper["endless"], 3, 32, [np.zeros(1, np.uint32)])


def test_ctrl_c_stops_an_endless_loop(hopper, request):
    # A shell starts background jobs with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    hopper["endless"][1, 32](np.ones(1, np.uint32))
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        sass.Gpu(timeout=60).launch(hopper["endless"], 2, 32, [np.zeros(1, np.uint32)])


UNANIMOUS = """
/*0000*/ S2R R0, SR_TID.X ;
/*0010*/ ULDC.64 UR4, c[0x0][0x208] ;
/*0020*/ LDC.64 R2, c[0x0][0x210] ;
/*0030*/ IMAD.WIDE R2, R0, 0x4, R2 ;
/*0040*/ ISETP.GE.AND P0, PT, R0, 0x14, PT ;
/*0050*/ MOV R4, RZ ;
/*0060*/ UMOV UR6, URZ ;
/*0070*/ @P0 BRA.U 0xd0 ;
/*0080*/ BSSY B0, 0xd0 ;
/*0090*/ IADD3 R4, R4, 0x100, RZ ;
/*00a0*/ @P0 BRA 0xc0 ;
/*00b0*/ IADD3 R4, R4, 0x10, RZ ;
/*00c0*/ BSYNC B0 ;
/*00d0*/ UIADD3 UR6, UR6, 0x1, URZ ;
/*00e0*/ IADD3 R4, R4, UR6, RZ ;
/*00f0*/ STG.E desc[UR4][R2.64], R4 ;
/*0100*/ EXIT ;
"""


def test_a_unanimous_branch_splits_no_warp(tmp_path):
    """ptxas counts on that: split lanes would each step the uniform register."""
    (path := tmp_path / "unanimous.sass").write_text(UNANIMOUS)
    y = np.zeros(64, np.uint32)
    sass.load(path, arch="sm_90").kernel()[1, 64](y)
    assert y.tolist() == [0x111] * 20 + [0x101] * 12 + [1] * 32


def test_lanes_that_disagree_on_a_unanimous_branch_go_where_the_gpu_sent_them(tmp_path):
    measured = json.loads((Path(__file__).parent / "data/isa/unanimous.json").read_text())["fell_through"]
    for name, cubin in unanimous.cubins():
        (path := tmp_path / f"{name}.cubin").write_bytes(cubin)
        marks = np.zeros_like(unanimous.SKIPS)
        sass.load(path).kernel()[1, len(marks)](unanimous.SKIPS, marks, 1)
        assert "".join(str(mark - 16) for mark in marks) == measured[name]
