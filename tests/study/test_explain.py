import numpy as np
import pyarrow as pa
from scipy.special import logit

import phenoloom
from phenoloom.study.explain import Explanation, Reason


def test_reasons_are_printed_by_direction_with_the_risk_without_each():
    reasons = [
        Reason(2, "Shock", 1.0, np.log(9), ["Norepinephrine"], member=True),
        Reason(1, "Elective surgery", 0.1, -np.log(4), ["Cefazolin"]),
        Reason(3, "Diabetes", 0.0, 0.001, []),
    ]
    text = repr(Explanation(0.2, logit(0.1), reasons))
    raised, lowered = text.split("Lowered by")
    assert "Risk: 20%" in raised and "2. Shock\n" in raised and "without it the risk is 2.7%" in raised
    assert "not a member" in lowered and "without it the risk is 50%" in lowered
    assert "Diabetes" not in text


def test_a_measurement_and_a_covariate_are_shown_with_the_stays_own_values():
    generator, n = np.random.default_rng(0), 400
    severity = generator.normal(size=n)
    columns = {
        name: np.exp(1 + 0.5 * severity + 0.1 * generator.normal(size=n)) for name in ("xa", "xb", "xc")
    }
    columns["xa"][worst := severity.argmax()] = 12.5
    died = (severity + generator.normal(size=n) > 1).astype(int)
    table = pa.table({"patient_id": np.arange(n), "died": died, "age": 40 + np.arange(n) % 30, **columns})
    result = phenoloom.run(table, values="x*", outcome="died", covariates="age", rank=2, folds=2)
    reasons = result.explain(worst).reasons
    assert "xa 12.5" in [code.lower() for reason in reasons for code in reason.codes]
    assert f"age {40 + worst % 30}, against the average" in [reason.name for reason in reasons]
