import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from delid.sass.ir.numbers import decode, encode
from delid.sass.ir.primitives import Rounding, Ty

PEERS = {
    Ty.F16: np.float16,
    Ty.BF16: ml_dtypes.bfloat16,
    Ty.F32: np.float32,
    Ty.F64: np.float64,
    Ty.E4M3: ml_dtypes.float8_e4m3fn,
    Ty.E5M2: ml_dtypes.float8_e5m2,
}


@pytest.mark.parametrize("type", PEERS)
@given(bits=st.integers(0, 2**64 - 1))
def test_bits_decode_as_in_numpy_and_encode_back(type, bits):
    bits %= 1 << type.bits
    with np.errstate(invalid="ignore"):
        expected = float(np.array(bits, f"u{type.bits // 8}").view(PEERS[type]))
    if math.isnan(expected):
        assert math.isnan(decode(type, bits))
    else:
        assert decode(type, bits) == expected
        assert encode(type, expected) == bits


@pytest.mark.parametrize("type", PEERS)
@given(value=st.floats(-448, 448, width=32))
def test_rounding_to_nearest_is_numpys(type, value):
    assert encode(type, value) == np.float32(value).astype(PEERS[type]).view(f"u{type.bits // 8}")


@given(st.sampled_from([Ty.F16, Ty.BF16, Ty.TF32, Ty.F32]), st.fractions(Fraction(1, 10**9), 10**5))
def test_directed_roundings_are_neighbours_around_the_value(type, value):
    down, up = encode(type, value, Rounding.DOWN), encode(type, value, Rounding.UP)
    assert decode(type, down) <= value <= decode(type, up)
    assert up - down in (0, 1 << 13 if type is Ty.TF32 else 1)
    assert encode(type, value, Rounding.ZERO) == down
    assert decode(type, encode(type, -value, Rounding.UP)) == -decode(type, down)
