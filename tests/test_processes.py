"""Models in worker processes."""

import subprocess
import sys

import numpy as np
import pytest
from joblib import Parallel, delayed, parallel_config
from numpy.testing import assert_array_equal

from rbm_nb import RBM
from rbm_nb.core.parallel import in_parallel


@pytest.mark.parametrize("seed", [None, 0])
def test_copies_in_workers_draw_apart_unless_a_call_is_seeded(seed):
    X = np.random.default_rng(0).random((9, 64))
    model = RBM(4, persistent=False, n_iter=1, device="plain", random_state=seed).fit(X)
    draws = Parallel(2)(delayed(model.sample)(5, 2, random_state=x) for x in [None] * 4 + [7])
    assert len(np.unique(np.concatenate(draws), axis=0)) == 25
    assert_array_equal(draws[-1], model.sample(5, 2, random_state=7))


FORK = """
import multiprocessing, numba, numpy as np
{early}

@numba.njit(parallel=True)
def double(x):
    return 2 * x

def work():
    from rbm_nb.backends.cpu.kernels import thread_count
    from rbm_nb.backends.devices import get_backend
    x = np.ones((300, 300), "f")
    return thread_count(), get_backend("cpu").add_bias(x, x[0], x.copy()).mean()

double(np.ones(100))
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(work).get(120) == (1, 2)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize("early", ["import rbm_nb", ""])
def test_a_fork_after_other_parallel_code(early, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    subprocess.run([sys.executable, "-c", FORK.format(early=early)], check=True)


def test_jobs_run_on_joblibs_multiprocessing_backend():
    with parallel_config("multiprocessing", n_jobs=2):
        assert in_parallel({"zero": int, "empty": list}) == {"zero": 0, "empty": []}
