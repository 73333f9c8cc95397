"""Work that is shared out, to a Dask cluster or to local processes, gives what one process does."""

from contextlib import contextmanager

import pytest
from dask.distributed import Client
from drawings import scenery, shapes
from joblib import parallel_config
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from rbm_nb import RBM, ObjectLocalizer, load
from rbm_nb.cli import main
from rbm_nb.experiments import sohn_tables
from rbm_nb.experiments.runs import read_record

pytestmark = pytest.mark.usefixtures("one_thread")  # as a worker has, so that both round alike


@pytest.fixture(scope="module")
def on_workers():
    """A context whose joblib work must be done by a cluster of two processes."""

    @contextmanager
    def context():
        def done():
            return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

        before = done()
        with parallel_config(backend="dask"):
            yield
        assert done() > before

    workers = {"n_workers": 2, "threads_per_worker": 1, "env": {"NUMBA_NUM_THREADS": "1"}}
    with Client(**workers, dashboard_address=None, set_as_default=True) as client:
        yield context


def test_a_search(on_workers):
    X, y = load_digits(return_X_y=True)
    pipeline = make_pipeline(RBM(n_iter=5, random_state=0), LogisticRegression(max_iter=300))
    search = GridSearchCV(pipeline, {"rbm__n_components": [1, 32]}, cv=2)
    here = search.fit(X / 16, y).cv_results_["mean_test_score"]
    with on_workers():
        search.fit(X / 16, y)
    assert_allclose(search.cv_results_["mean_test_score"], here, atol=0.01)
    assert search.best_params_ == {"rbm__n_components": 32}


def test_the_localisers_classes(on_workers, tmp_path):
    pictures, labels, _ = shapes(8)

    def switches(folder=None, **settings):
        model = ObjectLocalizer((4, 4), n_steps=12, random_state=0, **settings)
        return model.fit(pictures, labels, scenery(), folder).switch_map(pictures[0])

    here = switches()
    with on_workers():
        assert_allclose(switches(tmp_path), here, atol=1e-3)
    assert_allclose(switches(n_jobs=2), here, atol=1e-3)


def test_an_experiments_cells(on_workers, small_variations, tmp_path):
    def results(folder):
        models = map(load, (tmp_path / folder).glob("*/*.safetensors"))
        rows = read_record(tmp_path / folder / "back-rand.json")["rows"]
        sizes = sorted(abs(model.components_[0]).mean() for model in models)
        # The stacks' sizes are a patched constant, which a worker does not see.
        return [row["error"] for name, row in rows.items() if "stack" not in name], sizes

    sohn_tables.variation("back-rand", tmp_path / "here", verbose=False)
    with on_workers():
        sohn_tables.variation("back-rand", tmp_path / "dask", verbose=False)
    command = ["reproduce", "back-rand", "--quiet", "--out"]
    assert main([*command, str(tmp_path / "jobs"), "--jobs", "2"]) == 0
    errors, sizes = results("here")
    for found_errors, found_sizes in map(results, ["dask", "jobs"]):
        assert_allclose(found_errors, errors, atol=2)  # one of the 50 digits
        assert_allclose(found_sizes, sizes, rtol=1e-3)
    assert len(sizes) >= 8

    kept = set(tmp_path.rglob("*"))
    assert main([*command, str(tmp_path / "jobs")]) == 0
    assert set(tmp_path.rglob("*")) == kept, "one process must find the workers' checkpoints"
