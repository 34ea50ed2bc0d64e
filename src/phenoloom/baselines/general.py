"""General-purpose methods on the stays x codes matrix: what users would pick instead of a tensor model.

Each is its library's own estimator, with the methods of a static model so that `compare` can score it.
"""

import warnings
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import logit, softmax
from sklearn import cluster, decomposition
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import euclidean_distances

from phenoloom.baselines.extra import require
from phenoloom.core.cooccurrence import Cooccurrence, as_cooccurrence
from phenoloom.core.errors import InputError
from phenoloom.engine.workers import Workers
from phenoloom.static.base import StaticModel
from phenoloom.static.components import split_modes

MAX_DENSE_CELLS = 100_000_000  # StepMix takes no sparse matrix, and holds several copies in float64
_MIN_RELATIVE_WEIGHT = 1e-3  # LDA and latent classes give every code some weight; a reader would skip these
_MIN_RATE = 1e-15  # StepMix's own floor


class MatrixModel(StaticModel):
    """A model of the codes' presence, whatever their domains: `presence ≈ loadings @ profiles_`.

    `components_` holds the profiles without their weights under a thousandth of the largest.
    """

    def fit(self, X: Any) -> Self:
        """Learn the profiles from a `Cooccurrence`, by the library's own objective.

        Returns
        -------
        self, with the (n_components, codes) `profiles_`
        """
        X = as_cooccurrence(X)
        presence = X.presence().astype(np.float64)
        if self.n_components > min(presence.shape):
            raise InputError(f"its rank cannot exceed the {min(presence.shape):,} stays or codes")
        self.profiles_ = self._learn(presence)
        listed = self.profiles_ * (
            self.profiles_ > _MIN_RELATIVE_WEIGHT * self.profiles_.max(axis=1)[:, None]
        )
        self._set_phenotypes(split_modes(listed, X.shape[1:]), listed.sum(axis=1), presence.mean(axis=0))
        return self

    def _learn(self, presence: sparse.csr_array) -> np.ndarray:
        """The profiles: (n_components, codes)."""
        raise NotImplementedError

    def _loadings(self, presence: sparse.csr_array, shown: np.ndarray) -> np.ndarray:
        """Each stay's loadings, from the `shown` codes alone. `presence` has no entry for the others."""
        raise NotImplementedError

    def _memberships(self, workers: Workers, X: Cooccurrence) -> np.ndarray:
        return self._loadings(X.presence().astype(np.float64), np.ones(self.profiles_.shape[1], dtype=bool))

    def _expected(self, workers: Workers, visible: Cooccurrence, hidden: np.ndarray) -> np.ndarray:
        return self._loadings(visible.presence().astype(np.float64), ~hidden) @ self.profiles_[:, hidden]


