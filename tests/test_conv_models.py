import pickle
from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import correlate
from scipy.special import expit
from skimage import data
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from rbm_nb import RBM, ConvRBM, ConvStack, DivergenceError, load, save
from rbm_nb.benchmarks.dense import peak_megabytes
from rbm_nb.conv_rbm.layers import ConvLayer
from rbm_nb.core.maps import random_patches

KINDS = [
    {},
    {"visible": "gaussian", "sample_visibles": True},
    {"pooling": "probabilistic", "cd_steps": 2},
    {"persistent": True, "hidden_bias": None, "sparsity_target": 0.05, "always_on": False},
    {"keep_alive": False, "centering": False, "relax": (0.5, -1)},
]


def small(**settings):
    return ConvRBM(4, (3, 2), **{"n_iter": 2, "batch_size": 8, "random_state": 0} | settings)


def small_stack():
    return ConvStack([small(pool_size=1), ConvRBM(3, 2, n_iter=2)], random_state=0)


@pytest.fixture
def images():
    return np.random.default_rng(0).random((20, 2, 9, 12), dtype=np.float32)


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_the_plain_backend_trains_the_same_model(kind, images):
    def results(device):
        model = small(**kind, device=device).fit(images)
        return model.transform(images), model.reconstruct(images), model.gibbs(images)

    for a, b in zip(results("cpu"), results("plain"), strict=True):
        assert_allclose(a, b, rtol=1e-3, atol=1e-4)


def test_a_tiny_model_agrees_with_the_dense_rbm_that_it_unrolls_to(images):
    conv = small(pool_size=1, always_on=False, keep_alive=False, hidden_bias=-1).fit(images)
    conv.components_ = np.random.default_rng(0).normal(size=conv.components_.shape)
    filters = np.zeros((4, 7, 11, 2, 9, 12))
    for y, x in np.ndindex(7, 11):
        filters[:, y, x, :, y : y + 3, x : x + 2] = conv.components_
    flat = images.reshape(20, -1)
    dense = RBM(4 * 77, n_iter=0).fit(flat)
    dense.components_ = filters.reshape(4 * 77, -1)
    dense.intercept_hidden_ = np.repeat(conv.intercept_hidden_, 77)
    dense.intercept_visible_ = np.repeat(conv.intercept_visible_, 108)
    assert_allclose(conv.transform(images).reshape(20, -1), dense.transform(flat), atol=1e-5)
    expected = images.copy()
    expected[..., 2:-2, 1:-1] = dense.reconstruct(flat).reshape(images.shape)[..., 2:-2, 1:-1]
    assert_allclose(conv.reconstruct(images), expected, atol=1e-5)


def test_relaxed_pooled_features_of_images_of_another_size(images):
    model = small(relax=(0.5, -2)).fit(images)
    other = np.random.default_rng(1).random((1, 2, 5, 30))
    x = np.array([correlate(other[0], W, "valid")[0] for W in model.components_])
    expected = expit(0.5 * x - 2)[:, :2, :28].reshape(4, 1, 2, 14, 2).max(axis=(2, 4))
    assert_allclose(model.transform(other)[0], expected, atol=1e-5)
    assert (model.intercept_hidden_ == -6).all()


@pytest.mark.parametrize("make", [small, small_stack])
def test_one_channel_needs_no_axis(make, images):
    assert_array_equal(make().fit_transform(images[:, 0]), make().fit_transform(images[:, :1]))


def test_gibbs_samples_the_interior_and_holds_the_border(images):
    found, inside = small().fit(images).gibbs(images, 3), np.zeros((9, 12), bool)
    inside[2:-2, 1:-1] = True
    assert_array_equal(found[..., ~inside], images[..., ~inside])
    assert set(np.unique(found[..., inside])) == {0, 1}


@pytest.mark.parametrize("make", [*(lambda k=k: small(**k) for k in KINDS), small_stack])
def test_save_pickle_and_clone(make, images, tmp_path):
    model = make().fit(images)
    save(model, tmp_path / "model")
    for copy in (
        load(tmp_path / "model"),
        pickle.loads(pickle.dumps(model)),
        clone(model).fit(images),
    ):
        assert_array_equal(copy.transform(images), model.transform(images))


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_a_resumed_run_equals_an_unbroken_one(kind, images):
    model = small(**kind, warm_start=True).fit(images, X_val=images[:3], callback=lambda _: True)
    assert model.n_iter_ == 1
    assert_array_equal(model.fit(images).components_, small(**kind).fit(images).components_)
    assert model.partial_fit(images[:1, :, :7]).transform(images).shape == (20, 4, 3, 5)


