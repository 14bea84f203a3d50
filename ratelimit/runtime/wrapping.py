"""Run code before and after any function, and keep its kind: plain, coroutine or generator."""

import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, aclosing
from typing import Any, TypeAlias, TypeVar, cast

from ratelimit.runtime.drivers import Pending, run, shielded

F = TypeVar("F", bound=Callable[..., Any])

Leave: TypeAlias = Callable[[], Pending[None]] | None
Enter: TypeAlias = Callable[[tuple[Any, ...], dict[str, Any]], Pending[Leave]]

# What a call may return while its work is still to come.
_DEFERRED = (
    Coroutine,
    Generator,
    AsyncGenerator,
    AbstractContextManager,
    AbstractAsyncContextManager,
)


def is_async(function: object) -> bool:
    """Whether calling it gives a coroutine, also through `partial` or `__call__`."""
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


def _defers(function: object) -> bool:
    generates = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    return generates or is_async(function)


def _first_step(items: AsyncGenerator[object, object]) -> Awaitable[object]:
    """Start a generator that its wrapper will close. The loop would close both at once."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return anext(items)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def guarded(function: F, enter: Enter) -> F:
    """`enter` gets each call's arguments, and may return what to do when the call is over."""
    if not callable(function):
        raise TypeError(f"this decorator goes on a function, not on {function!r}")
    may_defer = _defers(inspect.unwrap(function))

    def plain(*args: object, **kwargs: object) -> object:
        leave = run(enter(args, kwargs))
        try:
            result = function(*args, **kwargs)
        finally:
            if leave:
                run(leave())
        if leave and may_defer and isinstance(result, _DEFERRED):
            raise TypeError(
                f"{function!r} returns before it does its work, so a lock or a slot cannot cover "
                "that. Put this decorator directly above the `def`, below the others."
            )
        return result

    def generator(*args: object, **kwargs: object) -> Generator[object, object, object]:
        leave = run(enter(args, kwargs))
        try:
            return (yield from function(*args, **kwargs))
        finally:
            if leave:
                run(leave())

    async def coroutine(*args: object, **kwargs: object) -> object:
        leave = await enter(args, kwargs)
        try:
            return await function(*args, **kwargs)
        finally:
            if leave:
                await shielded(leave())

    async def async_generator(*args: object, **kwargs: object) -> AsyncGenerator[object, object]:
        leave = await enter(args, kwargs)
        try:
            async with aclosing(function(*args, **kwargs)) as items:
                # What `yield from` does, which async generators lack.
                step = _first_step(items)
                while True:
                    try:
                        item = await step
                    except StopAsyncIteration:
                        return
                    try:
                        step = items.asend((yield item))
                    except GeneratorExit:
                        raise
                    except BaseException as error:
                        step = items.athrow(error)
        finally:
            if leave:
                await shielded(leave())

    wrapper: Callable[..., object] = plain
    if inspect.isasyncgenfunction(function):
        wrapper = async_generator
    elif inspect.isgeneratorfunction(function):
        wrapper = generator
    elif is_async(function):
        wrapper = coroutine
    return cast(F, functools.wraps(function)(wrapper))
