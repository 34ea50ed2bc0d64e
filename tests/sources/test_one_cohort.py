"""One cohort gives the same stays, outcomes and features in every source and spelling."""

import re
import sqlite3
import uuid
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.sources.tables import column, load, steps

HOUR = timedelta(hours=1)
STEP_HOURS, WINDOW_HOURS = 6, 24
CODES = {"diagnosis": ("sepsis", "stroke", "asthma"), "drug": ("heparin", "insulin", "aspirin")}
OPTIONS = {
    "outcome": "mortality",
    "observe": f"{WINDOW_HOURS}h",
    "step": f"{STEP_HOURS}h",
    "domains": tuple(CODES),
    "group": dict.fromkeys(CODES, "none"),
}
# Each way to write a moment, with the order of day and month that it needs.
TIMES = {
    "ISO": (datetime.isoformat, None),
    "SQL Server": (lambda time: f"{time:%Y-%m-%d %H:%M:%S}.000", None),
    "BigQuery": (lambda time: f"{time} UTC", None),
    "SAS": (lambda time: f"{time:%d%b%Y:%H:%M:%S}".upper(), None),
    "Oracle": (lambda time: f"{time:%d-%b-%y %I.%M.%S.%f %p}".upper(), None),
    "compact": (lambda time: f"{time:%Y%m%d%H%M%S}", None),
    "European": (lambda time: f"{time:%d.%m.%Y %H:%M}", "dmy"),
    "American": (lambda time: f"{time:%m/%d/%Y %I:%M %p}", "mdy"),
    "seconds": (lambda time: time.replace(tzinfo=UTC).timestamp(), None),
    "milliseconds": (lambda time: int(time.replace(tzinfo=UTC).timestamp()) * 1000, None),
    "zoned": (lambda time: time.replace(tzinfo=UTC).astimezone(timezone(5.75 * HOUR)).isoformat(), None),
    "typed": (lambda time: time, None),
}


@dataclass(frozen=True)
class Stay:
    patient: int
    number: int
    start: datetime
    end: datetime
    died: bool
    events: list[tuple[str, str, datetime]]


@dataclass(frozen=True)
class Spelling:
    """How the program that wrote a source spells its cells."""

    time: str
    null: str
    float_ids: bool
    separator: str
    capitals: bool

    def frame(self, rows):
        def cell(key, value):
            if isinstance(value, datetime):
                return TIMES[self.time][0](value)
            return float(value) if self.float_ids and key.endswith("_id") and value is not None else value

        table = pd.DataFrame([{key: cell(key, value) for key, value in row.items()} for row in rows])
        return table.rename(columns=str.upper) if self.capitals else table

    def write_csv(self, rows, path):
        self.frame(rows).to_csv(path, index=False, sep=self.separator, na_rep=self.null)


spellings = st.builds(
    Spelling,
    st.sampled_from(list(TIMES)),
    st.sampled_from(["", "NA", "NULL", "\\N", "NaN", "."]),
    st.booleans(),
    st.sampled_from(",;\t|"),
    st.booleans(),
)
codes = st.sampled_from([(domain, code) for domain, own in CODES.items() for code in own])


@st.composite
def cohorts(draw):
    """Stays that outlast the window, with a code of each domain inside it. The first patient dies."""
    stays = []
    for patient in range(1, draw(st.integers(2, 5)) + 1):
        # At half past, since OMOP takes midnight for a date.
        start = datetime(2019, 12, 25, 0, 30) + draw(st.integers(0, 2000)) * HOUR
        dies = patient == 1 or (patient > 2 and draw(st.booleans()))
        for remaining in reversed(range(draw(st.integers(1, 2)))):
            hours = draw(st.integers(WINDOW_HOURS + 1, 72))
            early = [
                ((key, draw(st.sampled_from(own))), draw(st.integers(0, 23))) for key, own in CODES.items()
            ]
            others = draw(st.lists(st.tuples(codes, st.integers(0, hours - 1)), max_size=3))
            events = [(*code, start + hour * HOUR) for code, hour in early + others]
            stays.append(
                Stay(patient, 100 + len(stays), start, start + hours * HOUR, dies and not remaining, events)
            )
            start += (hours + draw(st.integers(48, 2000))) * HOUR
    return stays


def event_rows(stays):
    return [
        {"patient_id": stay.patient, "stay_id": stay.number, "time": time, "domain": domain, "code": code}
        | {
            "end_time": None,
            "admit_time": stay.start,
            "discharge_time": stay.end,
            "mortality": int(stay.died),
        }
        for stay in stays
        for domain, code, time in stay.events
    ]