@pytest.mark.parametrize(
    "shape, words",
    [
        ((5, 4, 20), "5 x 5 filter is larger than the 4 x 20 images"),
        ((5, 20, 8), "no interior left.*at least 9 x 9"),
        ((5, 32, 32, 3), "channels-last"),
        ((5, 28, 28, 1), "channels-last"),
        ((5, 784), r"X.reshape\(-1, H, W\)"),
        ((0, 20, 20), "0 sample"),
        ((5, 0, 20, 20), "0 channels"),
    ],
)
def test_bad_shapes(shape, words):
    for model in (ConvRBM(), ConvStack()):
        with pytest.raises(ValueError, match=words):
            model.fit(np.zeros(shape))


def test_other_bad_input(images):
    for model in (small().fit(images), small_stack().fit(images)):
        before = model.transform(images)
        for call, bad, words in [
            (model.transform, images[:, 0], "has 1 channels, but the model needs 2"),
            (model.fit, 255 * images, "Divide 8-bit pixels"),
            (model.fit, np.nan * images, "NaN"),
            (model.fit, [images[0, 0], images[0, 0, 1:]], "differ in size"),
        ]:
            with pytest.raises(ValueError, match=words):
                call(bad)
        assert_array_equal(model.transform(images), before)
    with pytest.raises(ValueError, match="smaller than pool_size=9"):
        small(pool_size=9).fit(images)
    with pytest.raises(ValueError, match="Layer 1 does not fit.*no interior"):
        ConvStack().fit(np.zeros((5, 20, 20)))
    with pytest.raises(ValueError, match="fitted on images of size"):
        small_stack().fit(images).transform(images[..., 1:])
    with pytest.raises(DivergenceError):
        small(learning_rate=1e9).fit(images)


@pytest.mark.parametrize(
    "name, value",
    [
        ("filter_size", (3, 0)),
        ("filter_size", 2.5),
        ("relax", 2),
        ("keep_alive", ["luck"]),
        ("pooling", "mean"),
    ],
)
def test_bad_settings(images, name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        small().set_params(**{name: value}).fit(images)


def photo_patches(photo):
    return random_patches(
        np.atleast_3d(photo)[None] / 255, (20, 20), 1500, np.random.default_rng(0)
    )


@pytest.mark.parametrize(
    "get, visible",
    [
        (lambda: np.pad(load_digits().images / 16, [(0, 0), (4, 4), (4, 4)]), "bernoulli"),
        (data.lfw_subset, "bernoulli"),
        (lambda: photo_patches(data.coffee()), "bernoulli"),
        (lambda: photo_patches(data.moon()), "bernoulli"),
        (lambda: 255 * photo_patches(data.astronaut()), "gaussian"),
    ],
    ids=["small digits", "faces", "colour", "faint", "gaussian"],
)
def test_default_settings_keep_both_layers_alive(get, visible, one_thread):
    X = get()
    stack = ConvStack([ConvRBM(15, 5, 2, visible), ConvRBM(30, 3)], random_state=0).fit(X)
    for layer in stack.layers_:
        assert layer.alive(X).mean() >= 0.9
        assert np.mean((layer.reconstruct(X) - X) ** 2) < 0.5 * X.var()
        X = layer.transform(X)
    twins = np.triu(np.corrcoef(stack.layers_[0].components_.reshape(15, -1)), 1) > 0.98
    assert twins.any(axis=0).mean() <= 0.2


def test_a_large_gain_is_not_mistaken_for_divergence(images):
    model = small().fit(images)
    model.components_ *= 1e5
    model.gain_[:4] *= 1e5 / model.gain_[:4]
    assert abs(model.partial_fit(images).components_).max() > 1e4


def test_a_stack_does_not_store_its_inner_maps():
    def peak(n):
        X = np.random.default_rng(0).random((n, 12, 12), dtype=np.float32)
        stack = ConvStack([ConvRBM(32, 3, 1, n_iter=1), ConvRBM(1, 3, 8, n_iter=1)])
        return peak_megabytes(lambda: stack.fit_transform(X))

    peak(60)
    assert peak(12_000) < peak(4000) + 1  # the maps of 8,000 more images would take 100 MB


def test_ctrl_c_leaves_a_usable_stack(images, monkeypatch):
    learn, calls = ConvLayer.learn, count()

    def interrupted(*arguments):
        if next(calls) == 4:
            raise KeyboardInterrupt
        learn(*arguments)

    monkeypatch.setattr(ConvLayer, "learn", interrupted)
    stack = small_stack()
    with pytest.raises(KeyboardInterrupt):
        stack.fit(images)
    assert (
        stack.transform(images).shape
        == (20, len(stack.get_feature_names_out()))
        == (20, 4 * 7 * 11)
    )


def test_grid_search_reaches_into_the_layers():
    digits = load_digits()
    pipeline = make_pipeline(ConvStack([ConvRBM(8, 3, n_iter=10)], random_state=0), SVC())
    search = GridSearchCV(pipeline, {"convstack__layer0__pool_size": [6, 2]}, cv=2)
    search.fit(digits.images / 16, digits.target)
    assert search.best_params_["convstack__layer0__pool_size"] == 2 and search.best_score_ > 0.9
