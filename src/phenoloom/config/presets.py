"""Presets: a published study's defaults, as data."""

from collections.abc import Mapping
from typing import NamedTuple

from phenoloom.core.errors import InputError


class Preset(NamedTuple):
    """Defaults, which options override. Those written here hold without `--preset`."""

    outcome: str | None = None
    observe: str | None = None  # None: 24h with an outcome, the stay without
    default_rules: Mapping[str, str] = {}  # a source's default grouping -> the one to use instead
    balanced: bool = False  # one stay a patient, and as many without the outcome as with it
    drops_v_and_e_codes: bool = False
    estimator: str = "supervised"
    rank: int = 10
    folds: int = 5
    parameters: Mapping[str, float] = {}  # of `estimator`
    paper_tables: bool = False  # the report adds the tables of Kim et al. 2017


PRESETS = {
    "kim2017": Preset(
        outcome="mortality",
        observe="stay",
        default_rules={"ccs": "icd9"},
        balanced=True,
        drops_v_and_e_codes=True,
        estimator="kim",
        rank=50,
        folds=10,
        parameters={"omega": 1.0, "mu": 1000.0},
        paper_tables=True,
    )
}


def find_preset(name: str | None) -> Preset:
    if name is None:
        return Preset()
    if name not in PRESETS:
        raise InputError(f"--preset takes {' or '.join(PRESETS)}, not {name!r}")
    return PRESETS[name]
