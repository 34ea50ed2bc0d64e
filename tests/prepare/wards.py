"""One made-up cohort, written in the layout of each source."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tests.sources.tables import EICU, MIMIC_III, OMOP, load, write

ADMITTED = pd.Timestamp("2020-01-01 10:00")
SOURCES = ("events", "eicu", "mimic", "omop", "meds")


@dataclass(frozen=True)
class Ward:
    """Patients 1, 2, ... with one stay of 100 hours each. `drugs` has `patient`, `hour` and `name`."""

    died: np.ndarray
    drugs: pd.DataFrame

    @classmethod
    def drawn(cls, n=60, seed=0):
        """Drugs that have nothing to do with the outcome, from the first hour to the last."""
        random = np.random.default_rng(seed)
        hours = np.tile([0, 3, 9, 30, 70, 99], n)
        names = random.choice(["heparin", "insulin", "morphine", "furosemide", "propofol"], len(hours))
        drugs = pd.DataFrame({"patient": np.repeat(np.arange(n) + 1, 6), "hour": hours, "name": names})
        return cls(random.permutation(np.arange(n) < n // 3), drugs)

    @property
    def patients(self):
        return np.arange(len(self.died)) + 1

    def given(self, name, hour, chosen):
        added = pd.DataFrame({"patient": self.patients[chosen], "hour": hour, "name": name})
        return replace(self, drugs=pd.concat([self.drugs, added], ignore_index=True))

    def events(self):
        patient = self.drugs.patient
        columns = {
            "patient_id": patient,
            "time": at(self.drugs.hour),
            "domain": "drug",
            "code": self.drugs.name,
        }
        return pd.DataFrame(columns | {"mortality": self.died[patient - 1].astype(int)})

    def load(self, source, path, **options):
        return load(self.saved(source, path), **{"outcome": "mortality", "domains": ("drug",)} | options)

    def saved(self, source, path):
        if source == "events":
            return self.events()
        for name, lines in getattr(self, f"_{source}")().items():
            write(path / (name if "." in name else f"{name}.csv"), *lines)
        return path

    def _rows(self):
        return zip(self.drugs.patient, self.drugs.hour, at(self.drugs.hour), self.drugs.name, strict=True)

    def _people(self):
        return zip(self.patients, self.died, strict=True)

    def _eicu(self):
        status = {True: "Expired", False: "Alive"}
        return _headed(
            EICU,
            patient=[f"{p},{p},70,Male,7,6000,{status[died]},{status[died]}" for p, died in self._people()],
            medication=[
                f"{p},{60 * hour + 1},{60 * hour + 1},{60 * hour + 9},No,{name},"
                for p, hour, _, name in self._rows()
            ],
        )

    def _mimic(self):
        stay = f"{ADMITTED},{at(100)}"
        return _headed(
            MIMIC_III,
            PATIENTS=[f"{p},M,1950-01-01,{int(died)}" for p, died in self._people()],
            ADMISSIONS=[
                f"{p},{p},{stay},{at(100) if died else ''},{int(died)}" for p, died in self._people()
            ],
            PRESCRIPTIONS=[f"{p},{p},{time},{time},MAIN,{name}" for p, _, time, name in self._rows()],
        )

    def _omop(self):
        tables = _headed(
            OMOP,
            person=[f"{p},1950,8507" for p in self.patients],
            death=[f"{p},{at(100).date()}" for p in self.patients[self.died]],
        )
        tables["visit_occurrence"][0] += ",visit_start_datetime"
        tables["visit_occurrence"] += [
            f"{p},{p},9201,{ADMITTED.date()},{at(100).date()},{ADMITTED}" for p in self.patients
        ]
        tables["drug_exposure"][0] += ",drug_exposure_start_datetime,drug_source_value"
        tables["drug_exposure"] += [
            f"{p},{p},0,{time.date()},{time},{name}" for p, _, time, name in self._rows()
        ]
        return {name: tables[name] for name in ("person", "death", "visit_occurrence", "drug_exposure")}

    def _meds(self):
        rows = [f"{p},{time},MEDICATION//{name}//Administered" for p, _, time, name in self._rows()]
        for p, died in self._people():
            rows.append(f"{p},{ADMITTED},HOSPITAL_ADMISSION//URGENT")
            rows.append(f"{p},{at(100)},HOSPITAL_DISCHARGE//{'DIED' if died else 'HOME'}")
            rows += [f"{p},{at(100)},MEDS_DEATH"] * int(died)
        return {
            "data/0.parquet": ["subject_id,time,code", *rows],
            "metadata/codes.parquet": ["code,description", "a,b"],
        }


def at(hours):
    return ADMITTED + pd.to_timedelta(hours, "h")


def _headed(example, **rows):
    """The tables that have `rows`, and the headers of the example's other tables."""
    return {name: [text.splitlines()[0], *rows.get(name, ())] for name, text in example.items()}
