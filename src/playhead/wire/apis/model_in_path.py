"""What the APIs share whose path names the model, and says whether the reply is streamed."""

import re
from urllib.parse import quote, unquote

from playhead.wire.apis.base import WireApi
from playhead.wire.json_values import Object


class ModelInPath(WireApi):
    model_in_path: re.Pattern[str]
    """Its first group finds the model in a path."""
    safe_in_model = ""
    """The characters of a model's name that the SDK does not escape."""
    verbs: tuple[str, str]
    """How a path ends for a whole reply, and for a stream."""

    def model_of(self, path: str, body: Object) -> str | None:
        found = self.model_in_path.search(path.partition("?")[0])
        return unquote(found[1]) if found else None

    def with_model(self, path: str, body: Object, model: str) -> tuple[str, Object]:
        if found := self.model_in_path.search(path.partition("?")[0]):
            name = quote(model, safe=self.safe_in_model, errors="replace")
            path = path[: found.start(1)] + name + path[found.end(1) :]
        return path, body

    def with_stream(self, path: str, body: Object) -> tuple[str, Object]:
        return _replace_verb(path, *self.verbs), body

    def without_stream(self, path: str, body: Object) -> tuple[str, Object]:
        return _replace_verb(path, *reversed(self.verbs)), body

    def _asks_for_stream(self, path: str, body: Object) -> bool:
        return path.partition("?")[0].rstrip("/").endswith(self.verbs[1])


def _replace_verb(path: str, old: str, new: str) -> str:
    bare, mark, query = path.partition("?")
    bare = bare.rstrip("/")
    return bare.removesuffix(old) + new + mark + query if bare.endswith(old) else path
