"""Small changes to a valid sample, which reach further into a parser than random bytes do."""

import contextlib
import json
import re

TEXTS = [
    *["", " ", "\0", "\n", "\ud83d", "a\udc00b", "é茶😀", "İ", "\x1b[2J", "[/b]", "=1+1", "*", "%", "x" * 5000],
    *["0", "-1", "²", "٣", "1e999", "NaN", "Infinity", "9" * 30, "9" * 5000, "1e-999999", "1E+999999", "null", "true"],
    *["{", "[]", "{}", '"', '{"a":NaN}', '"\\ud800"', "[" * 300, "[" * 3000 + "]" * 3000, "(", "../..", "~nobody/x"],
    *["http://[", "http://h:port/", "http://h:99999/v1/messages", "//", "data:", "data:;base64,!", "a/b", "/"],
    *["0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-12:00", "1969-01-01", "2026-02-30", "999999999999d", "0s"],
]
NUMBERS = [0, 1, -1, 99, 404, 1000, 2**31, 2**53, 2**63 - 1, 2**63, 2**64, -(2**63) - 1, 10**30, 10**400]
NUMBERS += [0.5, -0.0, 1e-320, 1e15, 1e308, float("inf"), float("-inf"), float("nan")]
OTHERS = [None, True, False, [], {}, [None], [[]], [{}], {"": None}, [1, "a"], {"type": []}]
MARKS = [b"\0", b"\xff", b"\xef\xbb\xbf", b"\r", b"\n", b"\n\n", b"\\", b"\\ud800", b"\xed\xa0\x80", b"\xe2\x80\xa8"]
MARKS += [bytes([mark]) for mark in b"\"'{}[]():,.=*&!|#%-~ \t"]


def odd(rng, like=None):
    """An awkward value, more often than not of the same type as `like`."""
    usual = TEXTS if isinstance(like, str) else NUMBERS if isinstance(like, int | float) else OTHERS
    return rng.choice(rng.choice([usual, usual, usual, TEXTS, NUMBERS, OTHERS]))


def mutated(rng, value):
    """A copy of a JSON value with one to three changes, which reach into strings that hold JSON too."""
    for _ in range(rng.choice([1, 1, 2, 3])):
        places = list(_places(value))
        path, old = rng.choice(places)
        value = _with(value, path, _changed(rng, old, [other for _, other in places]))
    return value


def damaged(rng, data, marks=MARKS):
    """Bytes with one to three spans cut, repeated, flipped or replaced."""
    for _ in range(rng.choice([1, 1, 2, 3])):
        start = rng.randint(0, len(data))
        stop = start + rng.choice([0, 1, 1, 2, 8, 60])
        if rng.random() < 0.4 and (words := list(re.finditer(rb"\w+", data))):
            start, stop = rng.choice(words).span()
        span, text = data[start:stop], str(odd(rng)).encode("utf-8", "backslashreplace")
        flipped = bytes(byte ^ 1 << rng.randrange(8) for byte in span)
        middle = rng.choice(
            [b"", span * 2, span * 300, flipped, text, text, rng.choice(marks), rng.choice(marks) + span]
        )
        data = data[:start] + middle + (data[stop:] if rng.random() < 0.95 else b"")
    return data


def body(rng, value):
    """A JSON value as bytes, changed in its structure or, less often, in its text."""
    if rng.random() < 0.2:
        return damaged(rng, json.dumps(value).encode())
    return json.dumps(mutated(rng, value), indent=rng.choice([None, 1])).encode()


def _places(value, path=()):
    yield path, value
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children if len(path) < 20 else ():
        yield from _places(child, (*path, key))


def _with(value, path, new):
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = _with(value[path[0]], path[1:], new)
    return copy


def _changed(rng, old, others):
    roll = rng.random()
    if roll < 0.12:
        return rng.choice(others)
    if roll < 0.17:
        for _ in range(rng.choice([1, 1, 1, 240])):
            old = [old]
        return old
    if isinstance(old, dict) and old and roll < 0.7:
        gone = rng.choice(list(old))
        rest = {key: value for key, value in old.items() if key != gone}
        return rest | rng.choice([{}, {}, {rng.choice(TEXTS): old[gone]}, {f"{gone}.{rng.choice(TEXTS)}": old[gone]}])
    if isinstance(old, list) and old and roll < 0.7:
        return rng.choices(old, k=rng.randint(1, len(old) + 2))
    if isinstance(old, str) and old.startswith(("{", "[")) and roll < 0.85:
        with contextlib.suppress(ValueError, RecursionError):
            return json.dumps(mutated(rng, json.loads(old)))
    if isinstance(old, str) and roll < 0.4:
        at = rng.randint(0, len(old))
        return old[:at] + rng.choice(TEXTS) + old[at + rng.choice([0, 1, 99]) :]
    return odd(rng, old)
