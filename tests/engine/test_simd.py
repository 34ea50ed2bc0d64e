import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from phenoloom.engine import simd
from phenoloom.engine.simd import LANES, load, store

positive = arrays(np.float32, LANES, elements=st.floats(2.0**-30, 2.0**30, width=32))


@numba.njit
def everything(a, b, word, out):
    x, y = load(a, 0), load(b, 0)
    store(out, 0, 2 * x + y / 4 - 1)
    store(out, LANES, simd.maximum(x, y))
    store(out, 2 * LANES, simd.minimum(x, 1.0))
    store(out, 3 * LANES, simd.log(x))
    store(out, 4 * LANES, simd.sqrt(x))
    store(out, 5 * LANES, simd.where(simd.bits(word), x, 0))
    store(out, 6 * LANES, simd.horizontal_sum(x + simd.broadcast(1)))
    return simd.any_lane(x > y)


@given(positive, positive, st.integers(0, 2**16 - 1))
def test_lanes_agree_with_numpy(a, b, word):
    out = simd.aligned_zeros(7, LANES)
    assert everything(a, b, word, out) == (a > b).any()
    flags = word >> np.arange(LANES) & 1
    expected = [2 * a + b / 4 - 1, np.maximum(a, b), np.minimum(a, 1), np.log(a), np.sqrt(a), a * flags]
    np.testing.assert_allclose(out[:6], expected, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(out[6], a.sum() + LANES, rtol=1e-5)


def test_aligned_zeros_begin_on_a_cache_line():
    assert all(simd.aligned_zeros(n, 3).ctypes.data % 64 == 0 for n in range(1, 20))
