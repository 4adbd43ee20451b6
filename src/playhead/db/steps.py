"""The links between records, and the keys by which a new record finds the steps that it belongs with."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from operator import itemgetter

import msgspec
from sqlalchemy import ColumnElement, CompoundSelect, Connection, Select, bindparam, delete, func, select, union_all

from playhead.db.schema import HIDDEN, exchanges, records, step_keys, steps
from playhead.db.sql import delete_rows, groups, insert_rows, look_up, select_first_in, select_in, starts_with
from playhead.filters.terms import is_provider_id
from playhead.links import Link
from playhead.wire.clues import Clues, digest
from playhead.wire.linking import ANSWERS, NEIGHBOURS, REQUEST_ID, Linker, Node, list_keys, make_key, make_link

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Node).decode

THREAD = func.coalesce(steps.c.root, steps.c.seq)
"""The number that the steps of a thread share."""

_key, _at, _seq = step_keys.c
_UNDER_KEY = select(_key, _seq).where(_key == bindparam("key"))
_BEFORE = _UNDER_KEY.where(_at < bindparam("at")).order_by(_at.desc()).limit(NEIGHBOURS).subquery()
_AFTER = _UNDER_KEY.where(_at >= bindparam("at")).order_by(_at).limit(NEIGHBOURS).subquery()
_AROUND = union_all(select(_BEFORE), select(_AFTER))
_DELETE_KEY = delete(step_keys).where(_key == bindparam("k"), _at == bindparam("a"), _seq == bindparam("s"))


class _StoredSteps:
    """What a `Linker` reads."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.loaded: set[int] = set()

    def find(self, keys: Mapping[int, int]) -> Iterator[tuple[int, int]]:
        for group in groups(sorted(keys)):
            while group:
                limit = NEIGHBOURS + len(group)
                rows = select_first_in(self._connection, _key, _seq, group, limit)
                if len(rows) < limit:
                    yield from rows
                    break
                # The last key may have any number of steps, as a stock answer has.
                last = rows[-1][0]
                yield from (row for row in rows if row[0] != last)
                yield from self._connection.execute(_AROUND, {"key": last, "at": keys[last]}).all()
                group = group[group.index(last) + 1 :]

    def load(self, numbers: Collection[int]) -> list[Node]:
        nodes = read_nodes(self._connection, numbers)
        self.loaded.update([node.number for node in nodes])
        return nodes


def add(connection: Connection, clues: Mapping[int, Clues | None]) -> None:
    """Link the records with these numbers, which have no links yet, and change the links that they bear on."""
    linker = _link(connection, [Node(seq, each or Clues(0, 0)) for seq, each in clues.items()])
    _write(connection, linker.changed.values(), linker.keys)


def renew(connection: Connection, clues: Mapping[int, Clues | None]) -> None:
    """Link records again. Each starts from its old links, which alone reach across records that were erased."""
    old = {node.number: node for node in read_nodes(connection, clues)}
    _remove(connection, list(clues), old.values())
    nodes = [old.get(seq) or Node(seq, Clues(0, 0)) for seq in clues]
    nodes = [msgspec.structs.replace(each, clues=clues[each.number] or each.clues) for each in nodes]
    linker = _link(connection, nodes)
    _delete_keys(connection, [node for node in nodes if node.number not in old])  # A lost row may have left its keys.
    _write(connection, linker.changed.values(), linker.keys)


def _link(connection: Connection, nodes: Sequence[Node]) -> Linker:
    """Link new steps, and delete the rows that this outdates."""
    linker = Linker(stored := _StoredSteps(connection))
    linker.add(nodes)
    delete_rows(connection, steps.c.seq, linker.changed.keys() & stored.loaded)
    return linker


def insert(connection: Connection, nodes: Sequence[Node]) -> None:
    """Write steps as they are."""
    _write(connection, nodes, [(key, node.clues.start, node.number) for node in nodes for key in list_keys(node)])


def _write(connection: Connection, nodes: Iterable[Node], keys: Sequence[tuple[int, int, int]]) -> None:
    insert_rows(connection, steps, [(node.number, node.root, int(node.is_final), _encode(node)) for node in nodes])
    insert_rows(connection, step_keys, sorted(keys, key=itemgetter(0)))