def as_csv(stays, spelling, path):
    spelling.write_csv(event_rows(stays), path / "events.csv")
    return path / "events.csv"


def as_parquet(stays, spelling, path):
    spelling.frame(event_rows(stays)).to_parquet(path / "events.parquet")
    return path / "events.parquet"


def as_frame(stays, spelling, _path):
    return spelling.frame(event_rows(stays))


def as_sqlite(stays, spelling, path):
    with closing(sqlite3.connect(path / "events.db")) as db:
        spelling.frame(event_rows(stays)).to_sql("events", db, index=False)
    return path / "events.db"


def as_omop(stays, spelling, path):
    def moment(prefix, time):
        return {f"{prefix}_date": time.date(), f"{prefix}_datetime": time}

    def events(wanted, kind, prefix):
        return [
            {"person_id": stay.patient, "visit_occurrence_id": stay.number, f"{kind}_concept_id": None}
            | {f"{kind}_source_value": code, f"{kind}_type_concept_id": 32817, **moment(prefix, time)}
            for stay in stays
            for domain, code, time in stay.events
            if domain == wanted
        ]

    tables = {
        "person": [{"person_id": each, "year_of_birth": 1950} for each in {stay.patient for stay in stays}],
        "visit_occurrence": [
            {"person_id": stay.patient, "visit_occurrence_id": stay.number, "visit_concept_id": 9201}
            | {**moment("visit_start", stay.start), **moment("visit_end", stay.end)}
            | {"discharged_to_concept_id": None}
            for stay in stays
        ],
        "death": [{"person_id": stay.patient, **moment("death", stay.end)} for stay in stays if stay.died],
        "condition_occurrence": events("diagnosis", "condition", "condition_start"),
        "drug_exposure": events("drug", "drug", "drug_exposure_start"),
    }
    for name, rows in tables.items():
        spelling.write_csv(rows, path / f"{name}.csv")
    return path


def as_meds(stays, spelling, path):
    kinds = {"diagnosis": "DIAGNOSIS//{}", "drug": "MEDICATION//{}//Administered"}
    for folder in "data", "metadata":
        (path / folder).mkdir()
    for stay in stays:
        rows = [(stay.start, "HOSPITAL_ADMISSION"), (stay.end, "HOSPITAL_DISCHARGE")]
        rows += [(time, kinds[domain].format(code)) for domain, code, time in stay.events]
        rows += [(stay.end, "MEDS_DEATH")] * stay.died
        shard = spelling.frame(
            {"subject_id": stay.patient, "time": time, "code": code} for time, code in rows
        )
        shard.to_parquet(path / "data" / f"{stay.number}.parquet")
    pa.parquet.write_table(pa.table({"code": ["MEDS_DEATH"]}), path / "metadata" / "codes.parquet")
    return path


def planted(stays):
    """Each stay as its patient, its outcome, and the codes on each step of its window."""
    found = []
    for stay in stays:
        hours = [(code, (time - stay.start) // HOUR) for _, code, time in stay.events]
        features = {(code, hour // STEP_HOURS) for code, hour in hours if hour < WINDOW_HOURS}
        found.append((str(stay.patient), float(stay.died), sorted(features)))
    return sorted(found)


def read(data, spelling):
    cohort = load(data, date_order=TIMES[spelling.time][1], **OPTIONS)
    features = [
        sorted(
            {
                (re.split("//|:", code)[-1], step)
                for code, first, last in rows
                for step in range(first, last + 1)
            }
        )
        for rows in steps(cohort).values()
    ]
    return sorted(zip(column(cohort, "patient_id"), cohort.outcome.tolist(), features, strict=True))


seeded = settings(
    phases=[Phase.generate],  # each example writes and reads files, so shrinking would take minutes
    max_examples=12,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


@pytest.mark.parametrize("write", [as_csv, as_parquet, as_frame, as_sqlite, as_omop, as_meds])
@seeded
@given(stays=cohorts(), spelling=spellings)
def test_every_source_gives_the_planted_cohort(tmp_path_factory, write, stays, spelling):
    assert read(write(stays, spelling, tmp_path_factory.mktemp("source")), spelling) == planted(stays)


@seeded
@given(stays=cohorts(), spelling=spellings)
def test_postgresql_gives_the_planted_cohort(postgresql, stays, spelling):
    table = f"events{uuid.uuid4().hex}"
    url = postgresql({table: pa.table(spelling.frame(event_rows(stays)))})
    assert read(f"{url}&table={table}", spelling) == planted(stays)
