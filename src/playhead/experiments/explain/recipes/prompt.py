"""The subject's request with some of the other recipe's wording."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from playhead.errors import PromptError
from playhead.exchange import PromptUse
from playhead.experiments.explain.recipes.edits import Alignment, Edit
from playhead.experiments.explain.recipes.pieces import Sentence, pieces_of
from playhead.prompts.editing import rerender, with_edit, with_system
from playhead.prompts.template import PromptMessage, Template, parse_template
from playhead.wire import WireApi
from playhead.wire.documents import Object, dump


class PromptDiff(ABC):
    """How two prompts differ. `name` is the prompt's, for people."""

    def __init__(self, name: str, own: Sequence[Sentence], other: Sequence[Sentence]) -> None:
        self.name = name
        self.alignment = Alignment(own, other)
        self.edits, self.layout = self.alignment.edits(), self.alignment.layout()

    @abstractmethod
    def applied(self, api: WireApi, body: Object, rows: Collection[int]) -> Object:
        """The body with these rows taken from the other prompt."""


class SystemPromptDiff(PromptDiff):
    """An application's own system prompt, in which the subject's input stays where it is."""

    def __init__(self, texts: Sequence[str], own: Sequence[Sentence], other: Sequence[Sentence]) -> None:
        super().__init__("the system prompt", own, other)
        self._texts = texts

    def applied(self, api: WireApi, body: Object, rows: Collection[int]) -> Object:
        before, after = self.alignment.texts(()), self.alignment.texts(rows)
        if not self._texts:
            return with_system(api, body, after[0])
        for block, text in after.items():
            if text != before[block]:
                body = with_edit(api, body, self._texts[block].strip(), text) or body
        return body


class TemplateDiff(PromptDiff):
    """Two versions of a registry prompt. Raises PromptError if the variables do not fill them both."""

    def __init__(self, own: Template, other: Template, use: PromptUse, variables: Object) -> None:
        super().__init__(f'the prompt "{use.name}"', _pieces(own), _pieces(other))
        self._own, self._variables = replace(own, params={}), variables
        self._use = replace(use, variables=dump(variables))
        other.render(variables)
        self.edits = self._independent()

    def applied(self, api: WireApi, body: Object, rows: Collection[int]) -> Object:
        return rerender(api, "", body, self._use, self._own, self._mixed(rows))[1]

    def _mixed(self, rows: Collection[int]) -> Template:
        return parse_template(self._own.name, self.alignment.texts(rows)[0])

    def _rendered(self, rows: Iterable[int]) -> tuple[PromptMessage, ...] | None:
        try:
            return self._mixed(set(rows)).render(self._variables)
        except PromptError:
            return None

    def _independent(self) -> list[Edit]:
        """Edits that cannot be made alone, such as the ends of a block, become one. Those with no effect here go."""
        every = {row for edit in self.edits for row in edit}
        ends = self._rendered(()), self._rendered(every)
        edits, bound = list[Edit](), list[int]()
        for edit in self.edits:
            outcomes = self._rendered(edit), self._rendered(every - set(edit))
            if None in outcomes:
                bound += edit
            elif outcomes != ends:
                edits.append(edit)
        return [] if ends[0] == ends[1] else sorted([*edits, tuple(bound)] if bound else edits)


def _pieces(template: Template) -> list[Sentence]:
    pieces = []
    for role, source, line in template.sections:
        first, *rest = pieces_of(source, line=line)
        pieces += [Sentence("\n", f"{role}:", max(line - 1, 1)), first._replace(lead="\n" + first.lead), *rest]
    return pieces
