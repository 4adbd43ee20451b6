"""`@playhead.tool`. Marking a function imports nothing more; its first call does."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, overload

_F = TypeVar("_F", bound=Callable[..., Any])


@overload
def tool(function: _F, /) -> _F: ...
@overload
def tool() -> Callable[[_F], _F]: ...
def tool(function: Any = None, /) -> Any:
    """Mark a function whose effects must not repeat, such as paying a refund. Put it below a framework's decorator.

    Live, it runs and its result is recorded. Under playback, `test --via` or a fork it never runs: it gives the
    recorded result for the same arguments, and with none it raises `ToolNotRecorded`, and the trial is unknown.
    """
    if function is None:
        return tool
    if isinstance(function, staticmethod | classmethod):
        return type(function)(tool(function.__func__))
    if not (inspect.isroutine(function) or isinstance(function, functools.partial)):
        raise TypeError(
            f"@playhead.tool takes a function, not a {type(function).__name__}. Put it directly above the def."
        )
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("@playhead.tool cannot record a generator. Mark the function that has the effect.")
    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(inspect.unwrap(function))
    return functools.wraps(function)((_wrap_async if is_async else _wrap)(function))


def _wrap(function: Callable[..., Any]) -> Callable[..., Any]:
    def marked(*args: Any, **kwargs: Any) -> Any:
        from playhead.client.tool_call import ToolInvocation

        call = ToolInvocation(function, args, kwargs)
        if not call.may_run():
            return call.play()
        try:
            value = function(*args, **kwargs)
        except Exception as error:
            call.record(error, raised=True)
            raise
        call.record(value)
        return value

    return marked


def _wrap_async(function: Callable[..., Any]) -> Callable[..., Any]:
    async def marked(*args: Any, **kwargs: Any) -> Any:
        from playhead.client.tool_call import ToolInvocation

        call = ToolInvocation(function, args, kwargs)
        if not await _off_the_loop(call.may_run):
            return call.play()
        try:
            value = function(*args, **kwargs)
            value = await value if inspect.isawaitable(value) else value
        except Exception as error:
            await _off_the_loop(functools.partial(call.record, error, raised=True))
            raise
        await _off_the_loop(functools.partial(call.record, value))
        return value

    return marked


async def _off_the_loop(work: Callable[[], Any]) -> Any:
    import asyncio

    try:
        pending = asyncio.get_running_loop().run_in_executor(None, work)
    except RuntimeError:  # The loop is another library's, or is shutting down.
        return work()
    return await pending
