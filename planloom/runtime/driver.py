"""The one place where sync and async differ.

Every node and the scheduler are written once, as coroutines that wait only through a `Driver`. Under
`ainvoke` they are awaited as usual. Under `invoke` the driver blocks where it would have yielded, so the
coroutine never suspends and `run_blocking` finishes it in one step, with no event loop.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import functools
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any, TypeVar

T = TypeVar("T")
Work = Callable[[], Coroutine[Any, Any, T]]
Future = concurrent.futures.Future[T] | asyncio.Future[T]

_ABANDONED = contextvars.ContextVar[tuple[threading.Event, ...]]("planloom_abandoned", default=())


class TimedOutError(TimeoutError):
    """A call passed its time limit, so what it did is unknown."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"timed out after {seconds:.3g} s")


class Driver(ABC):
    is_async: bool

    @abstractmethod
    async def call(
        self,
        sync: Callable[[], T] | None,
        async_: Callable[[], Awaitable[T]] | None,
        timeout: float | None = None,
    ) -> T:
        """Make a call in whichever of its two forms suits, or in the only one that it has."""

    @abstractmethod
    async def wait(self, future: Future[T]) -> T: ...

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    async def method(
        self, target: Any, name: str, *args: Any, timeout: float | None = None, **kwargs: Any
    ) -> Any:
        """Call `target.name` or its twin `target.aname`, as LangChain and LangGraph pair them."""
        sync, async_ = (getattr(target, prefix + name, None) for prefix in ("", "a"))
        return await self.call(
            sync and functools.partial(sync, *args, **kwargs),
            async_ and functools.partial(async_, *args, **kwargs),
            timeout,
        )


class _Blocking(Driver):
    is_async = False

    async def call(
        self,
        sync: Callable[[], T] | None,
        async_: Callable[[], Awaitable[T]] | None,
        timeout: float | None = None,
    ) -> T:
        if sync is None:
            return asyncio.run_coroutine_threadsafe(
                AWAITING.call(None, async_, timeout), shared_loop()
            ).result()
        if timeout is None:
            return sync()
        with _waiting_for(sync) as future:
            if not concurrent.futures.wait([future], timeout).done:
                raise TimedOutError(timeout)
        return future.result()

    async def wait(self, future: Future[T]) -> T:
        return future.result()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class _Awaiting(Driver):
    is_async = True

    async def call(
        self,
        sync: Callable[[], T] | None,
        async_: Callable[[], Awaitable[T]] | None,
        timeout: float | None = None,
    ) -> T:
        try:
            async with asyncio.timeout(timeout) as limit:
                if async_ is not None:
                    return await async_()
                assert sync is not None
                # The loop's own pool has cpu + 4 threads, which would cap max_concurrency unseen.
                with _waiting_for(sync) as future:
                    return await asyncio.wrap_future(future)
        except TimeoutError:
            if timeout is not None and limit.expired():
                raise TimedOutError(timeout) from None
            raise
        except asyncio.CancelledError as error:
            if (current := asyncio.current_task()) is not None and current.cancelling():
                raise
            raise RuntimeError("the call was cancelled from within") from error

    async def wait(self, future: Future[T]) -> T:
        if isinstance(future, asyncio.Future):
            return await future
        if not future.done():
            await _signal_of(future)
        return future.result()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


BLOCKING: Driver = _Blocking()
AWAITING: Driver = _Awaiting()


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that waits only through `BLOCKING`."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    coroutine.close()
    raise RuntimeError("A coroutine suspended in a sync run; it must wait through the driver.")


def _signal_of(future: concurrent.futures.Future[Any]) -> asyncio.Future[None]:
    """Resolves when `future` is done. `asyncio.wrap_future` would write to a socket even from the loop's thread."""
    loop, home = asyncio.get_running_loop(), threading.get_ident()
    signal: asyncio.Future[None] = loop.create_future()

    def resolve() -> None:
        if not signal.done():
            signal.set_result(None)

    def on_done(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody waits any more.
            resolve() if threading.get_ident() == home else loop.call_soon_threadsafe(resolve)

    future.add_done_callback(on_done)
    return signal


def is_abandoned() -> bool:
    """Whether the running sync call, or one around it, has timed out or been cancelled. Only it can end its thread."""
    return any(abandoned.is_set() for abandoned in _ABANDONED.get())


@contextlib.contextmanager
def _waiting_for(call: Callable[[], T]) -> Iterator[concurrent.futures.Future[T]]:
    abandoned = threading.Event()

    def run() -> T:
        _ABANDONED.set((*_ABANDONED.get(), abandoned))
        return call()

    future = in_thread(run)
    try:
        yield future
    finally:
        if not future.done():
            abandoned.set()


def in_thread(call: Callable[[], T]) -> concurrent.futures.Future[T]:
    """Run `call` on a daemon thread, so that one which never returns cannot keep the process alive."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()
    context = contextvars.copy_context()

    def run() -> None:
        try:
            future.set_result(context.run(call))
        except StopIteration as error:  # asyncio cannot carry it, and would wait for ever.
            future.set_exception(RuntimeError(f"StopIteration: {error}"))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="planloom-call", daemon=True).start()
    return future


_loops: list[tuple[asyncio.AbstractEventLoop, threading.Thread]] = []
_loops_lock = threading.Lock()


def shared_loop() -> asyncio.AbstractEventLoop:
    """The loop on which sync runs call async tools. There is one, so that their connections last."""
    with _loops_lock:
        # A forked process inherits the loop without its thread.
        if not _loops or not _loops[-1][1].is_alive():
            loop = asyncio.new_event_loop()
            thread = threading.Thread(target=_serve, args=[loop], name="planloom-loop", daemon=True)
            _loops.append((loop, thread))
            thread.start()
        return _loops[-1][0]


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while not loop.is_closed():
        # asyncio leaves the loop when a task raises these, and every caller would wait for ever.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
