"""Write docs/export.schema.json from the structs of the export format."""

import json
from pathlib import Path

from playhead.formats.jsonl_schema import schema

if __name__ == "__main__":
    file = Path(__file__).parents[1] / "docs" / "export.schema.json"
    file.write_text(json.dumps(schema(), indent=2) + "\n", encoding="utf-8", newline="\n")
