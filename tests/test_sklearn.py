"""The models are scikit-learn estimators."""

import pytest
from conftest import small_pmrbm
from sklearn.utils.estimator_checks import check_estimator

from rbm_nb import RBM, RBMFS, DeepPMRBM, DiscriminativeRBM, ImplicitMixtureRBM, SupervisedPMRBM
from rbm_nb.core import checks
from rbm_nb.core.units import UNITS

pytestmark = pytest.mark.usefixtures("one_thread")

BINARY = [RBM(4, n_iter=2), RBM(4, n_iter=2, persistent=True), small_pmrbm(n_iter=2)]

OUT_OF_RANGE = "feeds values above 1, which binary units refuse; passes once they are let through"
BY_CD = RBM(14, "gaussian", n_iter=100, persistent=False)
EXPECTED_FAILURES = dict.fromkeys(
    [
        "check_dict_unchanged",
        "check_dont_overwrite_parameters",
        "check_estimators_dtypes",
        "check_estimators_fit_returns_self",
        "check_estimators_overwrite_params",
        "check_estimators_pickle",
        "check_f_contiguous_array_estimator",
        "check_fit2d_1feature",
        "check_fit2d_1sample",
        "check_fit2d_predict1d",
        "check_fit_check_is_fitted",
        "check_fit_idempotent",
        "check_methods_sample_order_invariance",
        "check_methods_subset_invariance",
        "check_n_features_in",
        "check_n_features_in_after_fitting",
        "check_pipeline_consistency",
        "check_readonly_memmap_input",
        "check_transformer_data_not_an_array",
        "check_transformer_general",
        "check_transformer_preserve_dtypes",
    ],
    OUT_OF_RANGE,
)


@pytest.mark.parametrize(
    "model",
    [
        RBM(4, "gaussian", n_iter=2),
        small_pmrbm(visible="gaussian", n_iter=2),
        ImplicitMixtureRBM(4, "gaussian", n_iter=2),
        RBMFS(2, pretrain=RBM(4, "gaussian", n_iter=2)),
    ],
    ids=lambda model: type(model).__name__,
)
def test_gaussian_models_pass_every_check(model):
    check_estimator(model, on_skip=None)


@pytest.mark.parametrize(
    "model",
    [
        DiscriminativeRBM(8, "gaussian", n_iter=100),
        SupervisedPMRBM((12, 2), "gaussian", pretrain=BY_CD, n_iter=80),
        DeepPMRBM(30, pretrain=small_pmrbm(visible="gaussian", n_iter=10), n_iter=40),
    ],
    ids=lambda model: type(model).__name__,
)
def test_classifiers_pass_every_check(model):
    check_estimator(model, on_skip=None)


@pytest.mark.parametrize("model", BINARY, ids=str)
def test_binary_models_fail_only_by_refusing_values_above_one(model):
    for result in check_estimator(model, expected_failed_checks=EXPECTED_FAILURES, on_skip=None):
        if result["status"] == "xfail":
            error = result["exception"]
            assert "need values in [0, 1]" in f"{error} {error.__cause__}", result["check_name"]


@pytest.mark.parametrize("model", BINARY, ids=str)
def test_binary_models_pass_every_check_without_the_upper_limit(model, monkeypatch):
    strict = checks.check_values

    def lenient(X, units, held_out):
        strict(X, UNITS["gaussian"])
        strict(X / max(1, X.max()), units)

    monkeypatch.setattr(checks, "check_values", lenient)
    check_estimator(model, on_skip=None)
