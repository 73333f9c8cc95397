"""Bad input gets an error that names the cause, and costs nothing that was learned."""

import numpy as np
import pytest
from conftest import small_pmrbm
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator

from rbm_nb import PMRBM, RBM, SupervisedPMRBM


@pytest.mark.parametrize("method", ["fit", "partial_fit", "transform", "reconstruct"])
@pytest.mark.parametrize(
    "bad, words",
    [
        (np.full((3, 12), np.nan), "NaN or inf.*SimpleImputer"),
        (sparse.csr_array(np.full((3, 12), np.inf)), "NaN or inf"),
        ([[None] * 12] * 3, "NaN or inf"),
        (np.zeros((0, 12)), "0 sample"),
        (np.zeros(12), "Reshape your data"),
        (np.zeros((3, 3, 4)), "Flatten"),
        (np.full((3, 12), "a"), "strings"),
    ],
)
def test_bad_data_leaves_the_model_as_it_was(make, X, method, bad, words):
    model = make().fit(X)
    before = model.transform(X)
    with pytest.raises(ValueError, match=words):
        getattr(model, method)(bad)
    assert_array_equal(model.transform(X), before)


@pytest.mark.parametrize("model", [RBM(3, n_iter=1), small_pmrbm(n_iter=1)], ids=str)
@pytest.mark.parametrize("scale", [255, -1])
def test_binary_units_refuse_values_outside_the_unit_interval(model, X, scale):
    model.fit(X)
    for call in (model.fit, model.transform, lambda bad: model.fit(X, X_val=bad)):
        with pytest.raises(ValueError, match=r"\[0, 1\]. Divide 8-bit pixels by 255"):
            call(X * scale)
    with pytest.raises(ValueError, match="255"):
        model.fit(X[:, :5] * scale)
    assert model.n_features_in_ == 12


def test_repeated_sparse_entries_are_checked_by_their_sum():
    X = sparse.csr_array(([1.0, 1.0], [0, 0], [0, 2, 2]), shape=(2, 3))
    with pytest.raises(ValueError, match="to 2, but"):
        RBM(2).fit(X)
    assert X.nnz == 2


def test_wrong_width(make, X):
    model = make().fit(X)
    for call in (model.transform, model.partial_fit):
        with pytest.raises(ValueError, match="has 5 features.*expecting 12"):
            call(X[:, :5])
    with pytest.raises(ValueError, match="X_val has shape"):
        model.fit(X, X_val=X[:, :5])


@pytest.mark.parametrize(
    "name, value",
    [
        ("n_components", 0),
        ("n_components", (3, 0)),
        ("learning_rate", 0),
        ("learning_rate", float("nan")),
        ("batch_size", 0),
        ("n_iter", 2.5),
        ("cd_steps", 0),
        ("momentum", 1),
        ("weight_decay", -1),
        ("sparsity_target", 1),
        ("persistent", "no"),
        ("device", "gpu"),
    ],
)
def test_bad_settings(make, X, name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        make().set_params(**{name: value}).fit(X)


def test_bad_pmrbm_input(X):
    with pytest.raises(ValueError, match="one size for each group"):
        PMRBM(()).fit(X)
    with pytest.raises(ValueError, match="needs 9 units"):
        PMRBM((5, 4), pretrain=RBM(8)).fit(X)
    with pytest.raises(ValueError, match="fitted on 5 features, but X has 12"):
        PMRBM((2, 2), pretrain=FrozenEstimator(RBM(4, n_iter=1).fit(X[:, :5]))).fit(X)
    with pytest.raises(ValueError, match="60 rows but y has 3"):
        small_pmrbm().fit(X, [0, 1, 2])
    with pytest.raises(ValueError, match="continuous"):
        small_pmrbm(SupervisedPMRBM).fit(X, np.linspace(0, 1, 60))


@pytest.mark.parametrize("change", [{"n_components": 9}, {"visible": "gaussian"}])
def test_the_structure_cannot_change_under_trained_weights(X, change):
    model = RBM(3, n_iter=1, warm_start=True).fit(X).set_params(**change)
    for call in (model.fit, model.partial_fit, model.transform):
        with pytest.raises(ValueError, match="was fitted with"):
            call(X)
    assert model.set_params(warm_start=False).fit(X).transform(X).shape[1] == model.n_components


def test_weights_of_the_wrong_shape_are_refused(X):
    model = RBM(70, n_iter=1).fit(X)
    model.components_ = model.components_.T
    with pytest.raises(ValueError, match="do not fit together"):
        model.transform(X)


def test_unfitted(make, X):
    with pytest.raises(NotFittedError):
        make().transform(X)
    with pytest.raises(NotFittedError):
        RBM().sample()


def test_cuda_never_falls_back_to_the_cpu(make, X):
    assert make().fit(X).device_ == "cpu"
    with pytest.raises(RuntimeError, match="needs an NVIDIA GPU"):
        make(device="cuda").fit(X)