class NMF(MatrixModel):
    """scikit-learn's `NMF`, from its `nndsvda` start. `loss` is "frobenius" or "kullback-leibler"."""

    def __init__(
        self,
        n_components: int,
        *,
        loss: str = "frobenius",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components, self.loss, self.random_state, self.n_jobs = (
            n_components,
            loss,
            random_state,
            n_jobs,
        )

    def _solver(self) -> dict[str, Any]:
        return {"beta_loss": self.loss, "solver": "cd" if self.loss == "frobenius" else "mu"}

    def _learn(self, presence: sparse.csr_array) -> np.ndarray:
        model = decomposition.NMF(
            self.n_components, init="nndsvda", random_state=self.random_state, **self._solver()
        )
        return model.fit(presence).components_

    def _loadings(self, presence: sparse.csr_array, shown: np.ndarray) -> np.ndarray:
        if not presence.nnz or not self.profiles_[:, shown].any():  # scikit-learn refuses these
            return np.zeros((presence.shape[0], self.n_components))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return decomposition.non_negative_factorization(
                presence, H=self.profiles_ * shown, update_H=False, **self._solver()
            )[0]


class LDA(MatrixModel):
    """scikit-learn's `LatentDirichletAllocation`. `prior` is that of a stay's topics; None is 1 / n_components.

    Loadings are a stay's shares of the topics times its number of codes.
    """

    def __init__(
        self,
        n_components: int,
        *,
        prior: float | None = None,
        max_iter: int = 10,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components, self.prior, self.max_iter = n_components, prior, max_iter
        self.random_state, self.n_jobs = random_state, n_jobs

    def _learn(self, presence: sparse.csr_array) -> np.ndarray:
        self._model = decomposition.LatentDirichletAllocation(
            self.n_components,
            doc_topic_prior=self.prior,
            max_iter=self.max_iter,
            random_state=self.random_state,
        ).fit(presence)
        return self._model.components_ / self._model.components_.sum(axis=1, keepdims=True)

    def _loadings(self, presence: sparse.csr_array, shown: np.ndarray) -> np.ndarray:
        shares = self._model.transform(presence)
        return shares * (presence.sum(axis=1) / (shares @ (self.profiles_ @ shown)))[:, None]


class KMeans(MatrixModel):
    """scikit-learn's `KMeans`, the best of ten starts. A profile holds the codes' rates in one cluster.

    A stay belongs to its nearest cluster or, if `soft`, to each by how much nearer it is than the average one.
    """

    def __init__(
        self, n_components: int, *, soft: bool = False, random_state: Any = None, n_jobs: int | None = None
    ) -> None:
        self.n_components, self.soft, self.random_state, self.n_jobs = (
            n_components,
            soft,
            random_state,
            n_jobs,
        )

    def _learn(self, presence: sparse.csr_array) -> np.ndarray:
        return (
            cluster.KMeans(self.n_components, n_init=10, random_state=self.random_state)
            .fit(presence)
            .cluster_centers_
        )

    def _loadings(self, presence: sparse.csr_array, shown: np.ndarray) -> np.ndarray:
        distances = euclidean_distances(presence, self.profiles_ * shown)
        return np.eye(self.n_components)[distances.argmin(axis=1)]

    def _memberships(self, workers: Workers, X: Cooccurrence) -> np.ndarray:
        if not self.soft:
            return super()._memberships(workers, X)
        distances = euclidean_distances(X.presence().astype(np.float64), self.profiles_)
        return np.maximum(distances.mean(axis=1, keepdims=True) - distances, 0)


class LatentClasses(MatrixModel):
    """StepMix's latent classes of binary items. Memberships are the classes' posterior probabilities."""

    def __init__(
        self, n_components: int, *, n_init: int = 1, random_state: Any = None, n_jobs: int | None = None
    ) -> None:
        self.n_components, self.n_init, self.random_state, self.n_jobs = (
            n_components,
            n_init,
            random_state,
            n_jobs,
        )

    def _learn(self, presence: sparse.csr_array) -> np.ndarray:
        require("stepmix", "the latent class model", extra="stepmix")
        from stepmix.stepmix import StepMix

        if (cells := presence.shape[0] * presence.shape[1]) > MAX_DENSE_CELLS:
            raise InputError(
                f"it needs a dense matrix of {cells:,} cells, and the limit is {MAX_DENSE_CELLS:,}; "
                "lower --stays or --max-codes"
            )
        # Its default tolerance, 1e-10 of a stay's log-likelihood, costs many dense steps.
        model = StepMix(
            self.n_components,
            measurement="binary",
            n_init=self.n_init,
            abs_tol=1e-4,
            random_state=self.random_state,
            progress_bar=0,
        )
        parameters = model.fit(presence.toarray()).get_parameters()
        self.class_shares_ = parameters["weights"]
        return parameters["measurement"]["pis"]

    def _loadings(self, presence: sparse.csr_array, shown: np.ndarray) -> np.ndarray:
        rates = np.clip(self.profiles_, _MIN_RATE, 1 - _MIN_RATE)
        return softmax(
            presence @ logit(rates).T + np.log1p(-rates) @ shown + np.log(self.class_shares_), axis=1
        )
