"""Write a synthetic cohort of full MIMIC-III's size, in MIMIC-III's own file layout.

    python benchmarks/mimic_sized.py FOLDER [--scale 0.1]
    phenoloom run FOLDER --outcome mortality --out OUT

Each admission has one to three of 20 planted conditions. A condition brings its own diagnoses, a course of
drugs over the first days, abnormal laboratory values, and its own risk of death. The rest is noise with a
long tail. The tables that phenoloom reads by default are written; CHARTEVENTS is not.
"""

import argparse
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from phenoloom.prepare import icd

# The rows of MIMIC-III 1.4.
PATIENTS, ADMISSIONS, DIAGNOSES, PRESCRIPTIONS, LABS = 46_520, 58_976, 651_047, 4_156_450, 27_854_055
PROCEDURES, ICU_PROCEDURES = 240_095, 258_066
CONDITIONS, OWN_CODES = 20, 6
# An item, a normal value and an abnormal one.
GRADED_LABS = np.array(
    [
        *[(50813, 1.2, 5), (50882, 25, 14), (50983, 140, 129), (50971, 4.2, 5.9), (50912, 0.9, 3.8)],
        *[(51006, 14, 55), (50931, 110, 260), (50885, 0.7, 4), (51301, 8, 22), (51265, 240, 45)],
    ]
)
SYLLABLES = [consonant + vowel for consonant in "bcdflmnprstvz" for vowel in "aeiou"]
DRUGS = [f"{a}{b}{c}".title() for c in ("mycin", "olol") for a in SYLLABLES[::2] for b in SYLLABLES]


