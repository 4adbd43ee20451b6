"""Decide whether budgets allow, downgrade or block a call, and charge them for it afterwards."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from typing import Literal, NamedTuple, cast
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from playhead.conversation import Conversation
from playhead.exchange import Exchange, Headers, Labels
from playhead.filters import Filter, parse_filter
from playhead.gateway.budgets import costs
from playhead.gateway.budgets.costs import Amount, RelayedRequest
from playhead.gateway.budgets.ledger import Charge, period_at
from playhead.gateway.budgets.spend import PeriodSpend, Scope
from playhead.gateway.call import Call, CallRefused
from playhead.gateway.response_buffer import ResponseBuffer
from playhead.pricing.book import PriceBook, book_of
from playhead.record import Api, Execution, Prompt, Record
from playhead.settings import Settings
from playhead.settings.schema import BudgetSettings, RouteSettings
from playhead.wire import APIS
from playhead.wire.masking.mask import mask_labels
from playhead.wire.parse import read_exchange
from playhead.wire.scenario import fingerprint

State = Literal["ok", "warning", "downgrading", "blocking"]

_WHEN_SPENT: dict[str, State] = {"warn": "warning", "downgrade": "downgrading", "block": "blocking"}

log = logging.getLogger("playhead")

WARNING_HEADER = "x-playhead-warning"
_MOST_MODELS = 1000

# Each request that reports calls has budgets of its own, and should not open a connection to the fleet for them.
_reporting_accounts: WeakValueDictionary[object, PeriodSpend] = WeakValueDictionary()


def forecast_records(
    call: Call, labels: Labels, conversation: Conversation, routes: Mapping[str, RouteSettings]
) -> list[Record]:
    """Make a provisional record for each target that may answer the call, to try the budgets' filters on."""
    use, model = call.prompt, conversation.model
    record = Record(
        id="",
        created_at=datetime.now(UTC),
        api=call.api.name,
        kind=call.origin.kind,
        outcome="ok",
        prompt=Prompt(name=use.name, version=use.version, hash="") if use else Prompt(hash=""),
        execution=Execution(
            requested_model=call.requested_model or model,
            resolved_model=model,
            provider=call.provider,
            stream=conversation.stream,
        ),
        session=labels.session,
        user=labels.user,
        release=labels.release,
        scenario=labels.scenario or (use.name if use else fingerprint(call.api.name, conversation)),
        tags=labels.tags,
    )
    found = [_sent_to(record, call.target.provider, call.target.model or model)] if call.target else []
    if route := routes.get(call.route or (call.routable and model) or ""):
        found += forecast_route(record, route)
    return found or [record]


def forecast_relayed(request: RelayedRequest, labels: Labels) -> Record:
    """Make a provisional record for a request that leaves none, to try the budgets' filters on."""
    model = request.model
    owners = (api.name for api in APIS.values() if api.relayed_path and api.relayed_path in request.endpoint)
    return Record(
        id="",
        created_at=datetime.now(UTC),
        api=next(owners, cast(Api, "other")),
        kind="call",
        outcome="ok",
        prompt=Prompt(hash=""),
        execution=Execution(
            requested_model=model, resolved_model=model, provider=request.provider, stream=request.is_stream
        ),
        session=labels.session,
        user=labels.user,
        release=labels.release,
        scenario=labels.scenario or "",
        tags=labels.tags,
    )


def forecast_route(record: Record, route: RouteSettings) -> list[Record]:
    return [_sent_to(record, provider, model) for provider, model in route.places]


def _sent_to(record: Record, provider: str, model: str | None) -> Record:
    return replace(record, execution=replace(record.execution, provider=provider, resolved_model=model))


