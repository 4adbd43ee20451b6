"""Let a call through, divert it or stop it; and count what it cost."""

import logging
import time
from datetime import UTC, datetime
from typing import NamedTuple

from playhead import pricing
from playhead.conversation import Conversation
from playhead.exchange import Exchange
from playhead.filters import parse_filter
from playhead.gateway.budgets.account import Account, Scope
from playhead.gateway.budgets.forecast import forecasts, routed
from playhead.gateway.budgets.ledger import Charge
from playhead.gateway.budgets.periods import period_at
from playhead.gateway.budgets.standing import Standing, standing_of
from playhead.gateway.call import Call, CallRefused
from playhead.prompts.placing import is_chat
from playhead.record import Record
from playhead.settings import Settings
from playhead.wire.reading import read_exchange

log = logging.getLogger("playhead")


class Admission(NamedTuple):
    """Leave to make a call, by way of the route `downgrade` if there is one."""

    downgrade: str | None = None
    warnings: tuple[str, ...] = ()
    scopes: frozenset[Scope] = frozenset()
    """Those that pay wherever the call goes, even if translation makes its record read otherwise."""


class Budgets:
    """The budgets of one set of settings. Belongs to one event loop. A fault of the store fails no call."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._budgets = [(each, Scope(parse_filter(each.where), each.period, each.per)) for each in settings.budgets]
        self._scopes = {scope for _, scope in self._budgets}
        self._prices = pricing.book_of(settings) if self._budgets else None
        self._accounts: dict[Scope, Account] = {}
        self._logged: set[object] = set()

    def __bool__(self) -> bool:
        return bool(self._budgets)

    async def admit(self, call: Call, conversation: Conversation) -> Admission:
        """Raises CallRefused if a spent budget blocks the call at any place that it may go to."""
        routes = self._settings.routes
        possible = forecasts(call, conversation, routes)
        spent = await self._spent(possible)
        # Another model's vectors cannot be compared with those that the application already holds.
        diverting = next((standing for standing in spent if standing.to), None) if is_chat(call.api) else None
        if diverting and diverting.to:
            possible = routed(possible[0], routes[diverting.to])
            spent = [diverting, *[standing for standing in await self._spent(possible) if not standing.to]]
        if blocking := next((standing for standing in spent if standing.action == "block"), None):
            message = f"{blocking} Playhead did not send this call. Wait, or raise limit_usd in playhead.toml."
            raise CallRefused(402, "budget_exceeded", message)
        return Admission(
            downgrade=diverting.to if diverting else None,
            warnings=tuple([str(standing) for standing in spent]),
            scopes=frozenset(scope for scope in self._scopes if all(map(scope.filter.matches, possible))),
        )

    def charge(self, admission: Admission, exchange: Exchange) -> None:
        """Count a finished call, so that the next one, in any process, is judged with it."""
        if self._prices is None or exchange.status is None:
            return
        try:
            reading = read_exchange(exchange)
        except Exception as error:  # A bug in reading must cost neither the reply nor its record.
            log.warning("Budgets cannot count call %s: it could not be read (%s).", exchange.id, type(error).__name__)
            return
        record = reading.record
        scopes = [scope for scope in self._scopes if scope in admission.scopes or scope.filter.matches(record)]
        if not scopes:
            return
        _, cost = pricing.price_call(self._prices, exchange, reading)
        if cost.usd:
            ended_us = exchange.started_us + (exchange.latency_us or 0)
            for scope in scopes:
                self._account(scope, record.created_at).add(Charge(ended_us, cost.usd, scope.holder(record)))
        elif cost.usd is None and record.outcome == "ok":
            model = f"{exchange.provider}/{record.execution.resolved_model}"[:200]
            self._log_once(model, f"Budgets cannot count calls to {model!r}: it has no price. Add it under [[prices]].")

    def charge_reported(self, record: Record) -> None:
        """Count a call that was made elsewhere and has just been stored.

        It is charged as of now, since an account that is open has read the store already.
        """
        for scope in self._scopes:
            if record.cost.usd and scope.filter.matches(record):
                charge = Charge(time.time_ns() // 1000, record.cost.usd, scope.holder(record))
                self._account(scope, record.created_at).add(charge)

    def standings(self) -> list[Standing]:
        """Every allowance that is in use, or one for a budget that has none yet. This reads the store, and blocks."""
        now = datetime.now(UTC)
        for scope in self._scopes:
            self._account(scope, now).load()
        return [
            standing_of(budget, account, holder)
            for budget, scope in self._budgets
            for account in [self._account(scope, now)]
            for holder in sorted(account.holders or {None}, key=account.spent, reverse=True)
        ]

    async def _spent(self, possible: list[Record]) -> list[Standing]:
        """The allowances that match any of these records and are used up."""
        record, found = possible[0], []
        for budget, scope in self._budgets:
            if not any(map(scope.filter.matches, possible)):
                continue
            account, holder = self._account(scope, record.created_at), scope.holder(record)
            await account.refresh()
            if account.spent(holder) >= budget.limit:
                found.append(standing := standing_of(budget, account, holder))
                self._log_once((budget, account.period, holder), f"{standing} It is now {standing.state}.")
        return found

    def _account(self, scope: Scope, moment: datetime) -> Account:
        latest = self._accounts.get(scope)
        if latest and latest.period.start <= moment < latest.period.end:
            return latest
        account = Account(self._settings, scope, period_at(moment, scope.period))
        # A call that began before midnight is charged to a period that is over.
        if latest is None or moment >= latest.period.end:
            self._accounts[scope] = account
        return account

    def _log_once(self, subject: object, message: str) -> None:
        if subject not in self._logged:
            self._logged.add(subject)
            log.warning("%s", message)
