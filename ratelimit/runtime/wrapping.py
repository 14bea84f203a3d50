"""Run code before and after any function, and keep its kind: plain, coroutine or generator."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing
from typing import Any, TypeAlias, TypeVar, cast

from ratelimit.runtime.drivers import Pending, run, shielded

F = TypeVar("F", bound=Callable[..., Any])

Leave: TypeAlias = Callable[[], Pending[None]] | None
Enter: TypeAlias = Callable[[tuple[Any, ...], dict[str, Any]], Pending[Leave]]


def is_async(function: object) -> bool:
    """Whether calling it gives a coroutine, also through `partial` or `__call__`."""
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


def guarded(function: F, enter: Enter) -> F:
    """`enter` gets each call's arguments, and may return what to do when the call is over."""
    if not callable(function):
        raise TypeError(f"this decorator goes on a function, not on {function!r}")

    def plain(*args: object, **kwargs: object) -> object:
        leave = run(enter(args, kwargs))
        try:
            return function(*args, **kwargs)
        finally:
            if leave:
                run(leave())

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
                step = anext(items)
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
