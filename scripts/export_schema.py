"""Write docs/export.schema.json from the structs of the export format."""

import json
from pathlib import Path

import msgspec

from playhead.store.jsonl_schema import ExportLine


def schema():
    """The JSON Schema of a line."""
    heading = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "A line of a Playhead export"}
    return heading | msgspec.json.schema(ExportLine)


if __name__ == "__main__":
    file = Path(__file__).parents[1] / "docs" / "export.schema.json"
    file.write_text(json.dumps(schema(), indent=2) + "\n", encoding="utf-8", newline="\n")
