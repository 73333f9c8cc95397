"""What every public estimator promises, whatever its data."""

import pickle
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from drawings import scenery, shapes, windows
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from zoo import DENSE, ZOO, build, data_for, outputs

import rbm_nb
from rbm_nb import ObjectLocalizer, PedestrianDetector, load, save


def case(name):
    """An unfitted model, the arguments of its `fit`, and a function for all that it then says."""
    if name == "detector":
        model = PedestrianDetector(n_steps=2, n_copies=0, n_rounds=1, random_state=0)
        return model, (X := windows(8), None, scenery()[:1]), lambda m: [m.decision_function(X)]
    if name == "localizer":
        model, (X, y, _) = ObjectLocalizer((2, 2), n_steps=2, random_state=0), shapes(4)
        return model, (X, y), lambda m: [m.predict(X), m.switch_map(X[0])]
    X, y = data_for(name)
    return build(name), (X, y), lambda m: list(outputs(m, X).values())


EVERY = [*ZOO, "detector", "localizer"]


def test_every_public_estimator_has_a_case():
    public = (getattr(rbm_nb, name) for name in rbm_nb.__all__)
    estimators = {x for x in public if isinstance(x, type) and issubclass(x, BaseEstimator)}
    assert {type(case(name)[0]) for name in EVERY} == estimators


@pytest.mark.parametrize("name", EVERY)
def test_the_contract(name, tmp_path):
    model, data, says = case(name)
    with pytest.raises(NotFittedError):
        says(model)
    with pytest.raises(ValueError, match="device"):
        clone(model).set_params(device="gpu").fit(*data)

    settings, before = repr(model.get_params()), deepcopy(data[0])
    assert model.fit(*data) is model and repr(model.get_params()) == settings
    assert all(map(np.array_equal, data[0], before))

    save(model, tmp_path / "model")
    copies = load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), clone(model).fit(*data)
    expected = says(model)
    assert all(np.isfinite(x).all() for x in expected)
    for copy in (*copies, model.fit(*data)):
        assert vars(copy).keys() == vars(model).keys() and repr(copy.get_params()) == settings
        for found, wanted in zip(says(copy), expected, strict=True):
            assert_array_equal(found, wanted)


def memory_mapped(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


ARRAYS = {
    "list": lambda X, _: X.tolist(),
    "list of arrays": lambda X, _: list(X),
    "bool": lambda X, _: X.astype(bool),
    "uint8": lambda X, _: X.astype(np.uint8),
    "float16": lambda X, _: X.astype(np.float16),
    "float64": lambda X, _: X.astype(float),
    "fortran": lambda X, _: np.asfortranarray(X),
    "read-only memory map": memory_mapped,
}
TABLES = {
    "csr": lambda X, _: sparse.csr_matrix(X),
    "csc": lambda X, _: sparse.csc_array(X),
    "frame": lambda X, _: pd.DataFrame(X).add_prefix("pixel"),
}


@pytest.mark.parametrize("name", ZOO)
def test_every_form_of_input_gives_the_same_results(name, tmp_path):
    X, y = data_for(name)
    expected = outputs(build(name).fit(X := X.round(), y), X)
    for form, convert in (ARRAYS | TABLES if name in DENSE else ARRAYS).items():
        given = convert(X, tmp_path)
        for method, found in outputs(build(name).fit(given, y), given).items():
            assert_allclose(found, expected[method], 1e-5, 1e-5, err_msg=f"{method}, {form}")
        assert_array_equal(given.toarray() if sparse.issparse(given) else given, X)


@pytest.mark.parametrize("name", DENSE)
def test_frames_keep_their_names(name):
    X, y = data_for(name)
    frame = pd.DataFrame(X, index=range(7, 27)).add_prefix("pixel")
    model = build(name).set_output(transform="pandas").fit(frame, y)
    features = pickle.loads(pickle.dumps(model)).transform(frame)
    assert list(features.columns) == list(model.get_feature_names_out())
    assert features.equals(model.transform(frame)) and features.index.equals(frame.index)
    with pytest.raises(ValueError, match="same order"):
        model.transform(frame.iloc[:, ::-1])
