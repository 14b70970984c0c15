import pytest
from hypothesis import given
from hypothesis import strategies as st

from delid.core.bitfields import BitField, EncodingError


@given(st.integers(0, 31), st.integers(1, 32), st.sampled_from([1, 16, 64]), st.integers(0, 2**64), st.data())
def test_a_value_comes_back_and_other_bits_stay(lsb, width, unit, word, data):
    value = data.draw(st.integers(0, 2**width - 1)) * unit
    field = BitField("field", lsb, width, unit)
    changed = field.put(word, value)
    assert field.get(changed) == value
    assert changed % 2**lsb == word % 2**lsb
    assert changed >> lsb + width == word >> lsb + width


@pytest.mark.parametrize(("value", "problem"), [(-64, "0 to 192"), (256, "0 to 192"), (65, "multiples of 64")])
def test_a_value_that_does_not_fit_is_refused_by_name(value, problem):
    with pytest.raises(EncodingError, match=f"Stride holds {problem}"):
        BitField("Stride", 6, 2, 64).put(0, value)
