"""One GPU's view of a driver library, with every status checked."""

import ctypes
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from ...toolchain.host import on_fork
from ..device import DeviceUnavailableError
from . import abi

_OUT_OF_MEMORY = 2  # in HIP and in CUDA


class DriverError(OSError):
    """A HIP or CUDA call failed."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.kind = "out_of_memory" if status == _OUT_OF_MEMORY else "driver"


@dataclass(frozen=True)
class Dialect:
    """Where the two APIs differ in a name or a number only."""

    name: Literal["hip", "cuda"]
    oldest: str  # the first release with all the calls that we make
    current_type: type[ctypes.c_int] | type[ctypes.c_void_p]  # a thread's GPU is an index in HIP, a context in CUDA
    get_current: str
    set_current: str
    memory_type_host: int
    memory_type_array: int
    texture_array_flags: int
    surface_array_flags: int
    older_names: Mapping[str, str] = field(default_factory=dict, compare=False)  # for symbols that a library lacks


class Driver:
    """Calls a library's functions by their keys in `abi.FUNCTIONS`."""

    def __init__(self, library: ctypes.CDLL, dialect: Dialect) -> None:
        self.dialect = dialect
        self.is_inherited = False  # through `fork`, which copies none of the library's threads or GPU mappings
        _drivers.add(self)
        self._library = library
        self._symbols = {
            key: symbol for key, function in abi.FUNCTIONS.items() if (symbol := getattr(function, dialect.name))
        }
        self._functions: dict[str, Any] = {}
        for key in self._symbols:
            if key not in abi.QUERIES:
                self._typed(key)

    def _typed(self, key: str) -> Any:
        if (function := self._functions.get(key)) is None:
            function = self.untyped(key)
            function.argtypes = abi.FUNCTIONS[key].parameters
            self._functions[key] = function
        return function

    def untyped(self, key: str) -> Any:
        """The bare function, which is a microsecond quicker: it takes only ctypes values and ints below 2³¹."""
        return self.symbol(self._symbols[key])

    def symbol(self, name: str) -> Any:
        for each in (name, self.dialect.older_names.get(name, name)):
            if abi.exports(self._library, each):
                return self._library[each]
        raise DriverError(f"the library lacks {each}; {self.dialect.oldest} or later is needed")

    def call(self, key: str, *args: object) -> None:
        if self.is_inherited:
            raise self.fork_error()
        if status := self._typed(key)(*args):
            raise self.error(key, status)

    def get(self, key: str, *args: object) -> Any:
        """Calls a function whose first parameter receives its result."""
        result = abi.FUNCTIONS[key].parameters[0]._type_()
        self.call(key, result, *args)
        return result.value

    def error(self, key: str, status: int) -> DriverError:
        cause = self.describe(status)
        if clear := self._functions.get("clear_error"):
            clear()  # otherwise torch would report the error as its own
        return DriverError(f"{self._symbols[key]} failed with {cause}", status)

    def describe(self, status: int) -> str:
        name, text = ctypes.c_char_p(), ctypes.c_char_p()
        known = self._typed("error_name")(status, name) == self._typed("error_text")(status, text) == 0
        return f"{(name.value or b'').decode()} ({(text.value or b'').decode()})" if known else f"status {status}"

    def fork_error(self) -> DeviceUnavailableError:
        return DeviceUnavailableError(
            f"{self.dialect.name.upper()} was in use before this process was forked, and cannot be used in the child; "
            "use multiprocessing's 'spawn' start method"
        )

    def require_device(self, index: int) -> None:
        count = self.get("device_count")
        if index >= count:
            raise DeviceUnavailableError(f"{self.dialect.name.upper()} sees {count} GPU(s), numbered from 0")


_drivers: weakref.WeakSet[Driver] = weakref.WeakSet()


def _mark_inherited() -> None:
    for driver in _drivers:
        driver.is_inherited = True


on_fork(after_in_child=_mark_inherited)


@dataclass(frozen=True)
class Context:
    """Makes one GPU the calling thread's current device."""

    driver: Driver
    token: int

    @contextmanager
    def current(self) -> Iterator[None]:
        """Restores the previous device afterwards, because torch reads the same setting."""
        dialect = self.driver.dialect
        previous = self.driver.get(dialect.get_current)
        if previous == self.token:
            yield
            return
        self.driver.call(dialect.set_current, self.token)
        try:
            yield
        finally:
            self.driver.call(dialect.set_current, previous)

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        """For loading, allocating and freeing, which would otherwise invalidate any thread's graph capture."""
        with self.current():
            mode = ctypes.c_int(abi.CAPTURE_MODE_RELAXED)
            self.driver.call("swap_capture_mode", mode)
            try:
                yield
            finally:
                self.driver.call("swap_capture_mode", mode)

    def create(self, holder: object, create: str, destroy: str, *args: object) -> int:
        """Creates a resource that is destroyed when `holder` is collected, in reverse order of creation."""
        with self.setting_up():
            handle: int = self.driver.get(create, *args)
        _at_collection(holder, self._destroy, destroy, handle)
        return handle

    def _destroy(self, destroy: str, handle: int) -> None:
        if self.driver.is_inherited:  # it is the parent's
            return
        with self.setting_up():
            self.driver.call(destroy, handle)


def _at_collection(holder: object, callback: Callable[..., None], *args: object) -> None:
    # At exit the driver may already be unloaded, which frees everything anyway.
    weakref.finalize(holder, callback, *args).atexit = False
