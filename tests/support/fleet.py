"""A store in real PostgreSQL and S3, with a schema and a prefix of its own; and a folder that stands in for S3."""

import contextlib
import os
import sqlite3
import uuid
from urllib.parse import parse_qs, unquote, urlsplit

from playhead.settings import load_settings

from support.provider import Provider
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


@contextlib.contextmanager
def bucket_in(folder):
    """Serve a folder as the bucket `s3://records`, with as much of S3 as batches need. Gives the variables for it."""

    def listing(prefix):
        sizes = {
            file.relative_to(folder).as_posix(): file.stat().st_size for file in folder.rglob("*") if file.is_file()
        }
        entry = "<Contents><Key>{}</Key><Size>{}</Size><LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
        entries = [entry.format(key, size) for key, size in sorted(sizes.items()) if key.startswith(prefix)]
        return f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode()

    def answer(request):
        url = urlsplit(request.path)
        file, query = folder / unquote(url.path).removeprefix("/records").lstrip("/"), parse_qs(url.query)
        if "list-type" in query:
            request.reply(listing(query.get("prefix", [""])[0]))
        elif request.command == "POST":
            key = request.body.decode().partition("<Key>")[2].partition("</Key>")[0]
            (folder / key).unlink(missing_ok=True)
            request.reply(f"<DeleteResult><Deleted><Key>{key}</Key></Deleted></DeleteResult>".encode())
        elif request.command == "PUT":
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(request.body)
            request.reply(b"", headers={"etag": '"0"'})
        elif not file.is_file():
            request.reply(b"<Error><Code>NoSuchKey</Code></Error>", 404)
        elif request.command == "DELETE":
            file.unlink()
            request.reply(b"")
        else:
            data, headers = file.read_bytes(), {"etag": '"0"', "last-modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
            if wanted := request.headers["range"]:
                first, last = map(int, wanted.removeprefix("bytes=").split("-"))
                headers["content-range"], data = f"bytes {first}-{last}/{len(data)}", data[first : last + 1]
            request.reply(data, 206 if wanted else 200, headers)

    with Provider() as server:
        server.answer = answer
        yield S3_ACCESS | {"AWS_ENDPOINT_URL": server.url}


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
