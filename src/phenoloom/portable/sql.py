"""A definition as one query. The default text runs as it is on DuckDB, PostgreSQL and SQLite."""

from collections.abc import Iterable, Sequence

import sqlglot
from sqlglot import exp

from phenoloom.core.errors import InputError
from phenoloom.outcomes.covariates import CovariateTerm
from phenoloom.portable.code_lists import REMOVED, Form
from phenoloom.portable.definition import Definition

DIALECTS = (
    "bigquery",
    "databricks",
    "duckdb",
    "mysql",
    "oracle",
    "postgres",
    "redshift",
    "snowflake",
    "spark",
    "sqlite",
    "trino",
    "tsql",
)
# These have no lists of VALUES that a query can read, and get a chain of UNION ALL.
_WITHOUT_VALUES = ("bigquery", "mysql", "oracle", "redshift")
_NO_LIMIT = 1e300

Row = Sequence[str | float]


def to_sql(definition: Definition, dialect: str | None = None) -> str:
    """The query over `events(stay_id, domain, code[, value])` and, for covariates, `stays(stay_id, ...)`."""
    if dialect not in (None, *DIALECTS):
        raise InputError(f"--dialect takes {', '.join(DIALECTS)}, not {dialect!r}")
    parts = _lookups(definition, dialect) | _steps(definition)
    query = "WITH " + ",\n".join(f"{name} AS (\n{body}\n)" for name, body in parts.items())
    query += "\n" + _result(definition)
    if dialect not in (None, "sqlite"):
        query = sqlglot.transpile(query, read="postgres", write=dialect, pretty=True)[0]
    heading = f"-- Memberships of {len(definition.phenotypes)} phenotypes, from {definition.written_by}.\n"
    return f"{heading}-- `events` must hold only the rows of the model's window, from all of its domains.\n{query}\n"


def _lookups(definition: Definition, dialect: str | None) -> dict[str, str]:
    """The model's numbers and codes, as tables."""
    features = list(enumerate(definition.features, 1))
    tables: dict[str, tuple[str, list[Row]]] = {
        "whole_codes": (
            "domain, code, feature",
            [(f.domain, code, n) for n, f in features for code in f.equals],
        ),
        "prefixes": (
            "domain, code, feature",
            [(f.domain, code, n) for n, f in features for code in f.starts_with],
        ),
        "grades": (
            "feature, from_value, to_value, lowest, highest",
            [
                (
                    n,
                    g.start,
                    g.full,
                    -_NO_LIMIT if g.lowest is None else g.lowest,
                    _NO_LIMIT if g.highest is None else g.highest,
                )
                for n, f in features
                if (g := f.grade)
            ],
        ),
        "weights": (
            "feature, phenotype, weight",
            [(n, r, weight) for n, f in features for r, weight in enumerate(f.weights, 1) if weight],
        ),
    }
    # Feature 0 has no weight. It keeps a list from being empty, which SQL does not allow.
    blanks: dict[str, Row] = {
        "grades": (),
        "prefixes": (),
        "whole_codes": ("", "", 0),
        "weights": (0, 0, 0.0),
    }
    return {
        name: _table(columns, rows or [blanks[name]], dialect)
        for name, (columns, rows) in tables.items()
        if rows or blanks[name]
    }


def _table(columns: str, rows: Iterable[Row], dialect: str | None) -> str:
    names, cells = columns.split(", "), [list(map(_literal, row)) for row in rows]
    if dialect in _WITHOUT_VALUES:
        source = " FROM dual" * (dialect == "oracle")
        selects = ("SELECT " + ", ".join(map("{} AS {}".format, row, names)) + source for row in cells)
        return "\nUNION ALL ".join(selects)
    values = ",\n".join(f"    ({', '.join(row)})" for row in cells)
    if dialect in (None, "sqlite"):  # SQLite can name the columns of VALUES only in a WITH
        return f"  WITH listed ({columns}) AS (VALUES\n{values}\n  ) SELECT * FROM listed"
    return f"  SELECT * FROM (VALUES\n{values}\n  ) AS listed ({columns})"


