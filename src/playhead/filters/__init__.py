"""The filter language, which commands, settings, the API and the pages share. See docs/records.md."""

from playhead.filters.parse import FIELDS, MAX_LENGTH, MAX_TERMS, FilterField, parse_filter
from playhead.filters.terms import Filter, Term
from playhead.filters.times import parse_duration

__all__ = ["FIELDS", "MAX_LENGTH", "MAX_TERMS", "Filter", "FilterField", "Term", "parse_duration", "parse_filter"]
