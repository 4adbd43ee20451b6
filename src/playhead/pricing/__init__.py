"""What a call cost, at the prices of its own time."""

from playhead.pricing.book import PriceBook, book_of
from playhead.pricing.charge import price_call, quote
from playhead.pricing.lists import lists_folder

__all__ = ["PriceBook", "book_of", "lists_folder", "price_call", "quote"]