class BudgetStatus(msgspec.Struct, frozen=True, kw_only=True):
    """A budget's spending and state in the present period. `holder` is its user, session or scenario, as `per` says."""

    name: str
    where: str
    period: str
    per: str | None
    holder: str | None
    action: str
    to: str | None
    spent_usd: Decimal
    estimated_usd: Decimal
    """The part of `spent_usd` that is for calls whose cost no record holds."""
    limit_usd: Decimal
    state: State
    resets_at: datetime

    def __str__(self) -> str:
        whose = ""
        if self.per:
            whose = f" for {self.per} {self.holder[:100]!r}" if self.holder else f" for calls with no {self.per}"
        estimate = ""
        if self.estimated_usd:
            estimate = f" Of that, ${self.estimated_usd.normalize():f} is estimated, for calls with no recorded cost."
        return (
            f"Budget {self.name!r}{whose} has spent ${self.spent_usd.normalize():f} of its"
            f" ${self.limit_usd.normalize():f} a {self.period}, and resets at {self.resets_at:%Y-%m-%d %H:%M} UTC."
            f"{estimate}"
        )


def make_status(budget: BudgetSettings, account: PeriodSpend, holder: str | None) -> BudgetStatus:
    total = account.total(holder)
    spent = total.recorded + total.estimated
    return BudgetStatus(
        name=budget.title,
        where=budget.where,
        period=budget.period,
        per=budget.per,
        holder=holder,
        action=budget.action,
        to=budget.to,
        spent_usd=spent,
        estimated_usd=total.estimated,
        limit_usd=budget.limit,
        state="ok" if spent < budget.limit else _WHEN_SPENT[budget.action],
        resets_at=account.period.end,
    )


class Admission(NamedTuple):
    """Permission to make a call, through the route `downgrade` if there is one."""

    downgrade: str | None = None
    warnings: tuple[str, ...] = ()
    scopes: frozenset[Scope] = frozenset()
    """Those that pay wherever the call goes, even if translation makes its record read otherwise."""
    forecast: Record | None = None

    @property
    def headers(self) -> tuple[tuple[str, str], ...]:
        return tuple([(WARNING_HEADER, ascii(warning)[1:-1]) for warning in self.warnings])


Decision = Callable[[bool], Admission | None]
"""Decides on one call, or raises CallRefused. Unless it is told that it may wait, it gives None in place of waiting."""


async def decide(decision: Decision) -> Admission:
    """Make a decision, and do any waiting off the event loop."""
    return decision(False) or await asyncio.to_thread(decide_blocking, decision)


def decide_blocking(decision: Decision) -> Admission:
    admission = decision(True)
    assert admission is not None
    return admission


def refusal_by(reason: object) -> CallRefused:
    message = f"{reason} Playhead did not send this call. Wait, or raise limit_usd in playhead.toml."
    return CallRefused(402, "budget_exceeded", message)


