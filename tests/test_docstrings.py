"""`help` is enough to use any public name."""

import doctest
import inspect
import re
from importlib import import_module

import pytest
from sklearn.base import BaseEstimator
from test_contract import EVERY, case

import rbm_nb

DATA = ["amat", "caltech", "images", "inria", "mnist", "variations"]
MODULES = ["boxes", "plots", *(f"data.{name}" for name in DATA)]
MODELS = {name: x for name in rbm_nb.__all__ if hasattr(x := getattr(rbm_nb, name), "get_params")}


def functions():
    yield from (x for name in rbm_nb.__all__ if inspect.isfunction(x := getattr(rbm_nb, name)))
    yield import_module("rbm_nb.experiments.sohn_tables").variation
    for module in (import_module(f"rbm_nb.{name}") for name in MODULES):
        yield from filter(inspect.isfunction, (getattr(module, name) for name in module.__all__))
    for model in MODELS.values():
        for name in dir(model):
            x = getattr(model, name)
            public = not name.startswith("_") and not name.endswith("_request")
            if public and callable(x) and x.__module__.startswith("rbm_nb"):
                yield x


def entries(doc, heading):
    """For each name under that heading: the rest of its line, and its description."""
    section = re.search(rf"^{heading}\n-+\n(.*?)(?=\n\n\w+\n-+\n|\Z)", doc, re.S | re.M)
    found = re.findall(r"^\**(\w+(?:, \w+)*)(.*)((?:\n .*)*)", section[1] if section else "", re.M)
    return {name: (kind, text) for names, kind, text in found for name in names.split(", ")}


@pytest.mark.parametrize(
    "x", [*MODELS.values(), *dict.fromkeys(functions())], ids=lambda x: x.__qualname__
)
def test_each_parameter_has_its_type_default_and_meaning(x):
    given = {name: p for name, p in inspect.signature(x).parameters.items() if name != "self"}
    described = entries(inspect.getdoc(x), "Parameters")
    assert described.keys() == given.keys()
    for name, (kind, text) in described.items():
        assert kind.startswith(" : ") and text.strip(), name
        if (default := given[name].default) is not inspect.Parameter.empty:
            assert kind.replace('"', "'").endswith(f"default={default!r}"), name
    if not inspect.isclass(x) and inspect.signature(x).return_annotation is not None:
        assert "Returns\n---" in inspect.getdoc(x)


@pytest.mark.parametrize("model", MODELS.values())
def test_each_setting_is_checked_and_takes_its_nearest_default(model):
    settings = model().get_params(deep=False)
    assert model._requirements.keys() == settings.keys() - {"random_state"}
    assert settings == {name: getattr(model, name) for name in settings}


@pytest.mark.parametrize("name", EVERY)
def test_each_fitted_attribute_is_described(name):
    model, data, _ = case(name)
    assert isinstance(model.fit(*data), BaseEstimator)
    fitted = {x for x in vars(model) if x.endswith("_") and not x.startswith("_")}
    assert fitted and fitted <= entries(model.__doc__, "Attributes").keys()


@pytest.mark.parametrize("name", ["RBM", "PMRBM", "ConvRBM"])
def test_the_examples_run(name):
    test = doctest.DocTestParser().get_doctest(MODELS[name].__doc__, dict(MODELS), name, None, 0)
    failed, tried = doctest.DocTestRunner().run(test)
    assert tried and not failed
