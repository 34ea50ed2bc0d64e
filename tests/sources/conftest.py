import os
import uuid

import pyarrow as pa
import pytest


@pytest.fixture
def postgresql():
    """A function that loads Arrow tables into a schema of their own, and returns its URL."""
    url = os.environ.get("PHENOLOOM_TEST_POSTGRESQL")
    if not url:
        pytest.skip("no PostgreSQL server: set PHENOLOOM_TEST_POSTGRESQL to the URL of a scratch database")
    from adbc_driver_postgresql import dbapi

    schema = f"test_{uuid.uuid4().hex}"
    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:

        def store(tables):
            for name, table in tables.items():
                typed = [
                    field.with_type(pa.string()) if field.type == pa.null() else field
                    for field in table.schema
                ]
                cursor.adbc_ingest(name, table.cast(pa.schema(typed)), db_schema_name=schema)
            return f"{url}?schema={schema}"

        cursor.execute(f"CREATE SCHEMA {schema}")
        yield store
        cursor.execute(f"DROP SCHEMA {schema} CASCADE")
