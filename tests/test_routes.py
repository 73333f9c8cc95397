"""Every route to a product on a GPU gives the same product, and the quickest is remembered."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from zoo import data_for, on, outputs

from rbm_nb.backends.cuda import convolutions, routes, tiles
from rbm_nb.backends.devices import get_backend
from rbm_nb.backends.plain import Backend

FAMILIES = ["tiles 2", "patches", "strips", "frequencies"]


@pytest.fixture
def prefer(gpu, monkeypatch, tmp_path):
    """Makes every product take a route of one family, where it is offered one."""

    def force(family):
        def quickest(card, job, names, time):
            taken.append(name := next((x for x in names if x.endswith(family)), names[-1]))
            return name

        monkeypatch.setattr(routes, "_remembered", lambda folder: quickest)
        return taken

    taken = []
    monkeypatch.setattr(routes, "_VERDICTS", {})
    monkeypatch.setattr(routes, "TIMED_FROM", 0)
    monkeypatch.setattr(convolutions, "FOURIER_FROM", 0)
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    return force


def both(operation, *arrays, learning=False):
    (backend := get_backend("cuda")).learning = learning
    found = getattr(backend, operation)(*map(backend.upload, arrays))
    return backend.download(found), getattr(Backend(), operation)(*arrays)


def check_dense():
    rng = np.random.default_rng(0)
    for m, depth, n in [(1, 1, 1), (261, 17, 131), (7, 333, 5), (1, 9, 4), (5, 1, 3), (6, 7, 1)]:
        v, W, h = (rng.normal(size=shape) for shape in [(m, depth), (depth, n), (m, n)])
        assert_allclose(*both("up", v, W), atol=2e-4)
        assert_allclose(*both("down", h, W), atol=2e-4)


@pytest.mark.parametrize("tile", tiles.TILES, ids=str)
def test_every_tile_on_odd_shapes(gpu, tile, monkeypatch):
    monkeypatch.setattr(tiles, "TILES", [tile])
    monkeypatch.setattr(tiles, "plans", tiles.plans.__wrapped__)
    check_dense()


def test_cublas_on_odd_shapes(gpu, prefer):
    taken = prefer("cuBLAS")
    check_dense()
    assert set(taken) == {"cuBLAS"}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "images, filters",
    [
        ((1, 1, 1, 1), (1, 1, 1, 1)),
        ((3, 7, 10, 3), (4, 2, 3, 5)),
        ((2, 6, 5, 2), (3, 5, 2, 1)),
        ((40, 9, 8, 1), (1, 3, 1, 4)),
    ],
)
def test_every_route_to_a_convolution(gpu, prefer, family, images, filters):
    rng, taken = np.random.default_rng(0), prefer(family)
    v, W = rng.normal(size=images), rng.normal(size=filters)
    found, h = both("correlate", v, W)
    assert_allclose(found, h, atol=1e-4)
    assert_allclose(*both("filter_gradient", v, h), rtol=1e-4, atol=1e-3)
    assert taken[0].endswith(family)


@pytest.mark.parametrize("family", FAMILIES)
def test_tensor_cores_cost_under_three_parts_in_a_thousand(gpu, prefer, family):
    rng, _ = np.random.default_rng(0), prefer(family)
    v, W, h = rng.random((2, 12, 12, 8)), rng.normal(size=(5, 5, 8, 16)), rng.random((2, 8, 8, 16))
    for operation, other in [("correlate", W), ("filter_gradient", h)]:
        found, exact = both(operation, v, other, learning=True)
        assert np.linalg.norm(found - exact) < 3e-3 * np.linalg.norm(exact)


def test_only_training_may_round(gpu, prefer):
    if not hasattr(gpu, "events"):
        pytest.skip("only the stand-in counts calls")
    prefer("cuBLAS")
    (X, _), events = data_for("cd"), gpu.events
    before = events["TF32"]
    model = on("cuda", "cd", n_iter=1).fit(X)
    assert (rounded := events["TF32"]) > before
    outputs(model, X), model.sample(3, 4)
    assert events["TF32"] == rounded


@pytest.mark.parametrize(
    "name, family", [("pmrbm", "cuBLAS"), *(("conv", x) for x in FAMILIES[1:])]
)
def test_library_routes_are_recorded_and_replayed(gpu, prefer, name, family):
    prefer(family)
    X, y = data_for(name)
    whole = on("cuda", name).fit(X, y).transform(X)
    broken = on("cuda", name, warm_start=True).fit(X, y, callback=lambda _: True).fit(X, y)
    assert_array_equal(broken.transform(X), whole)
    assert_allclose(whole, on("cpu", name).fit(X, y).transform(X), rtol=2e-2, atol=2e-3)


def test_the_quickest_route_is_timed_once_and_remembered(gpu, prefer, monkeypatch):
    def biased(device, route, out):
        timed.append(clock(device, route, out))
        return route.func is not routes.matrix_product

    clock, timed, v = routes.route_time, [], np.eye(5)
    monkeypatch.setattr(routes, "route_time", biased)
    for _ in range(2):  # the second time, as a new process would
        routes._VERDICTS.clear()
        assert_allclose(*both("up", v, v))
        assert list(routes._VERDICTS.values()) == ["cuBLAS"] and len(timed) == 3
    assert min(timed) > 0
