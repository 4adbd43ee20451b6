"""What must work for any record, however odd the input that it came from."""

import contextlib
import io
import json
import tempfile
from pathlib import Path

import playhead
from playhead.cli.records import ls, show
from playhead.fixtures.files import read_fixture


def strict(text):
    """JSON as other languages read it, with no NaN."""

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def printed(command, *args, **options):
    """A command's output. Parsing its command line would take longer than running it."""
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding="utf-8")) as output:
        command(*args, **options)
        output.flush()
        return output.buffer.getvalue().decode()


def use_new(store):
    """List, export, show, compare, share and promote the records that have not been used yet, and give their ids."""
    ids = []
    for new in ("is:call not:tag:used", "not:is:call not:tag:used"):
        if found := [record.id for record in store.find(new)]:
            ids += found
            try:
                _use_together(store, new, found)
                for id in found:
                    _use(store, id)
            finally:
                for id in found:
                    store.tag(id, add="used")
    return ids


def _use_together(store, new, ids):
    listed = printed(ls, new.split(), limit=len(ids))
    assert [id for id in ids if id[:8] not in listed] == []
    assert store.stats(new).total.calls == len(ids)
    playhead.export(new, to="out.jsonl", store=store)
    assert {strict(line)["record"]["id"] for line in Path("out.jsonl").read_bytes().splitlines()} == set(ids)
    for format in ("har", "csv", "batch", "zip"):
        # A format may decline records that it cannot hold.
        with tempfile.TemporaryDirectory() as folder, contextlib.suppress(playhead.PlayheadError):
            playhead.export(new, to=Path(folder, "out"), format=format, store=store)


def _use(store, id):
    assert id[:8] in printed(show, id)
    assert strict(printed(show, id, as_json=True))["id"] == id
    with contextlib.suppress(playhead.PlayheadError):
        playhead.diff("last", id, store=store)
    with contextlib.suppress(playhead.PlayheadError):
        assert playhead.check_shared(playhead.share(id, store=store)) == []
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.suppress(playhead.PlayheadError):
            playhead.promote(id, folder, store=store)
        assert [read_fixture(file).id for file in Path(folder).glob("*.json")] in ([id], [])
