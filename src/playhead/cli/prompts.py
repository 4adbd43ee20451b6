"""The `playhead prompts` commands, which show, render and compare versions of prompts."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from playhead.cli.common import Config, Json, current_store, load_shared_settings
from playhead.cli.output import display, tell, write_json, write_result
from playhead.errors import PromptError
from playhead.files import report_os_errors
from playhead.text import safe

if TYPE_CHECKING:
    from playhead.prompts.registry import Registry
    from playhead.prompts.template import Template

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Look at prompt files and their old versions.")

_FIELDS = ("name", "version", "model", "description", "params", "variables")
_WHICH = "A version's label, or the start of its hash."
Name = Annotated[str, typer.Argument(metavar="NAME", help="A prompt's name.")]
Versioned = Annotated[str, typer.Argument(metavar="NAME", help="A prompt's name, or NAME@VERSION.")]
VersionArgument = Annotated[str | None, typer.Argument(metavar="VERSION", help=f"{_WHICH} By default, today's file.")]
VersionOption = Annotated[str | None, typer.Option("--version", metavar="VERSION", help="The same as VERSION.")]


@app.command()
def ls(as_json: Json = False, config: Config = None) -> None:
    """List the prompts, with those whose file is broken or gone."""
    from playhead.cli.views.prompts import prompts_view

    registry = _open_registry(config)
    rows = [_summarize(registry, name) for name in sorted({*registry.names(), *registry.archived_names()})]
    if as_json:
        write_json(*rows)
    elif rows:
        display(prompts_view(rows))
    else:
        tell(f"There are no prompts in {registry.folder}. Write one there, as NAME.md.")


@app.command()
def show(
    name: Versioned,
    version: VersionArgument = None,
    option: VersionOption = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Print a prompt's file, as it is or as it was."""
    registry = _open_registry(config)
    template = registry.resolve(name, version, option)
    warnings = _warn_of_reused_labels(registry, template.name)
    if as_json:
        write_json(_describe(template) | {"text": template.text, "warnings": warnings})
    else:
        print(safe(template.text), end="")


@app.command()
def render(
    name: Versioned,
    version: VersionArgument = None,
    option: VersionOption = None,
    pairs: Annotated[
        list[str] | None, typer.Option("--var", metavar="KEY=VALUE", help="One variable, as text. Repeatable.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option("--vars", metavar="FILE", help="Variables as a JSON object. --var wins.")
    ] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Print the messages that a prompt makes of some variables. No model is called."""
    from playhead.wire.json_values import clean

    template = _open_registry(config).resolve(name, version, option)
    variables = clean((_read_variables(file) if file else {}) | dict(map(_parse_variable, pairs or ())))
    messages = template.render(variables)
    listed = [{"role": role, "content": text} for role, text in messages]
    shown = safe("\n\n".join(f"{role}:\n{text}" for role, text in messages))
    write_result(_describe(template) | {"variables": variables, "messages": listed}, shown, as_json=as_json)


@app.command()
def diff(
    name: Name,
    old: Annotated[str | None, typer.Argument(metavar="OLD", help=f"{_WHICH} By default, the previous.")] = None,
    new: Annotated[str | None, typer.Argument(metavar="NEW", help="Likewise. By default, today's file.")] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Show the lines that differ between two versions of a prompt."""
    from playhead.cli.views.prompts import diff_lines, diff_view

    registry = _open_registry(config)
    after = registry.get(name, new, drafts=True)
    before = registry.get(name, old, drafts=True) if old else registry.previous(after)
    lines = diff_lines(before, after)
    if as_json:
        write_json({"old": _describe(before), "new": _describe(after), "diff": "\n".join(lines)})
    elif lines:
        display(diff_view(lines))
    else:
        tell("The two versions have the same text.")


@app.command()
def log(name: Name, as_json: Json = False, config: Config = None) -> None:
    """List a prompt's versions, newest first, with when each was first used and by how many calls."""
    from playhead.cli.views.prompts import log_view
    from playhead.store.prompts import count_calls

    registry = _open_registry(config)
    history = registry.history(name)
    if not history:
        registry.get(name)  # Raises the reason.
    _warn_of_reused_labels(registry, name)
    with current_store(config) as store:
        calls = count_calls(store, [template for template, _ in history])
    rows = [
        _describe(template)
        | {"current": bool(registry.on_file(name, template.hash)), "first_used": used, "calls": calls[template.hash]}
        | {"saved": registry.is_saved(template)}
        for template, used in reversed(history)
    ]
    if as_json:
        write_json(*rows)
    else:
        display(log_view(rows))


@app.command()
def approve(
    name: Name,
    template_hash: Annotated[str, typer.Argument(metavar="HASH", help="The start of a hash from `prompts log`.")],
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Confirm that an old text was saved in the prompts folder, so that calls pinned to its version get it."""
    from playhead.prompts.template import HASH_PREFIX

    registry = _open_registry(config)
    template = registry.get(name, HASH_PREFIX + template_hash.removeprefix(HASH_PREFIX), drafts=True)
    registry.approve(template)
    if as_json:
        write_json(_describe(template))
    else:
        tell(f"Calls pinned to version {template.version} of {name} get this text, unless today's file has that label.")


def _open_registry(config: Path | None) -> "Registry":
    from playhead.store.prompts import open_registry

    return open_registry(load_shared_settings(config), strict=True)


def _describe(template: "Template") -> dict[str, Any]:
    return {field: getattr(template, field) for field in _FIELDS} | {"template_hash": template.hash}


def _summarize(registry: "Registry", name: str) -> dict[str, Any]:
    history = registry.history(name)
    blank = dict.fromkeys((*_FIELDS, "template_hash"))
    row = blank | {
        "name": name,
        "versions": len(history),
        "warnings": _warn_of_reused_labels(registry, name),
        "error": None,
    }
    row["imported"] = registry.is_imported(name)
    try:
        return row | _describe(history[-1].template if row["imported"] else registry.get(name))
    except PromptError as error:
        tell(f"Warning: {error}")
        return row | {"error": str(error)}


def _warn_of_reused_labels(registry: "Registry", name: str) -> list[str]:
    warnings = list(registry.reused_labels(name).values())
    for warning in warnings:
        tell(f"Warning: {warning}")
    return warnings


def _parse_variable(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (equals and key.strip()):
        raise PromptError(f"--var {text[:100]!r} sets nothing. Write KEY=VALUE.")
    return key.strip(), value


def _read_variables(file: Path) -> dict[str, Any]:
    from playhead.wire.json_values import parse_object

    with report_os_errors("read", file, PromptError):
        variables = parse_object(file.read_bytes())
    if variables is None:
        raise PromptError(f'{file} holds no JSON object. Write the variables like {{"question": "..."}}.')
    return variables
