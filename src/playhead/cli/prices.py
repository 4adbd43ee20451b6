"""The `playhead prices` commands, which show prices and import price lists."""

from collections.abc import Sequence
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal

import typer

from playhead.cli.common import Config, Json, load_shared_settings
from playhead.cli.output import tell, write_json
from playhead.text import counted, one_line

app = typer.Typer(help="See what models cost, and import a gateway's price list.", no_args_is_help=True)


@app.command()
def ls(
    pattern: Annotated[
        str | None, typer.Argument(metavar="PATTERN", help="Part of a model's name, or a pattern such as `gpt-5*`.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="List the bundled prices too, as a pattern does.")] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """List the prices in your settings and imported lists."""
    from playhead.cli.views.prices import price_table
    from playhead.pricing.book import book_of
    from playhead.pricing.bundled import bundled_prices

    prices = list(book_of(load_shared_settings(config)).prices)
    if pattern or everything:
        prices += bundled_prices(datetime.now(UTC))
    if pattern:
        glob = pattern.lower() if "*" in pattern else f"*{pattern.lower()}*"
        prices = [price for price in prices if fnmatchcase(price.model.lower(), glob)]
    if as_json:
        write_json(*(price.to_dict() for price in prices))
    elif prices:
        print(price_table(prices))
    elif pattern:
        tell(f"No price matches {pattern!r}.")
    else:
        tell("You have no prices of your own. `playhead prices ls --all` lists the bundled ones.")


@app.command()
def show(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model, or `provider/model`.")],
    provider: Annotated[str | None, typer.Option(metavar="NAME", help="By default, each of your providers.")] = None,
    at: Annotated[
        str | None, typer.Option(metavar="DATE", help="The day or time of the call. By default, now.")
    ] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Show the price that a call to a model gets, and where it comes from."""
    from playhead.cli.views.prices import offer_details
    from playhead.filters.times import parse_period
    from playhead.pricing.book import book_of
    from playhead.pricing.offers import find_offers

    now = datetime.now(UTC)
    moment = parse_period(at, now)[0] if at else now
    offers = find_offers(book_of(load_shared_settings(config)), model, provider, moment)
    if as_json:
        write_json(offers[0].to_dict() | {"others": [offer.to_dict() for offer in offers[1:]]})
    else:
        print("\n\n".join(map(offer_details, offers)))


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A price list in JSON or CSV.")],
    provider: Annotated[str | None, typer.Option(metavar="NAME", help="Your provider that charges these.")] = None,
    source: Annotated[str | None, typer.Option(metavar="URL", help="Where the list is published.")] = None,
    checked: Annotated[str | None, typer.Option(metavar="DATE", help="When its prices were checked.")] = None,
    version: Annotated[str | None, typer.Option(metavar="TEXT", help="The publisher's version of it.")] = None,
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, typer.Option(case_sensitive=False, help="How to read a date like 01/02/2026.")
    ] = None,
    per: Annotated[
        Literal["token", "1k", "1m"] | None,
        typer.Option(case_sensitive=False, help="What the prices are for, where the list does not say."),
    ] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Import a gateway's dated price list.

    Calls from now on are priced with it. Earlier records keep their cost.
    """
    from playhead.cli.views.prices import price_table
    from playhead.pricing.list_import import import_list
    from playhead.store import file_sync
    from playhead.store.folder import prepare

    settings = load_shared_settings(config)
    prepare(settings)
    done = import_list(
        settings,
        file,
        provider=provider,
        source=source,
        checked=checked,
        version=version,
        date_order=date_order,
        per=per,
    )
    file_sync.refresh(settings, at_once=True)
    if as_json:
        prices = [price.to_dict() for price in done.prices]
        unused = {"skipped": done.skipped, "ignored": done.ignored, "outdated": done.outdated}
        write_json({"added": done.added, "prices": prices} | unused)
        return
    print(price_table(done.prices))
    tell(f"Imported {counted(done.added, 'new price')}, of {len(done.prices):,} in the list.")
    _tell_list("Rows with no model's price were skipped", done.skipped)
    _tell_list("These columns were not used", done.ignored)
    _tell_list("Another list has a later effective date, and so stays in force, for", done.outdated)
    if provider is None and any(price.provider is None for price in done.prices):
        tell("A price with no provider holds at every provider. To import a list for one, add --provider NAME.")


def _tell_list(what: str, items: Sequence[str]) -> None:
    if items:
        tell(f"{what}: {one_line(', '.join(items[:10]))}{', and more' if items[10:] else ''}.")
