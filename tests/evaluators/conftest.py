import pytest

from playhead.evaluators import definitions_of
from playhead.settings import load_settings

from support.project import CHAT
from support.replies import chat_reply, question


@pytest.fixture
def define(project):
    """Lists evaluators in the settings, each given as the inside of an inline table, and gives their definitions."""

    def define(*tables):
        project.configure()
        listed = ",\n".join(f"{{ {table} }}" for table in tables)
        providers = (project.path / "playhead.toml").read_text(encoding="utf-8")
        project.write("playhead.toml", f"evaluators = [{listed}]\n{providers}")
        return definitions_of(load_settings())

    return define


@pytest.fixture
def evaluate(provider, project):
    """The evaluation in the record of one call through the gateway."""

    def evaluate(reply, request=None, *, path=CHAT, status=200):
        provider.replies(chat_reply(reply) if isinstance(reply, str) else reply, status)
        with project.gateway() as gateway:
            return gateway.record(gateway.call(request or question(), path).id)["evaluation"]

    return evaluate
