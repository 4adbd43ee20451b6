"""A published price list, in JSON or CSV, as rows of text under their own headings."""

import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from charset_normalizer import from_bytes

from playhead.errors import PlayheadError
from playhead.pricing.headings import field_of

MAX_MEGABYTES = 20
_MAX_TITLE_ROWS = 50
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""Those in which Excel saves text. Nearly any bytes can be read as the last, so the first that fits is taken."""
_ROW_KEYS = ("models", "prices", "pricing", "data", "rows", "items")
_NO_TABLE = "no prices were found. A list needs the columns or keys model and input, and may have output and more."


class TableRow(NamedTuple):
    """`place` is where a person would look for it, such as `line 3`."""

    place: str
    cells: dict[str, str]


class PriceTable(NamedTuple):
    """`about` is what the list says of itself, and `titles` its free text above the rows."""

    rows: list[TableRow]
    about: TableRow
    titles: str = ""


def read_table(file: Path) -> PriceTable:
    """The format is told from the content. An error's message follows the file's name."""
    try:
        if file.stat().st_size > MAX_MEGABYTES * 1_000_000:
            raise PlayheadError(f"it is over {MAX_MEGABYTES} MB. Split it, or keep only the models that you use.")
        readings = from_bytes(file.read_bytes(), cp_isolation=_ENCODINGS, threshold=1)
        if not readings:
            raise PlayheadError("it is not text. Save it as CSV or JSON.")
        text = str(min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding)))
        return _from_json(text) if text.lstrip().startswith(("{", "[")) else _from_csv(text)
    except OSError as error:
        raise PlayheadError(f"{error.strerror}. Give the path of a JSON or CSV file.") from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise PlayheadError(f"it is not valid JSON: {error}. Mend that and try again.") from None
    except csv.Error as error:
        raise PlayheadError(f"it is not valid CSV: {error}. Look for a quote that is never closed.") from None


def _from_json(text: str) -> PriceTable:
    # Numbers stay as they were written, which a float would not keep.
    document = json.loads(text, parse_float=str, parse_int=str, parse_constant=str)
    about: dict[str, str] = {}
    while isinstance(document, dict) and (key := _key_of_rows(document)):
        about |= _flat({name: value for name, value in document.items() if name != key})
        document = document[key]
    if isinstance(document, dict):
        rows = [
            TableRow(f"entry {name[:60]!r}", {"model": name} | _flat(entry))
            for name, entry in document.items()
            if isinstance(entry, dict)
        ]
    else:
        rows = [TableRow(f"entry {number}", _flat(entry)) for number, entry in enumerate(document, 1)]
    if not any(_is_header(list(row.cells)) for row in rows):
        raise PlayheadError(_NO_TABLE)
    return PriceTable(rows, TableRow("at the top", about))


def _key_of_rows(document: dict[str, Any]) -> str | None:
    keys = {key.strip().lower(): key for key, value in document.items() if isinstance(value, list | dict)}
    return next((keys[name] for name in _ROW_KEYS if name in keys), None)


def _flat(value: Any, heading: str = "") -> dict[str, str]:
    if not isinstance(value, dict):
        return {heading: "" if value is None else str(value).strip()}
    return {
        inner: text for key, item in value.items() for inner, text in _flat(item, f"{heading} {key}".strip()).items()
    }


def _from_csv(text: str) -> PriceTable:
    for delimiter in ",;\t|":
        lines = _lines(text, delimiter)
        above: list[str] = []
        for _, cells in islice(lines, _MAX_TITLE_ROWS):
            if _is_header(cells):
                rows = [_row(number, cells, values) for number, values in lines if values != cells]
                return PriceTable(rows, TableRow("above the header", _labelled(above)), " ".join(above))
            above.append(": ".join(filter(None, cells)))
    raise PlayheadError(_NO_TABLE)


def _lines(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            yield reader.line_num, cells


def _is_header(cells: list[str]) -> bool:
    return {"model", "input"} <= {found[0] for found in map(field_of, cells) if found}


def _row(line: int, header: list[str], values: list[str]) -> TableRow:
    if any(values[len(header) :]):
        raise PlayheadError(
            f"line {line} has {len(values)} values for {len(header)} columns. Put a value with a comma in quotes."
        )
    if any("\n" in value for value in values[-1:]) and len(values) < len(header):
        raise PlayheadError(f"a quote is still open at line {line}. Close it where its value ends.")
    cells: dict[str, str] = {}
    for heading, value in zip(header, values, strict=False):
        if cells.setdefault(heading, value) != value and field_of(heading):
            raise PlayheadError(f"two columns are headed {heading!r}. Remove or rename one.")
    return TableRow(f"line {line}", cells)


def _labelled(titles: list[str]) -> dict[str, str]:
    """Title rows such as `Version: 2026-09`."""
    pairs = [re.split(r"[:=]+ *", title.lstrip("# "), maxsplit=1) for title in titles]
    return {pair[0]: pair[1].lstrip(": ") for pair in pairs if len(pair) == 2}
