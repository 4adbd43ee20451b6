"""An audit as one HTML page."""

from typing import TYPE_CHECKING, Any

import msgspec
from markupsafe import Markup

from playhead.conversation import Text
from playhead.experiments.html import templates
from playhead.json_output import plain, to_json
from playhead.text import UNKNOWN, counted, format_duration, format_money, format_size, safe

if TYPE_CHECKING:
    from playhead.maintenance.audit import Audit


def audit_html(audit: "Audit") -> str:
    environment = templates("playhead.maintenance")
    environment.finalize = _shown
    environment.filters |= {"json": _json, "plain": plain, "counted": counted}
    environment.filters |= {"duration": format_duration, "money": format_money, "size": format_size}
    environment.tests["text"] = lambda part: isinstance(part, Text)
    return environment.get_template("audit.html").render(audit=audit, record=audit.record)


def _shown(value: Any) -> Any:
    """Characters that are invisible, or that reorder text, are spelled out."""
    if value is None:
        return UNKNOWN
    return safe(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _json(value: Any) -> str:
    return msgspec.json.format(to_json(value), indent=0).decode()
