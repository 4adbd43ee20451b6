"""Import a gateway's published price list: all of it, or nothing."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import msgspec
from charset_normalizer import from_bytes
from msgspec.structs import replace

from playhead.errors import PlayheadError, did_you_mean, option
from playhead.json_output import plain
from playhead.pricing.book import add_list, find_outdated
from playhead.pricing.price import Price, model_key
from playhead.settings import Settings
from playhead.settings.amounts import (
    OTHER_CURRENCY,
    AmbiguousDate,
    DateOrder,
    has_decimal_comma,
    is_minus_one,
    parse_amount,
    parse_day,
)
from playhead.wire.json_values import clean

Per = Literal["token", "1k", "1m"]

RATES = ("input", "cache_read", "cache_write", "cache_write_1h", "output")

# The earlier spelling wins, so that `model` is preferred to a display `name` beside it.
_SPELLINGS = {
    "model": "model id, modelid, api model, model, id, slug, model name, modelname, name",
    "provider": "provider, provider name, vendor, maker",
    "input": "input, prompt, in, input cache miss, cache miss input, cache miss, uncached input, input uncached",
    "cache_read": "cache read, cache hit, cached input, cache hit input, input cache hit, input cache read,"
    " cache read input, input cached, cached prompt, cache reads, cache hits, cachehit, cacheread, cached, cache",
    "cache_write": "cache write, cache writes, cache creation, input cache write, cache write input,"
    " cache creation input, cache write 5m, 5m cache write, 5m cache writes, cachewrite",
    "cache_write_1h": "cache write 1h, 1h cache write, 1h cache writes",
    "output": "output, completion, out",
    "effective": "effective, effective from, effective since, effectivedate, valid from, start, since, date",
    "checked": "checked, last checked, verified, last verified, as of, updated, last updated",
    "source": "source, source url, source page, url",
    "version": "version, list version, snapshot id",
    "account_group": "account group",
    "currency": "currency",
    "unit": "unit, units, per",
}
_FIELDS = {
    spelling: (field, rank)
    for field, spellings in _SPELLINGS.items()
    for rank, spelling in enumerate(spellings.split(", "))
}
_FILLER = re.compile(
    r"\b(?:prices?|pricing|costs?|rates?|usd?|dollars|per|tokens?|tok|1?[mk]|mtok|ktok|million|thousand|[01]+"
    r"|date|at|on|meta|metadata)\b"
)
_UNITS: dict[Per, re.Pattern[str]] = {
    "1m": re.compile(r"\b(?:1 ?m|m|mtok|million|1 ?000 ?000)\b"),
    "1k": re.compile(r"\b(?:1 ?k|k|ktok|thousand|1 ?000)\b"),
    "token": re.compile(r"\b(?:per|usd) (?:1 )?token\b|^token$"),
}

MAX_MEGABYTES = 20
_MAX_TITLE_ROWS = 50
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""The encodings in which Excel saves text. The last reads nearly any bytes, so the first that fits is taken."""
_ROW_KEYS = ("models", "prices", "pricing", "data", "rows", "items")
_NO_TABLE = "no prices were found. A list needs the columns or keys model and input, and may have output and more."
_BLANKS = ("", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "n/a", "na", "#n/a", "none", "null")
_EXPONENTS: dict[Per, int] = {"1m": 0, "1k": 3, "token": 6}
_FOREIGN_LETTER = re.compile(r"[^\W\d\x00-\x7f]")
_LEAST_LIKELY_RATE = Decimal("0.001")


class TableRow(NamedTuple):
    """One row's cells by heading. `place` is where a person would look for it, such as `line 3`."""

    place: str
    cells: dict[str, str]


class PriceTable(NamedTuple):
    """A price list as read. `about` holds the fields for the whole list, and `titles` the text above the rows."""

    rows: list[TableRow]
    about: TableRow
    titles: str = ""


class ImportedPrices(msgspec.Struct, frozen=True, kw_only=True):
    """A list as it was read, and how many of its rows were new."""

    added: int
    prices: tuple[Price, ...]
    skipped: tuple[str, ...]
    """The places of rows that hold no model's price."""
    ignored: tuple[str, ...]
    """The headings that were not understood."""
    outdated: tuple[str, ...]
    """The models for which another list has a later effective date, and so stays in force."""