class Budgets:
    """The budgets of one set of settings. Safe across threads and `fork`. A fault of the store fails no call."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._budgets = [(each, Scope(parse_filter(each.where), each.period, each.per)) for each in settings.budgets]
        self._scopes = {scope for _, scope in self._budgets}
        self._prices = book_of(settings) if self._budgets else PriceBook()
        self._keys = settings.provider_keys
        self._accounts: dict[tuple[int, Scope], PeriodSpend] = {}
        self._served_as: dict[tuple[str | None, str | None], str] = {}
        self._logged: set[object] = set()

    def __bool__(self) -> bool:
        return bool(self._budgets)

    async def admit(self, call: Call, conversation: Conversation) -> Admission:
        return await decide(self.for_call(call, conversation))

    def for_call(self, call: Call, conversation: Conversation) -> Decision:
        """Return the decision on a call. It is refused if a used-up budget blocks any target that it may go to."""
        labels = self._as_recorded(call.labels, conversation.user, call.headers, call.secrets)
        possible = forecast_records(call, labels, conversation, self._settings.routes)
        # Another model's vectors cannot be compared with those that the application already holds.
        return partial(self._admit, possible, not call.api.is_embedding, False)

    def for_relayed(self, request: RelayedRequest, labels: Labels, headers: Headers) -> Decision:
        """Return the decision on a relayed request. A job that names no model, such as a batch, may use any."""
        record = forecast_relayed(request, self._as_recorded(labels, request.user, headers))
        return partial(self._admit, [record], False, request.starts_job and not record.execution.resolved_model)

    def charge(self, admission: Admission, exchange: Exchange) -> None:
        """Count a finished call, so that the next one, in any process, is judged with it."""
        record = admission.forecast
        try:
            reading = read_exchange(exchange)
            record = reading.record
            if (served := record.execution.served_model) and len(self._served_as) < _MOST_MODELS:
                self._served_as[record.execution.provider, record.execution.resolved_model] = served
            if not admission.scopes and not any(scope.filter.matches(record) for scope in self._scopes):
                return
            amount = costs.cost_of_exchange(self._prices, exchange, reading)
        except Exception as error:  # A bug in reading must cost neither the reply nor its record.
            log.warning(
                "Budgets count an estimate for call %s: it is unreadable (%s).", exchange.id, type(error).__name__
            )
            amount = Amount(estimated=costs.UNMEASURED_CALL)
        if record:
            self._add(admission, record, amount, exchange.started_us + (exchange.latency_us or 0))

    def charge_relayed(self, admission: Admission, request: RelayedRequest, status: int | None, reply: bytes) -> None:
        """Count a call that leaves no record or, given a background call's result, correct its estimate."""
        if admission.forecast:
            amount = costs.cost_of_relayed(self._prices, request, status, reply)
            self._add(admission, admission.forecast, amount, time.time_ns() // 1000)
        elif (job := request.job) and (result := costs.cost_of_result(self._prices, request, reply)):
            for scope in self._scopes:
                self._account(scope, datetime.now(UTC)).settle(job, result.estimated)

    def charge_reported(self, record: Record) -> None:
        """Count a call that was made elsewhere and has just been stored.

        It is charged as of now, since an account that is open has read the store already.
        """
        amount = costs.cost_of_record(self._prices, record)
        for scope in self._scopes:
            if (amount.recorded or amount.estimated) and scope.filter.matches(record):
                account = self._account(scope, record.created_at)
                place = self._settings.store_path, self._settings.store.database, scope, account.period
                charge = Charge(time.time_ns() // 1000, amount.recorded, scope.holder(record), amount.estimated)
                _reporting_accounts.setdefault(place, account).add(charge)

    def flush(self) -> None:
        """Before the process ends, give the rest of a fleet its last charges."""
        for (pid, _), account in list(self._accounts.items()):
            if pid == os.getpid():
                account.flush()

    def standings(self) -> list[BudgetStatus]:
        """Return the status of each budget for each of its holders. This reads the store, and blocks."""
        now = datetime.now(UTC)
        for scope in self._scopes:
            self._account(scope, now).load()
        return [
            make_status(budget, account, holder)
            for budget, scope in self._budgets
            for account in [self._account(scope, now)]
            for holder in sorted(account.holders or {None}, key=account.spent, reverse=True)
        ]

    def _as_recorded(self, labels: Labels, user: str | None, headers: Headers, secrets: tuple[str, ...] = ()) -> Labels:
        """Mask labels as the record will, since spending is counted under the stored name.

        `user` is the one that the body names, where masking keeps the length.
        """
        masked = mask_labels(replace(labels, user=labels.user or user), headers, self._keys + secrets)
        return replace(masked, user="*" * len(user)) if user and not labels.user and masked.user != user else masked

    def _admit(self, possible: list[Record], can_divert: bool, any_model: bool, wait: bool) -> Admission | None:
        if (spent := self._find_used_up(possible, any_model, wait)) is None:
            return None
        diverting = next((status for status in spent if status.to), None) if can_divert else None
        if diverting and diverting.to:
            possible = forecast_route(possible[0], self._settings.routes[diverting.to])
            if (spent := self._find_used_up(possible, any_model, wait)) is None:
                return None
            spent = [diverting, *[status for status in spent if not status.to]]
        if blocking := next((status for status in spent if status.action == "block"), None):
            raise refusal_by(blocking)
        paying = [scope for scope in self._scopes if all(map(_filter_of(scope, any_model).matches, possible))]
        return Admission(
            downgrade=diverting.to if diverting else None,
            warnings=tuple([str(status) for status in spent]),
            scopes=frozenset(paying),
            forecast=possible[0],
        )

    def _find_used_up(self, possible: list[Record], any_model: bool, wait: bool) -> list[BudgetStatus] | None:
        """Return the used-up budgets that match any of these records, or None if knowing that takes a wait."""
        record, found = possible[0], []
        possible = [*possible, *filter(None, map(self._as_last_served, possible))]
        for budget, scope in self._budgets:
            if not any(map(_filter_of(scope, any_model).matches, possible)):
                continue
            account, holder = self._account(scope, record.created_at), scope.holder(record)
            if not account.refresh(holder, wait=wait):
                return None
            if account.spent(holder) >= budget.limit:
                found.append(status := make_status(budget, account, holder))
                self._log_once((budget, account.period, holder), f"{status} It is now {status.state}.")
        return found

    def _as_last_served(self, record: Record) -> Record | None:
        """Return the record with the dated model name that the last reply revealed, which a budget may name."""
        route = record.execution
        served = self._served_as.get((route.provider, route.resolved_model), route.resolved_model)
        return (
            None if served == route.resolved_model else replace(record, execution=replace(route, served_model=served))
        )

    def _add(self, admission: Admission, record: Record, amount: Amount, ended_us: int) -> None:
        scopes = [scope for scope in self._scopes if scope in admission.scopes or scope.filter.matches(record)]
        for scope in scopes if amount.recorded or amount.estimated else ():
            charge = Charge(ended_us, amount.recorded, scope.holder(record), amount.estimated, amount.job)
            self._account(scope, record.created_at).add(charge)
        if scopes and amount.unpriced:
            model = f"{record.execution.provider}/{record.execution.resolved_model}"[:200]
            advice = "Add it under [[prices]], with rates of 0 if it is free."
            self._log_once(model, f"{model!r} has no price, so budgets count a high estimate for it. {advice}")

    def _account(self, scope: Scope, moment: datetime) -> PeriodSpend:
        # A forked child has its parent's accounts, but not their threads.
        key = os.getpid(), scope
        latest = self._accounts.get(key)
        if latest and latest.period.start <= moment < latest.period.end:
            return latest
        limits = [budget.limit for budget, own in self._budgets if own == scope]
        account = PeriodSpend(self._settings, scope, period_at(moment, scope.period), limits)
        if latest is None:
            return self._accounts.setdefault(key, account)
        # A call that began before midnight is charged to a period that is over.
        if moment >= latest.period.end:
            self._accounts[key] = account
        return account

    def _log_once(self, subject: object, message: str) -> None:
        if subject not in self._logged:
            self._logged.add(subject)
            log.warning("%s", message)


class RelayMeter:
    """Watches the reply to a request that leaves no record, and charges for it once."""

    def __init__(self, budgets: Budgets, admission: Admission, request: RelayedRequest, limit: int) -> None:
        self.buffer = ResponseBuffer(limit)
        self._charge: Callable[..., None] | None = partial(budgets.charge_relayed, admission, request)

    def add(self, data: bytes, *, last: bool = False) -> None:
        """Add a part of the reply. Callers hang up at a stream's last event, so the charge comes before that."""
        if self.buffer.add(data).rstrip().endswith(b"data: [DONE]") or last:
            self.finish()

    def finish(self) -> None:
        charge, self._charge = self._charge, None
        if charge:
            charge(self.buffer.status, self.buffer.body)

    abandon = finish

    def absorb_error(self, error: BaseException) -> bool:
        """Never hide an error in reading. What has arrived is charged when the reply is closed."""
        return False

    def fail(self, code: str) -> None:
        """End with a failure, which is charged only if the provider may have been working on the call."""
        if self.buffer.status is None and code != "upstream_timeout":
            self._charge = None
        self.finish()


def _filter_of(scope: Scope, any_model: bool) -> Filter:
    return Filter(tuple([term for term in scope.filter.terms if term.field != "model"])) if any_model else scope.filter
