"""What all phenotype models share."""

import os
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from phenoloom.core.errors import InputError
from phenoloom.core.model_file import read_model_file, write_model_file

_DIAGNOSTICS = ("loss_curve_", "objective_")  # no score depends on them, so they may be infinite


class PhenotypeModel(TransformerMixin, BaseEstimator):
    """A scikit-learn transformer that saves itself.

    The file holds the parameters and every public attribute that ends in an underscore, so those must be
    plain data and must hold nothing about single patients.
    """

    n_components: int
    random_state: Any

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array([f"phenotype_{r + 1}" for r in range(self.n_components)], dtype=object)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file that `phenoloom.load_model` reads."""
        check_is_fitted(self)
        parameters = self.get_params(deep=False)
        if not isinstance(self.random_state, Integral):
            parameters["random_state"] = None  # a generator's state is not needed to use the model
        fitted = {name: value for name, value in vars(self).items() if _is_fitted_name(name)}
        write_model_file(path, {"model": type(self).__name__, "parameters": parameters, "fitted": fitted})

    @classmethod
    def _from_format_1(cls, parameters: dict[str, Any], fitted: dict[str, Any]) -> None:
        """Bring the contents of a format 1 file up to date, in place."""

    def _generator(self) -> np.random.Generator:
        """The fit's own random numbers; NumPy's global state is never used."""
        if isinstance(self.random_state, np.random.RandomState):
            return np.random.default_rng(self.random_state.randint(2**31))
        return np.random.default_rng(self.random_state)

    def _forget(self) -> None:
        """Drop an earlier fit, so that none of it survives into the next."""
        for name in [name for name in vars(self) if _is_fitted_name(name)]:
            delattr(self, name)

    def _require(self, name: str, *, at_least: float, at_most: float = np.inf, whole: bool = False) -> None:
        value = getattr(self, name)
        if not isinstance(value, Integral if whole else Real) or not at_least <= float(value) <= at_most:
            limits = f"of at least {at_least}" if at_most == np.inf else f"from {at_least} to {at_most}"
            raise InputError(f"{name} must be a {'whole ' * whole}number {limits}, not {value!r}")


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _is_finite(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_finite, value))
    numbers = value.data if sparse.issparse(value) else value
    is_float = isinstance(numbers, float) or (isinstance(numbers, np.ndarray) and numbers.dtype.kind == "f")
    return not is_float or bool(np.isfinite(numbers).all())


def restore_model(path: str | os.PathLike[str], known: Iterable[type[PhenotypeModel]]) -> PhenotypeModel:
    """Read a saved model of one of the `known` classes."""
    contents = read_model_file(path)
    try:
        kind = {kind.__name__: kind for kind in known}[contents["model"]]
        if contents["format_version"] == 1:
            kind._from_format_1(contents["parameters"], contents["fitted"])
        model = kind(**contents["parameters"])
        model.__dict__.update(
            {name: value for name, value in contents["fitted"].items() if _is_fitted_name(name)}
        )
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{path} holds a model that this version does not know ({error})") from error
    for name, value in contents["fitted"].items():
        if name not in _DIAGNOSTICS and not _is_finite(value):
            raise InputError(f"{path} is damaged: its {name} holds NaN or an infinite value")
    return model
