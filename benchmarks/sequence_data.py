"""The sequence data sets of Sebia et al. (2024), as binary (patients, codes, steps) arrays."""

import zipfile
from functools import cache

import numpy as np
import pandas as pd
from common import data_folder

from phenoloom.synthetic.temporal import planted_sequences

STEPS = 10


@cache
def bike():
    """5,243 x 67 x 10: the first ten stations of each bicycle that has ten."""
    lines = (data_folder() / "bike" / "BIKE.txt").read_text().replace("- 2", "-2").splitlines()
    journeys = [[int(word) for word in line.split() if int(word) > 0] for line in lines]
    stations = np.unique(np.concatenate(journeys))
    visits = np.searchsorted(stations, [journey[:STEPS] for journey in journeys if len(journey) >= STEPS])
    return (visits[:, None, :] == np.arange(len(stations))[:, None]).astype(np.float32)


@cache
def e_shop():
    """5,212 x 317 x 10: the first ten clicks of each visit that has ten."""
    with zipfile.ZipFile(data_folder() / "e-shop" / "e-shop clothing 2008.csv.zip") as archive:
        clicks = pd.read_csv(archive.open("e-shop clothing 2008.csv"), sep=";")
    visit = clicks.pop("session ID")
    codes = pd.get_dummies(clicks.loc[:, "country":].astype(str))
    kept = (visit.map(visit.value_counts()) >= STEPS) & (visit.groupby(visit).cumcount() < STEPS)
    return codes[kept].to_numpy(np.float32).reshape(-1, STEPS, codes.shape[1]).transpose(0, 2, 1).copy()


def planted(rank, window, seed=0, **options):
    """500 planted stays, over 20 codes up to rank 4 and over 60 above it."""
    return planted_sequences(500, 20 if rank <= 4 else 60, rank, window, seed=seed, **options)


def split(X, seed=0):
    """70% of the stays to train on and 30% to test on."""
    order = np.random.default_rng(seed).permutation(len(X))
    cut = round(0.7 * len(X))
    return X[order[:cut]], X[order[cut:]]


def load(name, rank, window):
    if name == "planted":
        return split(np.stack(planted(rank, window).X.to_arrays()))
    return split({"bike": bike, "e-shop": e_shop}[name]())
