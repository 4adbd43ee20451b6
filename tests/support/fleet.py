"""A store in real PostgreSQL and S3, with a schema and a prefix of its own."""

import contextlib
import os
import sqlite3
import uuid

from playhead.settings import load_settings

from support.shared import needs

ON_FLEET = os.environ.get("PLAYHEAD_TEST_STORE") == "fleet"
S3_ACCESS = {"AWS_REGION": "us-east-1", "AWS_ACCESS_KEY_ID": "playhead", "AWS_SECRET_ACCESS_KEY": "playhead"}


@contextlib.contextmanager
def fresh_database():
    """The URL of an empty schema, which is dropped afterwards."""
    import psycopg

    url, schema = _variable("PLAYHEAD_TEST_DATABASE"), f"t{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
    try:
        yield f"{url}?options=-csearch_path%3D{schema}"
    finally:
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(f"DROP SCHEMA {schema} CASCADE")


def fresh_blobs(monkeypatch):
    """The URL of an empty prefix, which the environment now leads to."""
    for name, value in (S3_ACCESS | {"AWS_ENDPOINT_URL": _variable("PLAYHEAD_TEST_S3")}).items():
        monkeypatch.setenv(name, value)
    return f"s3://records/{uuid.uuid4().hex}"


@contextlib.contextmanager
def fresh_store(monkeypatch):
    """The settings of [store]."""
    with fresh_database() as database:
        yield {"database": database, "blobs": fresh_blobs(monkeypatch)}


def sql(*statements):
    """Run statements in the database of the working folder's store, of either kind, and give the last one's rows."""
    settings = load_settings()
    if settings.store.database:
        import psycopg

        connection = psycopg.connect(settings.store.database, autocommit=True)
    else:
        connection = sqlite3.connect(settings.store_path / "index.sqlite", isolation_level=None)
    with contextlib.closing(connection):
        for statement in statements:
            cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


def _variable(name):
    return needs(os.environ.get(name), name)