class _Cell(NamedTuple):
    place: str
    heading: str
    text: str

    def fault(self, what: object) -> PlayheadError:
        return PlayheadError(f"{self.place}, {self.heading[:60]}: {self.text[:60]!r} {what}.")


_Fields = dict[str, _Cell]


def import_list(
    settings: Settings,
    file: Path,
    *,
    provider: str | None = None,
    source: str | None = None,
    checked: str | None = None,
    version: str | None = None,
    date_order: DateOrder | None = None,
    per: Per | None = None,
) -> ImportedPrices:
    """Keep the list's rows in the store folder. `source`, `checked` and `version` replace what the list says."""
    if provider is not None and provider not in settings.providers:
        raise PlayheadError(f"No provider is named {provider!r}. {did_you_mean(provider, settings.providers)}")
    options = {"source": source, "checked": checked, "version": version}
    given = {name: _Cell("the command", f"--{name}", text) for name, text in options.items() if text}
    try:
        table = _read_table(file)
        about = {name: cell for name, cell in _read_fields(table.about).items() if name not in ("model", *RATES)}
        rows = [(row.place, about | _read_fields(row) | given) for row in table.rows]
        priced = [fields for _, fields in rows if _is_priced(fields)]
        prices = _read_prices(priced, table, date_order, per)
    except PlayheadError as error:
        raise PlayheadError(f"Nothing was imported from {file}: {error}") from None
    prices = clean(_assign_providers(prices, provider, settings.providers))
    today = datetime.now(UTC).date().isoformat()
    return ImportedPrices(
        added=add_list(settings, prices, today),
        outdated=find_outdated(settings, prices, today),
        prices=tuple(prices),
        skipped=tuple([place for place, fields in rows if not _is_priced(fields)]),
        ignored=clean(
            tuple({name: None for row in table.rows for name in row.cells if name and not _match_field(name)})
        ),
    )


@lru_cache(maxsize=1024)
def _match_field(heading: str) -> tuple[str, int] | None:
    """The field that a heading names, and how far it is from the usual spelling."""
    words = _words(OTHER_CURRENCY.sub("", heading[:200]))
    return _FIELDS.get(words) or _FIELDS.get(" ".join(_FILLER.sub("", words).split()))


@lru_cache(maxsize=1024)
def _find_unit(text: str) -> Per | None:
    """How many tokens a heading or a title says that prices are for."""
    words = _words(text.replace("/", " per "))
    return next((unit for unit, pattern in _UNITS.items() if pattern.search(words)), None)


def _words(text: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z\d])|(?<=\d[MK])(?=[A-Z])", " ", text[:200])
    return " ".join(re.findall(r"[a-z\d]+", spaced.lower()))


def _read_table(file: Path) -> PriceTable:
    """Read a JSON or CSV list, whichever its content is. The caller puts the file's name before an error."""
    try:
        if file.stat().st_size > MAX_MEGABYTES * 1_000_000:
            raise PlayheadError(f"it is over {MAX_MEGABYTES} MB. Split it, or keep only the models that you use.")
        decodings = from_bytes(file.read_bytes(), cp_isolation=_ENCODINGS, threshold=1)
        if not decodings:
            raise PlayheadError("it is not text. Save it as CSV or JSON.")
        text = str(min(decodings, key=lambda decoding: _ENCODINGS.index(decoding.encoding)))
        return _read_json(text) if text.lstrip().startswith(("{", "[")) else _read_csv(text)
    except OSError as error:
        raise PlayheadError(f"{error.strerror}. Give the path of a JSON or CSV file.") from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise PlayheadError(f"it is not valid JSON: {error}. Fix that and try again.") from None
    except csv.Error as error:
        raise PlayheadError(f"it is not valid CSV: {error}. Look for a quote that is never closed.") from None


def _read_json(text: str) -> PriceTable:
    # Numbers stay as they were written, which a float would not keep.
    document = json.loads(text, parse_float=str, parse_int=str, parse_constant=str)
    about: dict[str, str] = {}
    while isinstance(document, dict) and (key := _key_of_rows(document)):
        about |= _flatten({name: value for name, value in document.items() if name != key})
        document = document[key]
    if isinstance(document, dict):
        rows = [
            TableRow(f"entry {name[:60]!r}", {"model": name} | _flatten(entry))
            for name, entry in document.items()
            if isinstance(entry, dict)
        ]
    else:
        rows = [TableRow(f"entry {number}", _flatten(entry)) for number, entry in enumerate(document, 1)]
    if not any(_is_header(list(row.cells)) for row in rows):
        raise PlayheadError(_NO_TABLE)
    return PriceTable(rows, TableRow("at the top", about))


