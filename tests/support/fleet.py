"""A store in real PostgreSQL and S3, with a schema and a prefix of its own."""

import contextlib
import os
import uuid

import psycopg

from support.shared import needs

ON_FLEET = os.environ.get("PLAYHEAD_TEST_STORE") == "fleet"


@contextlib.contextmanager
def fresh_database():
    """The URL of an empty schema, which is dropped afterwards."""
    url, schema = needs(os.environ.get("PLAYHEAD_TEST_DATABASE"), "PLAYHEAD_TEST_DATABASE"), f"t{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
        try:
            yield f"{url}?options=-csearch_path%3D{schema}"
        finally:
            connection.execute(f"DROP SCHEMA {schema} CASCADE")


@contextlib.contextmanager
def fresh_store():
    """The settings of [store]."""
    with fresh_database() as database:
        yield {"database": database}