def remove(connection: Connection, numbers: Sequence[int]) -> None:
    """Delete all that linking kept of these records. The other steps of their threads stay together."""
    _remove(connection, numbers, read_nodes(connection, numbers))


def _remove(connection: Connection, numbers: Sequence[int], nodes: Collection[Node]) -> None:
    _delete_keys(connection, nodes)
    if damaged := look_up(connection, steps.c.seq, steps.c.root, set(numbers) - {node.number for node in nodes}):
        delete_rows(connection, _seq, damaged)
    delete_rows(connection, steps.c.seq, numbers)


def _delete_keys(connection: Connection, nodes: Iterable[Node]) -> None:
    if keys := [(key, node.clues.start, node.number) for node in nodes for key in list_keys(node)]:
        connection.exec_driver_sql(str(_DELETE_KEY.compile(connection)), sorted(keys))


def read_nodes(connection: Connection, numbers: Iterable[int]) -> list[Node]:
    """The steps with these numbers, without any that are erased or damaged."""
    nodes = []
    for data in look_up(connection, steps.c.seq, steps.c.data, numbers).values():
        try:
            nodes.append(_decode(data))
        except (ValueError, TypeError):
            continue
    return nodes


def read_links(connection: Connection, ids: Iterable[str]) -> dict[str, Link]:
    """The links of the records that have these whole ids."""
    numbers = look_up(connection, exchanges.c.id, exchanges.c.seq, ids)
    nodes = read_nodes(connection, numbers.values())
    names = {seq: id for id, seq in numbers.items()}
    named = {seq for node in nodes for seq in (node.root, node.parent, node.consumed_by) if seq}
    names |= look_up(connection, exchanges.c.seq, exchanges.c.id, named - names.keys())
    threads = {root: names.get(root) for root in {node.root or node.number for node in nodes}}
    first = select(exchanges.c.id).join(steps, steps.c.seq == exchanges.c.seq).order_by(steps.c.seq).limit(1)
    known = {root: id or str(connection.scalar(first.where(steps.c.root == root))) for root, id in threads.items()}
    links = {id: Link(record=id, thread=id) for id in numbers}
    return links | {names[node.number]: make_link(node, names, known[node.root or node.number]) for node in nodes}


def find_by_provider_id(connection: Connection, id: str) -> list[int]:
    """The numbers of the records to which the provider gave this id, as that of the response or of the request."""
    wanted, nodes = digest(id), read_nodes(connection, connection.scalars(select_by_provider_id(id)).all())
    return sorted(node.number for node in nodes if wanted in (node.clues.response_id, node.clues.request_id))


def read_roots(connection: Connection, numbers: Iterable[int]) -> dict[int, int]:
    """The number of the root, which may have been erased, for each of these steps that is not one itself."""
    return {seq: root for seq, root in look_up(connection, steps.c.seq, steps.c.root, numbers).items() if root}


def find_below(connection: Connection, roots: Iterable[int]) -> set[int]:
    """The numbers of the steps that have these roots."""
    return {row.seq for row in select_in(connection, select(steps.c.seq), steps.c.root, roots)}


def select_by_provider_id(id: str) -> Select[int]:
    """The numbers of the records that are filed under a provider's id."""
    keys = [make_key(digest(id), role, is_replay) for role in (ANSWERS, REQUEST_ID) for is_replay in (False, True)]
    return select(_seq).where(_key.in_(keys))


def select_thread(id: str) -> CompoundSelect[int]:
    """The numbers of the steps in the thread of each record whose id starts so, or in that of the `last`."""
    if id == "last":
        named = select(records.c.seq).where(~HIDDEN).order_by(records.c.created.desc(), records.c.seq.desc()).limit(1)
    elif is_provider_id(id):
        named = select_by_provider_id(id)
    else:
        named = select(exchanges.c.seq).where(starts_with(exchanges.c.id, id))
    roots = select(THREAD).where(steps.c.seq.in_(named.correlate(None))).correlate(None)
    return union_all(roots, select(steps.c.seq).where(steps.c.root.in_(roots)).correlate(None))


def where_final() -> ColumnElement[bool]:
    return select(steps.c.seq).where(steps.c.seq == records.c.seq, steps.c.final).exists()