def _key_of_rows(document: dict[str, Any]) -> str | None:
    keys = {key.strip().lower(): key for key, value in document.items() if isinstance(value, list | dict)}
    return next((keys[name] for name in _ROW_KEYS if name in keys), None)


def _flatten(value: Any, heading: str = "") -> dict[str, str]:
    if not isinstance(value, dict):
        return {heading: "" if value is None else str(value).strip()}
    return {
        inner: text for key, item in value.items() for inner, text in _flatten(item, f"{heading} {key}".strip()).items()
    }


def _read_csv(text: str) -> PriceTable:
    for delimiter in ",;\t|":
        lines = _read_lines(text, delimiter)
        above: list[str] = []
        for _, cells in islice(lines, _MAX_TITLE_ROWS):
            if _is_header(cells):
                rows = [_read_row(number, cells, values) for number, values in lines if values != cells]
                # A title row may give a field, as `Version: 2026-09` does.
                pairs = [re.split(r"[:=]+ *", title.lstrip("# "), maxsplit=1) for title in above]
                about = {pair[0]: pair[1].lstrip(": ") for pair in pairs if len(pair) == 2}
                return PriceTable(rows, TableRow("above the header", about), " ".join(above))
            above.append(": ".join(filter(None, cells)))
    raise PlayheadError(_NO_TABLE)


