import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from rbm_nb import PMRBM, RBM, ConvPMRBM, ConvRBM, load, save
from rbm_nb.pmrbm.convolutional import filter_scores

KINDS = [
    {},
    {"shared_switches": True, "inference": "gibbs", "sample_visibles": True},
    {"n_filters": (3, 2, 1), "persistent": True, "pooling": "probabilistic"},
    {"pretrain": [ConvRBM(4, (3, 2), n_iter=1)] * 2, "even_start": True, "learn_others": False},
]


def small(**settings):
    defaults = {"n_filters": (3, 2), "n_iter": 2, "batch_size": 8, "random_state": 0}
    return ConvPMRBM(filter_size=(3, 2), **defaults | settings)


@pytest.fixture
def images():
    return np.random.default_rng(0).random((20, 2, 9, 12), dtype=np.float32)


@pytest.mark.parametrize("kind", KINDS, ids=range(len(KINDS)))
def test_the_plain_backend_trains_the_same_model(kind, images):
    def results(device):
        model = small(**kind, device=device).fit(images, np.arange(20) % 3)
        return model.transform(images), model.switches(images), model.reconstruct(images)

    for a, b in zip(results("cpu"), results("plain"), strict=True):
        assert_allclose(a, b, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS, ids=range(len(KINDS)))
def test_save_pickle_clone_and_resume(kind, images, tmp_path):
    model = small(**kind).fit(images)
    save(small(**kind, warm_start=True).fit(images, callback=lambda _: True), tmp_path / "half")
    for copy in (
        load(tmp_path / "half").fit(images),
        pickle.loads(pickle.dumps(model)),
        clone(model).fit(images),
    ):
        assert_array_equal(copy.transform(images), model.transform(images))


def test_filters_as_large_as_the_image_make_a_dense_pmrbm(images):
    conv = small(pool_size=1, pretrain=ConvRBM(5, (3, 2), n_iter=5, hidden_bias=0, always_on=False))
    conv.fit(images)
    patches = images[..., :3, :2]
    flat = patches.reshape(20, -1)
    dense = PMRBM((3, 2), n_sweeps=3, n_iter=0, pretrain=RBM(5, n_iter=0)).fit(flat)
    conv.gain_ = [np.ones_like(gain) for gain in conv.gain_]
    dense.components_ = [W.reshape(len(W), -1) for W in conv.components_]
    dense.intercept_hidden_ = conv.intercept_hidden_
    dense.intercept_visible_ = [np.repeat(c, 6) for c in conv.intercept_visible_]
    assert_allclose(conv.switches(patches).reshape(20, 2, -1), dense.switches(flat), atol=1e-5)
    assert_allclose(conv.transform(patches).reshape(20, -1), dense.transform(flat), atol=1e-5)


def test_shapes_and_the_held_border(images):
    model = small().fit(images)
    assert model.transform(images).shape == (20, 3, 3, 5)
    assert model.switches(images).shape == (20, 2, 2, 9, 12)
    assert_allclose(model.reconstruct(images)[:, :, :2], images[:, :, :2], atol=1e-6)
    assert_allclose(
        model.set_params(shared_switches=True).switches(images).sum(1), images[:, 0] ** 0, atol=1e-6
    )
    assert small().fit(images[:, 0]).switches(images[:3, 0, :5]).shape == (3, 2, 5, 12)


def test_a_held_group_does_not_move(images):
    start, end = (small(**KINDS[3], n_iter=n).fit(images).components_ for n in (0, 2))
    assert np.array_equal(start[1], end[1]) and not np.array_equal(start[0], end[0])


def test_the_filter_that_only_one_class_excites_ranks_first(images):
    labels = np.arange(20) % 4
    images[labels == 2, 1] *= 0.1
    images[labels != 2, 0] *= 0.1
    rbm = ConvRBM(3, 1, n_iter=0).fit(images)
    rbm.components_ = np.array([[0, 1], [1, 0], [1, 1]], np.float32)[..., None, None]
    assert filter_scores(rbm, images.transpose(0, 2, 3, 1), labels).argmax() == 1


def test_bad_input(images):
    grey = FrozenEstimator(ConvRBM(5, (3, 2), n_iter=0).fit(images[:, 0]))
    for settings, words in [
        ({"pretrain": ConvRBM(4, (3, 2))}, "at least 5 filters"),
        ({"pretrain": ConvRBM(9, 3)}, r"of size \(3, 2\)"),
        ({"pretrain": RBM()}, "pretrain must be"),
        ({"pretrain": [ConvRBM()] * 3}, "lists 3 models"),
        ({"pretrain": grey}, "2 channels, but the model needs 1"),
        ({"n_filters": (3, 0)}, "n_filters must be"),
    ]:
        with pytest.raises(ValueError, match=words):
            small(**settings).fit(images)
    with pytest.raises(ValueError, match="Divide 8-bit"):
        small().fit(255 * images)
