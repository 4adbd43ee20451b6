import pytest

SUPPORT = """---
version: v1
model: m
temperature: 0.2
max_tokens: 50
---
system:
Quote the policy.
user:
{{ question }}
"""


@pytest.fixture
def support(project):
    """Writes prompts/support.md, and gives a function that replaces parts of it."""
    file = project.write("prompts/support.md", SUPPORT)

    def edit(*swaps):
        text = SUPPORT
        for old, new in swaps:
            text = text.replace(old, new)
        file.write_text(text, encoding="utf-8")

    edit.text = SUPPORT
    return edit


@pytest.fixture
def ask(gateway, support):
    def call(question="Why?", body=None, **field):
        field = {"prompt": "support", "variables": {"question": question}} | field
        return gateway.call({"playhead": field} | (body or {}))

    return call
