"""What a call cost, at the prices of its own time."""

from playhead.pricing.book import PriceBook, book_of, lists_folder
from playhead.pricing.cost import price_call, quote

__all__ = ["PriceBook", "book_of", "lists_folder", "price_call", "quote"]