def _read_lines(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            yield reader.line_num, cells


def _is_header(cells: list[str]) -> bool:
    return {"model", "input"} <= {found[0] for found in map(_match_field, cells) if found}


def _read_row(line: int, header: list[str], values: list[str]) -> TableRow:
    if any(values[len(header) :]):
        raise PlayheadError(
            f"line {line} has {len(values)} values for {len(header)} columns. Put a value with a comma in quotes."
        )
    if any("\n" in value for value in values[-1:]) and len(values) < len(header):
        raise PlayheadError(f"a quote is still open at line {line}. Close it where its value ends.")
    cells: dict[str, str] = {}
    for heading, value in zip(header, values, strict=False):
        if cells.setdefault(heading, value) != value and _match_field(heading):
            raise PlayheadError(f"two columns are headed {heading!r}. Remove or rename one.")
    return TableRow(f"line {line}", cells)


def _read_fields(row: TableRow) -> _Fields:
    known = [(found, heading) for heading in row.cells if (found := _match_field(heading))]
    fields: _Fields = {}
    for (field, _), heading in sorted(known):
        if row.cells[heading].lower() not in _BLANKS:
            fields.setdefault(field, _Cell(row.place, heading, row.cells[heading]))
    # With no price for its input or its output, a model has none at all.
    varying = {name for name in RATES if name in fields and is_minus_one(fields[name].text)}
    unknown = RATES if varying & {"input", "output"} else varying
    return {name: cell for name, cell in fields.items() if name not in unknown}


def _is_priced(fields: _Fields) -> bool:
    is_sum = "model" in fields and fields["model"].text.lower().rstrip(":") in ("total", "sum", "average")
    return bool(fields.keys() & RATES) and not is_sum


def _read_prices(rows: list[_Fields], table: PriceTable, order: DateOrder | None, per: Per | None) -> list[Price]:
    if not rows:
        raise PlayheadError("it has no row with a price. Check that it is the whole list.")
    headings = {heading for row in table.rows for heading in row.cells if _match_field(heading)}
    if foreign := next(filter(OTHER_CURRENCY.search, [table.titles, *sorted(headings)]), None):
        raise PlayheadError(f"{foreign[:100]!r} names a currency other than US dollars. Convert the prices first.")
    amounts = [cell for fields in rows for name, cell in fields.items() if name in RATES]
    if strange := next(filter(_FOREIGN_LETTER.search, [cell.heading for cell in amounts]), None):
        raise PlayheadError(f"{strange[:100]!r} may name another currency or unit. Write the heading in English.")
    decimal_comma = any(has_decimal_comma(cell.text) for cell in amounts)
    # One heading often gives the unit for all of them.
    units = {unit for cell in amounts if (unit := _find_unit(cell.heading))}
    per = per or (
        units.pop() if len(units) == 1 else _find_unit(table.titles) if "token" in table.titles.lower() else None
    )
    order = order or _infer_date_order(rows)
    prices: dict[object, Price] = {}
    for fields in rows:
        price = _read_price(fields, _read_rates(fields, per, decimal_comma), order)
        key = (model_key(price.model), (price.provider or "").lower(), price.account_group, price.effective)
        if prices.setdefault(key, price).rates != price.rates:
            raise fields["model"].fault("has two prices for the same date. Remove one, or give each its own date")
    highest = max(Decimal(rate) for price in prices.values() for rate in price.rates.values())
    if 0 < highest < _LEAST_LIKELY_RATE and not (per or units or "unit" in rows[0]):
        raise amounts[0].fault(
            f"is too little for a million tokens. Say what it is for, with {option('per', 'token')}, 1k or 1m"
        )
    return list(prices.values())


def _infer_date_order(rows: list[_Fields]) -> DateOrder | None:
    """The order of day and month that the list's other dates show: beside 27/08/2026, 01/09/2026 is in September."""
    days = {fields[name].text for fields in rows for name in ("effective", "checked") if name in fields}
    certain = [day for day in days if _is_day(day, None)]
    orders: list[DateOrder] = [each for each in get_args(DateOrder) if all(_is_day(day, each) for day in certain)]
    return orders[0] if len(orders) == 1 else None


def _is_day(text: str, order: DateOrder | None) -> bool:
    try:
        parse_day(text, order=order)
    except ValueError:
        return False
    return True


def _read_rates(fields: _Fields, per: Per | None, decimal_comma: bool) -> dict[str, str]:
    currency, unit = fields.get("currency"), fields.get("unit")
    if currency and currency.text.lower() not in ("usd", "$", "us$", "us dollar", "us dollars"):
        raise currency.fault("is not US dollars. Convert the prices first")
    if unit and (OTHER_CURRENCY.search(unit.text) or not _find_unit(unit.text)):
        raise unit.fault("is not a unit that Playhead knows. Give US dollars per token, per 1K or per 1M tokens")
    rates = {}
    for name in RATES:
        if cell := fields.get(name):
            tokens = _find_unit(cell.heading) or (_find_unit(unit.text) if unit else per) or "1m"
            try:
                rates[name] = plain(parse_amount(cell.text, decimal_comma=decimal_comma, exponent=_EXPONENTS[tokens]))
            except ValueError as error:
                raise cell.fault(error) from None
    return rates


def _read_price(fields: _Fields, rates: dict[str, str], order: DateOrder | None) -> Price:
    if "model" not in fields:
        raise fields[next(iter(rates))].fault("has no model beside it. Fill that in, or remove the row")
    if "input" not in fields:
        raise fields["model"].fault("has no input price. Fill that in, or remove the row")
    if not fields["model"].text.isprintable():
        raise fields["model"].fault("holds an invisible character. Type the name again")
    texts = {name: cell.text for name, cell in fields.items()}
    return Price(
        model=texts["model"],
        provider=texts.get("provider"),
        account_group=texts.get("account_group"),
        rates=rates,
        effective=_read_day(fields.get("effective"), order),
        checked=_read_day(fields.get("checked"), order),
        origin="imported",
        source=texts.get("source"),
        version=texts.get("version"),
    )


def _read_day(cell: _Cell | None, order: DateOrder | None) -> str | None:
    if cell is None:
        return None
    try:
        return parse_day(cell.text, order=order).isoformat()
    except AmbiguousDate as error:
        raise cell.fault(f"{error}, or add {option('date_order', 'dmy')} or {option('date_order', 'mdy')}") from None
    except ValueError as error:
        raise cell.fault(error) from None


def _assign_providers(prices: list[Price], provider: str | None, configured: Collection[str]) -> list[Price]:
    """Set the provider at which each price applies. A gateway's list often has the maker in its provider column."""
    named, own = defaultdict(set), {name.lower() for name in configured}
    for price in prices:
        if price.provider:
            named[model_key(price.model)].add(price.provider.lower())
    placed = []
    for price in prices:
        names = named[model_key(price.model)]
        # A model that is listed under several names has sellers there, not a maker.
        is_sold = price.provider and (len(names) > 1 or (provider is None and names <= own))
        placed.append(price if is_sold else replace(price, provider=provider, maker=price.provider))
    return placed
