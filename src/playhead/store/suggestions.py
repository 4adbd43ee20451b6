"""The values that a filter's field has had lately."""

from sqlalchemy import Connection, select

from playhead.store.schema import HIDDEN, records, tags

_RECENT_ROWS = 5000
"""Only so many rows are read, whatever the size of the store."""

_COLUMNS = {
    "model": (records.c.served_model, records.c.resolved_model, records.c.requested_model),
    **{
        name: (records.c[name],)
        for name in ("provider", "error", "trace", "prompt", "version", "scenario", "session", "user", "release")
    },
}


def recent_values(connection: Connection, field: str) -> list[str]:
    """Each value once, the latest first. A field such as `cost` has none."""
    if field == "tag":
        query = select(tags.c.name).order_by(tags.c.id.desc())
    elif field in _COLUMNS:
        query = select(*_COLUMNS[field]).where(~HIDDEN).order_by(records.c.created.desc())
    else:
        return []
    return list(dict.fromkeys(value for row in connection.execute(query.limit(_RECENT_ROWS)) for value in row if value))
