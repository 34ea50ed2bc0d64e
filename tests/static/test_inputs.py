"""What the static models refuse, rather than score wrongly."""

import sys

import numpy as np
import pandas as pd
import pytest

from phenoloom import Cooccurrence, InputError, NonNegativeCP, load_model
from phenoloom.static.similarity import code_similarities


def test_columns_in_another_order_are_refused(tmp_path):
    rng = np.random.default_rng(0)
    diagnoses, drugs = (pd.DataFrame(rng.random((40, 3)) < 0.5, columns=list(own)) for own in ("abc", "xyz"))
    NonNegativeCP(2, random_state=0).fit(Cooccurrence.from_matrices(diagnoses, drugs)).save(
        tmp_path / "m.npz"
    )
    model = load_model(tmp_path / "m.npz")
    np.testing.assert_array_equal(
        model.transform(Cooccurrence.from_matrices(diagnoses, drugs)),
        model.transform(Cooccurrence.from_matrices(diagnoses.to_numpy(), drugs.to_numpy())),
    )
    with pytest.raises(InputError, match="column 1 is 'z', but was 'y'"):
        model.transform(Cooccurrence.from_matrices(diagnoses, drugs[["x", "z", "y"]])[:10])


def test_similarity_without_gensim_says_what_to_do(monkeypatch):
    monkeypatch.setitem(sys.modules, "gensim.models", None)
    with pytest.raises(InputError, match=r"needs gensim.*--no-similarity"):
        code_similarities([0, 2], [0, 1], [2])