def _steps(definition: Definition) -> dict[str, str]:
    """From events to features, to each phenotype's points, to memberships."""
    graded = any(feature.grade for feature in definition.features)
    forms = " ".join(
        f"WHEN {_literal(domain)} THEN {_in_form(form)}" for domain, form in definition.forms.items()
    )
    value = ", value" * graded
    match = "  SELECT c.domain, c.code, l.feature FROM (SELECT DISTINCT domain, code FROM spelt) c\n  JOIN "
    matches = [match + "whole_codes l ON l.domain = c.domain AND l.code = c.code"]
    if any(feature.starts_with for feature in definition.features):
        matches.append(
            match + "prefixes l ON l.domain = c.domain AND l.code = SUBSTR(c.code, 1, LENGTH(l.code))"
        )
    joined = "FROM spelt e JOIN matched m ON m.domain = e.domain AND m.code = e.code"
    features = f"  SELECT DISTINCT e.stay_id, m.feature, 1e0 AS amount {joined}"
    if graded:
        along = "(AVG(CAST(e.value AS DOUBLE PRECISION)) - g.from_value) / (g.to_value - g.from_value)"
        features += (
            "\n  WHERE m.feature NOT IN (SELECT feature FROM grades)\n  UNION ALL\n"
            "  SELECT stay_id, feature, CASE WHEN along < 0 THEN 0 WHEN along > 1 THEN 1 ELSE along END FROM (\n"
            f"    SELECT e.stay_id, m.feature, {along} AS along\n    {joined}\n"
            "    JOIN grades g ON g.feature = m.feature WHERE e.value BETWEEN g.lowest AND g.highest\n"
            "    GROUP BY e.stay_id, m.feature, g.from_value, g.to_value\n  ) measured"
        )
    numbers = range(1, len(definition.phenotypes) + 1)
    points = ",\n".join(
        f"    SUM(CASE WHEN w.phenotype = {r} THEN f.amount * w.weight ELSE 0 END) AS points_{r}"
        for r in numbers
    )
    memberships = ",\n".join(
        f"    CAST(CASE WHEN points_{r} > {limit} THEN points_{r} - {limit} ELSE 0 END"
        f" AS DOUBLE PRECISION) AS phenotype_{r}"
        for r, limit in zip(
            numbers, (_literal(each.threshold) for each in definition.phenotypes), strict=True
        )
    )
    everyone = "stays" if definition.risk and definition.risk.covariates else "events"
    return {
        "spelt": f"  SELECT stay_id, LOWER(TRIM(domain)) AS domain,\n"
        f"    CASE LOWER(TRIM(domain)) {forms} END AS code{value}\n  FROM events",
        "matched": "\n  UNION\n".join(matches),
        "features": features,
        "points": f"  SELECT f.stay_id,\n{points}\n"
        "  FROM features f JOIN weights w ON w.feature = f.feature GROUP BY f.stay_id",
        "memberships": f"  SELECT s.stay_id,\n{memberships}\n"
        f"  FROM (SELECT DISTINCT stay_id FROM {everyone}) s LEFT JOIN points p ON p.stay_id = s.stay_id",
    }


def _result(definition: Definition) -> str:
    risk = definition.risk
    if risk is None:
        return "SELECT * FROM memberships"
    terms = [_literal(risk.intercept)]
    terms += [f"{_literal(slope)} * m.phenotype_{r}" for r, slope in enumerate(risk.coefficients, 1)]
    z = "\n  + ".join([*terms, *map(_covariate, risk.covariates)])
    formula = f"1 / (1 + EXP(-({z})))" if risk.link == "logit" else f"1 - EXP(-EXP({z}))"
    stays = " JOIN stays s ON s.stay_id = m.stay_id" * bool(risk.covariates)
    return f"SELECT m.*, {formula} AS risk\nFROM memberships m{stays}"


def _covariate(term: CovariateTerm) -> str:
    column, missing = "s." + exp.to_identifier(term.name).sql("postgres"), _literal(term.missing)
    if term.mean is not None:
        return f"COALESCE({_literal(term.slope)} * ({column} - {_literal(term.mean)}), {missing})"
    levels = " ".join(
        f"WHEN {_literal(level)} THEN {_literal(added)}" for level, added in term.levels.items()
    )
    return f"CASE COALESCE(LOWER(TRIM(CAST({column} AS VARCHAR(4000)))), '') WHEN '' THEN {missing} {levels} ELSE 0 END"


def _in_form(form: Form) -> str:
    code = "TRIM(CAST(code AS VARCHAR(4000)))"
    code = {"lower": f"LOWER({code})", "icd": f"UPPER({code})"}.get(form, code)
    for mark in REMOVED.get(form, ""):
        code = f"REPLACE({code}, {_literal(mark)}, '')"
    return code


def _literal(value: str | float) -> str:
    if isinstance(value, str):
        return exp.Literal.string(value).sql("postgres")
    # An exponent makes it a float in every database, and brackets keep two minus signs from starting a comment.
    text = str(value) if isinstance(value, int) else f"{value:.12e}"
    return f"({text})" if value < 0 else text
