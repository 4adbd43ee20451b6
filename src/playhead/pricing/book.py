"""The prices in force, and the choice of one for a call."""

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
from playhead.pricing.price import Price, Tier, model_key, undated
from playhead.record import Cost, PriceRow
from playhead.settings import ProviderSettings, Settings
from playhead.settings.amounts import parse_day
from playhead.settings.prices import PriceSettings

FORMAT_VERSION = 1


class _ListVersion(msgspec.Struct):
    schema_version: int


class _StoredList(_ListVersion):
    prices: tuple[Price, ...]


def lists_folder(settings: Settings) -> Path:
    """Where imported lists are. Its modification time changes with each import."""
    return settings.store_path / "prices"


def imported_prices(settings: Settings) -> list[Price]:
    """The rows of every list, in the order of import."""
    return [price for file in sorted(lists_folder(settings).glob("*.json")) for price in _read(file)]


def add_list(settings: Settings, prices: list[Price], today: str) -> int:
    """Keep the rows that change what is in force, and say how many those were.

    A row with an effective date replaces any other for that date. One without replaces whatever holds `today`.
    """
    kept = _by_subject(imported_prices(settings))
    new = tuple([row for price in prices if (row := _replacing(price, kept[_subject(price)], today))])
    if not new:
        return 0
    content = msgspec.json.format(msgspec.json.encode(_StoredList(FORMAT_VERSION, new)))
    folder = lists_folder(settings)
    # The time puts lists in order, and the process keeps two imports at once apart.
    file = folder / f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{os.getpid()}.json"
    save_file(file, content, StoreError)
    return len(new)


def outdated(settings: Settings, prices: list[Price], today: str) -> tuple[str, ...]:
    """The models whose price in this list gives way today to another list's, which has a later date."""
    kept = _by_subject(imported_prices(settings))
    models = []
    for subject, rows in _by_subject(prices).items():
        own, holding = _in_force(rows, today), _in_force(kept[subject], today)
        if own and holding and all(holding.rates != row.rates for row in rows):
            models.append(own.model)
    return tuple(models)


def _replacing(price: Price, earlier: list[Price], today: str) -> Price | None:
    """The row to keep for a price, or None if it holds already."""
    if price.effective:
        rival = next((row for row in reversed(earlier) if row.ranking_day == price.effective), None)
    else:
        rival = _in_force(earlier, today)
    if rival and replace(rival, replaces_until=None) == price:
        return None
    if rival and rival.ranking_day > price.ranking_day:
        return replace(price, replaces_until=rival.ranking_day)
    return price


def _in_force(rows: list[Price], day: str) -> Price | None:
    begun = [row for row in reversed(rows) if (row.effective or "") <= day]
    return max(begun, key=lambda row: row.ranking_day, default=None)


def _subject(price: Price) -> tuple[str, ...]:
    """What the rows that compete with each other share."""
    return model_key(price.model), *[(name or "").strip().lower() for name in (price.provider, price.account_group)]


def _by_subject(prices: Iterable[Price]) -> dict[tuple[str, ...], list[Price]]:
    rows = defaultdict(list)
    for price in prices:
        rows[_subject(price)].append(price)
    return rows


def _read(file: Path) -> tuple[Price, ...]:
    try:
        content = file.read_bytes()
        if (found := msgspec.json.decode(content, type=_ListVersion).schema_version) != FORMAT_VERSION:
            raise StoreError(f"The price list {file} has format {found}. Upgrade Playhead to read it.")
        return msgspec.json.decode(content, type=_StoredList).prices
    except (OSError, msgspec.DecodeError) as error:
        raise StoreError(f"Cannot read the price list {file}: {error}. Delete it, and import it again.") from None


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
    """Names for the model, the most telling first."""
    minute: int
    """Since 1970. No price changes within one."""
    service_tier: str | None = None


class PriceBook(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """Everything but the bundled table itself that prices depend on. It holds no secret."""

    prices: tuple[Price, ...] = ()
    accounts: dict[str, AccountTerms] = {}
    bundled_version: str = ""

    @cached_property
    def id(self) -> str:
        """The same for the same prices. It is shared with strangers, who could find a multiplier in it by trial."""
        listed = replace(self, accounts={name: replace(each, multiplier="1") for name, each in self.accounts.items()})
        return sha256(msgspec.json.encode(listed, order="deterministic")).hexdigest()[:16]

    def account(self, provider: str) -> AccountTerms:
        return self.accounts.get(provider) or AccountTerms()

    def price_for(self, purchase: PriceQuery) -> Price | None:
        """The settings' own price, else an imported one, else the bundled one."""
        at = datetime.fromtimestamp(purchase.minute * 60, UTC)
        models = [model_key(model) for model in purchase.models if model]
        if own := self._own_price(purchase, models, at.date()):
            return own
        provider = provider_names(purchase.provider)[-1]
        for model in models:
            if price := bundled_price(provider, purchase.base_url, model, at, purchase.service_tier):
                return price
        return None

    def terms_for(self, purchase: PriceQuery, input_tokens: int) -> Cost:
        """A cost with everything but its amount."""
        for above_tokens, terms in self._terms_by_length(purchase):
            if input_tokens > above_tokens:
                return terms
        return Cost(pricing_snapshot_id=self.id)

    @cached_property
    def _terms_by_length(self) -> Callable[[PriceQuery], list[tuple[int, Cost]]]:
        return lru_cache(maxsize=1024)(lambda purchase: list(self._terms(purchase))[::-1])

    def _terms(self, purchase: PriceQuery) -> Iterator[tuple[int, Cost]]:
        if (price := self.price_for(purchase)) is None:
            return
        account = self.account(purchase.provider)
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

    def _own_price(self, purchase: PriceQuery, models: list[str], day: date) -> Price | None:
        group = self.account(purchase.provider).group
        actuals = [(name, group, purchase.service_tier) for name in provider_names(purchase.provider)]
        for origin in ("settings", "imported"):
            for model in (*models, *map(undated, models)):
                listed = self._by_model.get((origin, model), ())
                if fitting := [each for actual in actuals for each in listed if _fits(each, actual, day)]:
                    return max(fitting, key=_rank)
        return None


def book_of(settings: Settings) -> PriceBook:
    """The prices that these settings and their store's imported lists put in force."""
    return PriceBook(
        prices=(*map(_price_of, settings.prices), *imported_prices(settings)),
        accounts={name: _account_of(provider) for name, provider in settings.providers.items()},
        bundled_version=table_version(),
    )


def _narrowing(price: Price) -> tuple[str | None, ...]:
    return price.provider, price.account_group, price.service_tier


def _fits(price: Price, actual: tuple[str | None, ...], day: date) -> bool:
    return (price.effective or "") <= day.isoformat() and all(
        not wanted or wanted.strip().lower() == (found or "").lower()
        for wanted, found in zip(_narrowing(price), actual, strict=True)
    )


def _rank(price: Price) -> tuple[object, ...]:
    narrowed = [bool(each) for each in _narrowing(price)]
    return sum(narrowed), narrowed, price.ranking_day


def _price_of(entry: PriceSettings) -> Price:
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


def _account_of(provider: ProviderSettings) -> AccountTerms:
    url, multiplier = urlsplit(provider.base_url), provider.price_multiplier
    return AccountTerms(
        address=f"{url.scheme}://{url.hostname}",
        multiplier="1" if multiplier is None else plain(Decimal(repr(multiplier))),
        group=provider.account_group,
    )
