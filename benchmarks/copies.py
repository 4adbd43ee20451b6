"""Makes a store of made-up calls several times larger in SQL, which is far quicker than indexing as many.

The result serves only for timing reads. Copies share their bodies, so the index of words keeps its size, and they do
not verify.
"""

from made_up import RARE
from sqlalchemy import delete, select, text, update

from playhead.db import rollups, schema
from playhead.store.store import Store

_TABLES = (schema.exchanges, schema.records, schema.attributes, schema.tags, schema.steps, schema.step_keys)
_CHANGES = {
    "exchanges.id": "CASE WHEN copy = 0 THEN id ELSE 'x' || copy || id END",
    "records.created": "created + copy * 1000",
    "records.latency": "latency * (1 + copy * (seq % 7 - 3) / 100.0)",
    "records.session": "CASE WHEN copy = 0 THEN session ELSE session || '-' || copy END",
    "tags.id": "id * :copies + copy",
    "steps.root": "root * :copies",
    "step_keys.key": '"key" + copy * CASE WHEN "key" > 0 THEN -10000000019 ELSE 10000000019 END',
}


def multiply(store: Store, copies: int) -> None:
    """Put copies after each record. The rare kinds of call keep their number."""
    numbers = " UNION ALL ".join(f"SELECT {copy} AS copy" for copy in range(copies))
    with store.database.writing() as connection:
        count = connection.scalar(select(schema.state.c.last_seq))
        values = {"copies": copies, "period": max(count // RARE, 10)}
        for table in _TABLES:
            changes = _CHANGES | {f"{table}.seq": "seq * :copies + copy"}
            columns = ", ".join(changes.get(f"{table}.{each.name}", f'"{each.name}"') for each in table.c)
            connection.execute(text(f"CREATE TEMPORARY TABLE original AS SELECT * FROM {table}"))
            connection.execute(text(f"{'DELETE FROM' if store.database.is_embedded else 'TRUNCATE'} {table}"))
            rows = f"SELECT {columns} FROM original CROSS JOIN ({numbers}) AS numbers"
            rows += " WHERE copy = 0 OR (seq - 1) % :period > 9 ORDER BY 1"
            connection.execute(text(f"INSERT INTO {table} {rows}"), values)
            connection.execute(text("DROP TABLE original"))
        connection.execute(update(schema.state).values(last_seq=(last := (count + 1) * copies)))
        connection.execute(delete(schema.rollups))
        for first in range(0, last, 20_000):
            page = select(*schema.records.c[1:-1]).where(schema.records.c.seq.between(first, first + 19_999))
            rollups.add(connection, rollups.total_rows(connection.execute(page).all()))