class Writer:
    def __init__(self, folder, scale, seed):
        self.folder, self.scale, self.random = folder, scale, np.random.default_rng(seed)
        self.db = duckdb.connect()
        self.db.execute("SET enable_progress_bar = false")
        self.n_patients, self.n_stays = round(PATIENTS * scale), round(ADMISSIONS * scale)
        conditions = self.random.integers(CONDITIONS, size=(self.n_stays, 3))
        self.conditions = np.where(self.random.random(conditions.shape) < 0.5, conditions, conditions[:, :1])
        self.days = np.clip(self.random.lognormal(1.9, 0.85, self.n_stays), 0.1, 200)

    def write(self, table, cells, source="rows JOIN stays USING (stay) ORDER BY stay", **columns):
        self.db.register("rows", pa.table(columns))
        query = f"SELECT row_number() OVER () AS ROW_ID, * FROM (SELECT {cells} FROM {source})"
        self.db.sql(query).write_csv(str(self.folder / f"{table}.csv.gz"), compression="gzip")

    def draw(self, full_size, n_codes, planted_share):
        """For each row its stay, its code, and its day. Longer stays have more rows."""
        size, weights = round(full_size * self.scale), np.sqrt(self.days)
        stay = np.repeat(np.arange(self.n_stays), self.random.multinomial(size, weights / weights.sum()))
        planted, own = self.random.random(size) < planted_share, self.random.integers(OWN_CODES, size=size)
        condition = self.conditions[stay, self.random.integers(3, size=size)]
        noise = n_codes - 1 - (n_codes * self.random.random(size) ** 5).astype(int)
        day = np.where(planted, own // 2 + self.random.random(size), np.inf)
        day = np.where(day < self.days[stay], day, self.days[stay] * self.random.random(size) ** 1.5)
        code = np.where(planted, condition * OWN_CODES + own, noise)
        return {"stay": stay, "code": code, "minute": (day * 1440).astype(np.int32)}

    def people(self):
        random, n_again = self.random, self.n_stays - self.n_patients
        patient = np.sort(np.r_[np.arange(self.n_patients), random.integers(self.n_patients, size=n_again)])
        visit = np.arange(self.n_stays) - np.searchsorted(patient, patient)
        age = random.integers(18, 89, self.n_patients)
        odds = np.exp(
            np.linspace(-2.5, 2, CONDITIONS)[self.conditions].max(axis=1) + (age[patient] - 125) / 30
        )
        died = (random.random(self.n_stays) < odds / (1 + odds)) & (np.diff(patient, append=-1) != 0)
        minute = visit * 300 * 1440 + random.integers(90 * 1440, size=self.n_stays)
        columns = {"patient": patient, "minute": minute, "days": self.days, "died": died}
        self.db.register("drawn", pa.table({"stay": np.arange(self.n_stays), **columns}))
        self.db.execute(
            """CREATE TABLE stays AS SELECT stay, patient + 1 AS SUBJECT_ID, stay + 100001 AS HADM_ID,
            stay + 200001 AS ICUSTAY_ID, died, TIMESTAMP '2130-01-01' + to_minutes(minute) AS admitted,
            admitted + to_minutes((days * 1440)::BIGINT) AS discharged FROM drawn"""
        )
        self.write(
            "PATIENTS",
            """patient + 1 AS SUBJECT_ID, ['F', 'M'][patient % 2 + 1] AS GENDER,
            make_date(2130 - age, 1, 1)::TIMESTAMP AS DOB, NULL AS DOD, NULL AS DOD_HOSP, NULL AS DOD_SSN,
            (patient + 1 IN (SELECT SUBJECT_ID FROM stays WHERE died))::INTEGER AS EXPIRE_FLAG""",
            "rows",
            patient=np.arange(self.n_patients),
            age=age,
        )
        self.write(
            "ADMISSIONS",
            """SUBJECT_ID, HADM_ID, admitted AS ADMITTIME, discharged AS DISCHTIME,
            if(died, discharged, NULL) AS DEATHTIME, 'EMERGENCY' AS ADMISSION_TYPE,
            if(died, 'DEAD/EXPIRED', 'HOME') AS DISCHARGE_LOCATION, died::INTEGER AS HOSPITAL_EXPIRE_FLAG""",
            stay=np.arange(self.n_stays),
        )
        self.write(
            "ICUSTAYS",
            "SUBJECT_ID, HADM_ID, ICUSTAY_ID, admitted AS INTIME, discharged AS OUTTIME",
            stay=np.arange(self.n_stays),
        )

    def billed_codes(self):
        titles = icd.column("ICD9", "title")
        diagnoses = self.random.permutation(sorted(titles.keys() & icd.column("ICD9", "ccs")))[:6984]
        procedures = np.array([f"{code:04}" for code in self.random.permutation(9999)[:2009]])
        for kind, codes, size in ("DIAGNOSES", diagnoses, DIAGNOSES), ("PROCEDURES", procedures, PROCEDURES):
            rows = self.draw(size, len(codes), 0.5)
            cells = "SUBJECT_ID, HADM_ID, 1 AS SEQ_NUM, code AS ICD9_CODE"
            self.write(f"{kind}_ICD", cells, stay=rows["stay"], code=codes[rows["code"]])
            names = [titles[code] if kind == "DIAGNOSES" else f"Procedure {code}" for code in codes]
            cells = "code AS ICD9_CODE, title[:24] AS SHORT_TITLE, title AS LONG_TITLE"
            self.write(f"D_ICD_{kind}", cells, "rows", code=codes, title=names)

    def treatments(self):
        rows = self.draw(PRESCRIPTIONS, len(DRUGS), 0.3)
        self.write(
            "PRESCRIPTIONS",
            """SUBJECT_ID, HADM_ID, ICUSTAY_ID, (admitted + to_minutes(minute))::DATE::TIMESTAMP AS STARTDATE,
            STARTDATE + to_days(minute % 3 // 2) AS ENDDATE, if(minute % 6 = 0, 'BASE', 'MAIN') AS DRUG_TYPE,
            if(minute % 6 = 0, 'D5W', drug_name) AS DRUG, drug_name AS DRUG_NAME_POE,
            drug_name AS DRUG_NAME_GENERIC, upper(drug_name[:4]) AS FORMULARY_DRUG_CD, code AS GSN,
            code + 409000000 AS NDC, '50mg Vial' AS PROD_STRENGTH, 50 AS DOSE_VAL_RX, 'mg' AS DOSE_UNIT_RX,
            1 AS FORM_VAL_DISP, 'VIAL' AS FORM_UNIT_DISP, 'IV' AS ROUTE""",
            drug_name=pa.array(DRUGS).take(rows["code"]),
            **rows,
        )
        self.write(
            "PROCEDUREEVENTS_MV",
            """SUBJECT_ID, HADM_ID, ICUSTAY_ID, admitted + to_minutes(minute) AS STARTTIME,
            STARTTIME + to_hours(minute % 12) AS ENDTIME, 224000 + code AS ITEMID,
            STARTTIME + to_minutes(minute % 60) AS STORETIME, 0 AS CANCELREASON,
            'FinishedRunning' AS STATUSDESCRIPTION, NULL AS COMMENTS_DATE""",
            **self.draw(ICU_PROCEDURES, 125, 0.4),
        )
        self.write(
            "D_ITEMS", "224000 + code AS ITEMID, 'Care ' || code AS LABEL", "rows", code=np.arange(125)
        )

    def labs(self):
        rows = self.draw(LABS, 700, 0.3)
        code, n_graded = rows.pop("code"), len(GRADED_LABS)
        lab = self.random.integers(n_graded, size=len(code))
        abnormal = lab == code // OWN_CODES % n_graded
        value = GRADED_LABS[lab, 1 + abnormal] * self.random.normal(1, 0.02, len(code))
        self.write(
            "LABEVENTS",
            """SUBJECT_ID, HADM_ID, item AS ITEMID, admitted + to_minutes(minute) AS CHARTTIME,
            amount AS VALUE, amount AS VALUENUM, 'units' AS VALUEUOM, NULL AS FLAG""",
            item=np.where(code < CONDITIONS * OWN_CODES, GRADED_LABS[lab, 0].astype(int), 51_300 + code),
            amount=value.round(1),
            **rows,
        )


def write_mimic(folder, scale=1.0, seed=0):
    Path(folder).mkdir(parents=True, exist_ok=True)
    writer = Writer(Path(folder), scale, seed)
    for tables in (writer.people, writer.billed_codes, writer.treatments, writer.labs):
        tables()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the full size")
    parser.add_argument("--seed", type=int, default=0)
    write_mimic(**vars(parser.parse_args()))
