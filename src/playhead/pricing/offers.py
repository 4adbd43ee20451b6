"""What a model costs at each provider, for the `prices` command."""

from datetime import datetime
from typing import Any, NamedTuple

from playhead.errors import PlayheadError
from playhead.pricing.book import AccountTerms, PriceBook, PriceQuery
from playhead.pricing.bundled import bundled_prices
from playhead.pricing.price import Price, model_key


class Offer(NamedTuple):
    """A price, and the providers in the settings that get it with the same account terms."""

    price: Price
    account: AccountTerms
    providers: list[str]

    def to_dict(self) -> dict[str, Any]:
        """As plain JSON values."""
        return self.price.to_dict() | {"multiplier": self.account.multiplier, "applies_to": self.providers}


def find_offers(book: PriceBook, model: str, provider: str | None, at: datetime) -> list[Offer]:
    """A model's prices, the user's own first. If no configured provider has it, those of any provider that does."""
    prefix, _, rest = model.partition("/")
    if provider is None and rest and prefix in book.accounts:
        provider, model = prefix, rest
    offers: list[Offer] = []
    for name in [provider] if provider else book.accounts:
        account = book.account(name)
        if price := book.price_for(PriceQuery(name, account.address, (model,), int(at.timestamp()) // 60)):
            alike = (each for each in offers if each.price == price and each.account.multiplier == account.multiplier)
            if offer := next(alike, None):
                offer.providers.append(name)
            else:
                offers.append(Offer(price, account, [name]))
    if not offers and provider is None:
        offers = [Offer(price, AccountTerms(), []) for price in bundled_prices(at, model_key(model))]
    if not offers:
        raise PlayheadError(
            f"No price is known for {model!r}{f' at {provider}' if provider else ''} on {at:%Y-%m-%d}."
            " Search with `playhead prices ls PATTERN`, or add a [[prices]] entry to playhead.toml."
        )
    return sorted(offers, key=lambda offer: (offer.price.origin == "bundled", offer.price.provider is None))
