"""The prices in force, the choice of one for a call, and the imported price lists in the store."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cached_property, lru_cache
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from playhead.errors import StoreError
from playhead.exchange import provider_names
from playhead.files import save_file
from playhead.json_output import plain
from playhead.pricing.bundled import bundled_price, table_version
from playhead.pricing.price import Price, Tier, model_key, strip_date
from playhead.record import Cost, PriceRow
from playhead.settings import ProviderSettings, Settings
from playhead.settings.amounts import parse_day
from playhead.settings.prices import PriceSettings

FORMAT_VERSION = 1


class _ListVersion(msgspec.Struct):
    schema_version: int


class _StoredList(_ListVersion):
    prices: tuple[Price, ...]


class AccountTerms(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a provider's settings say about its prices."""

    address: str = ""
    multiplier: str = "1"
    group: str | None = None


class PriceQuery(msgspec.Struct, frozen=True):
    """All that decides which price applies."""

    provider: str
    base_url: str
    models: tuple[str | None, ...]
    """Names for the model, the most exact first."""
    minute: int
    """Minutes since 1970. No price changes within a minute."""
    service_tier: str | None = None


class PriceBook(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """The prices from settings and imported lists, and the bundled table's version. It holds no secret."""

    prices: tuple[Price, ...] = ()
    accounts: dict[str, AccountTerms] = {}
    bundled_version: str = ""

    @cached_property
    def id(self) -> str:
        """A hash of the prices. It leaves out multipliers, since it is shared and one could be found by guessing."""
        listed = replace(self, accounts={name: replace(each, multiplier="1") for name, each in self.accounts.items()})
        return sha256(msgspec.json.encode(listed, order="deterministic")).hexdigest()[:16]

    def account(self, provider: str) -> AccountTerms:
        return self.accounts.get(provider) or AccountTerms()

    def price_for(self, query: PriceQuery) -> Price | None:
        """The settings' own price, else an imported one, else the bundled one."""
        at = datetime.fromtimestamp(query.minute * 60, UTC)
        models = [model_key(model) for model in query.models if model]
        if own := self._own_price(query, models, at.date()):
            return own
        provider = provider_names(query.provider)[-1]
        # A global profile of Bedrock's is cheaper than the same model in one region, and replies name only the model.
        for model in sorted(models, key=lambda name: not name.rpartition("/")[2].startswith("global.")):
            if price := bundled_price(provider, query.base_url, model, at, query.service_tier):
                return price
        return None

    def terms_for(self, query: PriceQuery, input_tokens: int) -> Cost:
        """A `Cost` with the price row and dates that apply, but no amount yet."""
        for above_tokens, terms in self._terms_by_length(query):
            if input_tokens > above_tokens:
                return terms
        return Cost(pricing_snapshot_id=self.id)

    @cached_property
    def _terms_by_length(self) -> Callable[[PriceQuery], list[tuple[int, Cost]]]:
        return lru_cache(maxsize=1024)(lambda query: list(self._terms(query))[::-1])

    def _terms(self, query: PriceQuery) -> Iterator[tuple[int, Cost]]:
        if (price := self.price_for(query)) is None:
            return
        account = self.account(query.provider)
        row = PriceRow(
            model=price.model,
            provider=price.provider,
            rates=price.rates,
            multiplier=account.multiplier,
            account_group=account.group,
            service_tier=price.service_tier,
            origin=price.origin,
            source=price.source,
            version=price.version,
        )
        terms = Cost(
            pricing_snapshot_id=self.id,
            pricing_checked_date=price.checked,
            model_price_effective_date=price.effective,
            price_row=row,
        )
        yield -1, terms
        for tier in price.tiers:
            row = replace(row, rates=row.rates | tier.rates, above_tokens=tier.above_tokens)
            yield tier.above_tokens, replace(terms, price_row=row)

    @cached_property
    def _by_model(self) -> dict[tuple[str, str], list[Price]]:
        found: dict[tuple[str, str], list[Price]] = defaultdict(list)
        # Of two rows that rank alike, `max` takes the first, and the later one should win.
        for price in reversed(self.prices):
            found[price.origin, model_key(price.model)].append(price)
        return dict(found)

    def _own_price(self, query: PriceQuery, models: list[str], day: date) -> Price | None:
        group = self.account(query.provider).group
        actuals = [(name, group, query.service_tier) for name in provider_names(query.provider)]
        for origin in ("settings", "imported"):
            for model in (*models, *map(strip_date, models)):
                listed = self._by_model.get((origin, model), ())
                if fitting := [each for actual in actuals for each in listed if _fits(each, actual, day)]:
                    return max(fitting, key=_rank)
        return None


def book_of(settings: Settings) -> PriceBook:
    """The prices that these settings and their store's imported lists put in force."""
    return PriceBook(
        prices=(*map(_convert_price, settings.prices), *imported_prices(settings)),
        accounts={name: _convert_account(provider) for name, provider in settings.providers.items()},
        bundled_version=table_version(),
    )


def lists_folder(settings: Settings) -> Path:
    """The folder of imported lists. Its modification time changes with each import."""
    return settings.store_path / "prices"


def imported_prices(settings: Settings) -> list[Price]:
    """The rows of every list, in the order of import."""
    return [price for file in sorted(lists_folder(settings).glob("*.json")) for price in _read_list(file)]


def add_list(settings: Settings, prices: list[Price], today: str) -> int:
    """Keep the rows that change what is in force, and say how many those were.

    A row with an effective date replaces any other for that date. One without replaces whatever holds `today`.
    """
    kept = _group(imported_prices(settings))
    new = tuple([row for price in prices if (row := _row_to_keep(price, kept[_group_key(price)], today))])
    if not new:
        return 0
    content = msgspec.json.format(msgspec.json.encode(_StoredList(FORMAT_VERSION, new)))
    folder = lists_folder(settings)
    # The time puts lists in order, and the process keeps two imports at once apart.
    file = folder / f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{os.getpid()}.json"
    save_file(file, content, StoreError)
    return len(new)


def find_outdated(settings: Settings, prices: list[Price], today: str) -> tuple[str, ...]:
    """The models whose price in this list does not apply today, because another list's has a later date."""
    kept = _group(imported_prices(settings))
    models = []
    for key, rows in _group(prices).items():
        own, current = _in_force(rows, today), _in_force(kept[key], today)
        if own and current and all(current.rates != row.rates for row in rows):
            models.append(own.model)
    return tuple(models)


def _row_to_keep(price: Price, earlier: list[Price], today: str) -> Price | None:
    """The row to store for a price, or None if the same one is stored already."""
    if price.effective:
        existing = next((row for row in reversed(earlier) if row.ranking_day == price.effective), None)
    else:
        existing = _in_force(earlier, today)
    if existing and replace(existing, replaces_until=None) == price:
        return None
    if existing and existing.ranking_day > price.ranking_day:
        return replace(price, replaces_until=existing.ranking_day)
    return price


def _in_force(rows: list[Price], day: str) -> Price | None:
    begun = [row for row in reversed(rows) if (row.effective or "") <= day]
    return max(begun, key=lambda row: row.ranking_day, default=None)


def _group_key(price: Price) -> tuple[str, ...]:
    """The model, provider and account group of a row. Only one row with the same three applies at a time."""
    return model_key(price.model), *[(name or "").strip().lower() for name in (price.provider, price.account_group)]


def _group(prices: Iterable[Price]) -> dict[tuple[str, ...], list[Price]]:
    rows = defaultdict(list)
    for price in prices:
        rows[_group_key(price)].append(price)
    return rows


def _read_list(file: Path) -> tuple[Price, ...]:
    try:
        content = file.read_bytes()
        if (found := msgspec.json.decode(content, type=_ListVersion).schema_version) != FORMAT_VERSION:
            raise StoreError(f"The price list {file} has format {found}. Upgrade Playhead to read it.")
        return msgspec.json.decode(content, type=_StoredList).prices
    except (OSError, msgspec.DecodeError) as error:
        raise StoreError(f"Cannot read the price list {file}: {error}. Delete it, and import it again.") from None


def _conditions(price: Price) -> tuple[str | None, ...]:
    return price.provider, price.account_group, price.service_tier


def _fits(price: Price, actual: tuple[str | None, ...], day: date) -> bool:
    return (price.effective or "") <= day.isoformat() and all(
        not wanted or wanted.strip().lower() == (found or "").lower()
        for wanted, found in zip(_conditions(price), actual, strict=True)
    )


def _rank(price: Price) -> tuple[object, ...]:
    narrowed = [bool(each) for each in _conditions(price)]
    return sum(narrowed), narrowed, price.ranking_day


def _convert_price(entry: PriceSettings) -> Price:
    tiers = sorted(entry.tiers, key=lambda tier: tier.above_tokens)
    return Price(
        model=entry.model.strip(),
        provider=entry.provider,
        account_group=entry.account_group,
        service_tier=entry.service_tier,
        rates=entry.rates,
        tiers=tuple([Tier(tier.above_tokens, tier.rates) for tier in tiers]),
        effective=None if entry.effective is None else parse_day(entry.effective).isoformat(),
        checked=None if entry.checked is None else parse_day(entry.checked).isoformat(),
        origin="settings",
        source=entry.source,
    )


def _convert_account(provider: ProviderSettings) -> AccountTerms:
    url, multiplier = urlsplit(provider.base_url), provider.price_multiplier
    return AccountTerms(
        address=f"{url.scheme}://{url.hostname}",
        multiplier="1" if multiplier is None else plain(Decimal(repr(multiplier))),
        group=provider.account_group,
    )
