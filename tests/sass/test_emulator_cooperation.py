from pathlib import Path

import numpy as np
import pytest

from delid import sass

X = np.arange(512, dtype=np.int32)
IS_THIRD = (X % 3 == 0).reshape(-1, 32)
EXPECTED = {
    "across_the_grid": X[::-1] + 1,
    "wide_tiles": X.reshape(-1, 64).sum(axis=1).repeat(64),
    "narrow_tiles": X.reshape(-1, 8).sum(axis=1).repeat(8),
    "coalesced": ((IS_THIRD.cumsum(axis=1) - 1) * IS_THIRD).ravel(),
    "mbarrier": X.reshape(-1, 128)[:, ::-1].ravel() + 3,
}


@pytest.fixture(scope="module", params=["sm_80", "sm_90"])
def module(request):
    return sass.load(Path(__file__).parent / "kernels" / "cooperation.cu", arch=request.param)


@pytest.mark.parametrize("name", EXPECTED)
def test_library_synchronisation_works_and_raises_no_alarm(module, name):
    y = np.zeros_like(X)
    result = sass.Gpu(sanitize=True, timeout=60).launch(module[name], 4, 128, [X.copy(), y])
    assert [finding for finding in result.findings if finding.severity == "error"] == []
    assert np.array_equal(y, EXPECTED[name])
