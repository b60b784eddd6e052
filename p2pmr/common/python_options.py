"""Shows Python's options in the errors and the help of the Python interface.

They are reworded as they leave a function that is marked `public`.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from inspect import Parameter
from types import UnionType
from typing import Any, Literal, TypeVar, Union, Unpack, cast, get_args, get_origin

from p2pmr.common import flags
from p2pmr.errors import Error

T = TypeVar("T", bound=Callable[..., Any])
Kinds = Mapping[str, Any]
"""The type of each option, by its name."""

_QUOTE = "'"
_OF_A_PEER = ("allow_exec", "data_dir", "shared_dir", "reader_memory", "join", "json", "payload_file")


def reworded(message: str, kinds: Kinds, *, of_tasks: bool = False) -> str:
    """Return a message with Python's names for the options in `kinds`, and with `of_tasks` a task's too."""

    def spell(found: flags.Flag) -> str | None:
        flag, value = found.name, found.word
        name = next((each for each in (flag, f"{flag}s", flag.removeprefix("no_")) if each in kinds), "")
        if not (name or (of_tasks and flag not in _OF_A_PEER)):
            return None
        name = name or flag.removeprefix("no_")
        parts = _parts(kinds.get(name))
        if flag == f"no_{name}" or bool in parts:
            return f"{name}={flag != f'no_{name}'}{found.rest}"
        if name == "args" and "=" in value:
            return f"args={{{value.partition('=')[0]!r}: ...}}"
        if value and (value in parts or not value.isalpha() or found.ends_clause):
            return f"{name}={value if value.isdecimal() or value[0] == _QUOTE else repr(value)}"
        return f"`{name}`{found.rest}"

    return flags.respelled(message, spell)


def _parts(kind: Any) -> list[Any]:
    """Return the types of a union, and the choices of its literals."""
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    is_union = get_origin(kind) in (Union, UnionType)
    return [part for inner in get_args(kind) for part in _parts(inner)] if is_union else [kind]


def parameters(options: Any) -> list[Parameter]:
    """Return the fields of a dataclass or a TypedDict as keyword parameters."""
    if not dataclasses.is_dataclass(options):
        found = [(name, kind, ...) for name, kind in options.__annotations__.items()]
    else:
        defaults = options()  # type: ignore[operator]
        found = [(each.name, each.type, getattr(defaults, each.name)) for each in dataclasses.fields(options)]
    return [
        Parameter(name, Parameter.KEYWORD_ONLY, default=dft, annotation=kind) for name, kind, dft in found
    ]


def public(options: Any = None, *, also: Kinds | None = None, of_tasks: bool = False) -> Callable[[T], T]:
    """Return a decorator for a function of the Python interface, or for all public methods of a class.

    `options` is the dataclass that its `**options` fill, which `help()` then lists. Errors name those, the
    function's own parameters, the options in `also` and, with `of_tasks`, the arguments of a query's task.
    """

    def decorate(function: Any) -> Any:
        if isinstance(function, type):
            for name, method in list(vars(function).items()):
                if inspect.isfunction(method) and (not name.startswith("_") or name in _CALLED_BY_USERS):
                    setattr(function, name, decorate(method))
            return function
        signature = _spelled_out(inspect.signature(function), options)
        kinds = {**{name: each.annotation for name, each in signature.parameters.items()}, **(also or {})}
        wrapper = _wrapped(function, functools.partial(_rewording, kinds, of_tasks))
        if options:
            wrapper = _checking_names(wrapper, signature.parameters)
        wrapper.__signature__ = signature
        return wrapper

    return cast(Callable[[T], T], decorate)


_CALLED_BY_USERS = ("__init__", "__enter__", "__aenter__")


def _spelled_out(signature: inspect.Signature, options: Any) -> inspect.Signature:
    """Return the signature with a parameter for each of the options that its `**options` stands for."""
    own = list(signature.parameters.values())
    if not own or own[-1].kind is not Parameter.VAR_KEYWORD:
        return signature
    if get_origin(own[-1].annotation) is Unpack:
        (options,) = get_args(own[-1].annotation)
    if options is None:
        return signature
    more = [each for each in parameters(options) if each.name not in signature.parameters]
    return signature.replace(parameters=[*own[:-1], *more])


def _checking_names(function: Any, known: Collection[str]) -> Any:
    @functools.wraps(function)
    def checked(*arguments: Any, **given: Any) -> Any:
        for name in sorted(given.keys() - known):
            import difflib

            hint = "".join(f"; did you mean {near!r}?" for near in difflib.get_close_matches(name, known, 1))
            raise TypeError(f"{function.__name__}() got an unexpected keyword argument {name!r}{hint}")
        return function(*arguments, **given)

    return checked


@contextmanager
def _rewording(kinds: Kinds, of_tasks: bool) -> Iterator[None]:
    try:
        yield
    except Error as error:
        if not error.names_flags and error.args and isinstance(error.args[0], str):
            error.args = (reworded(error.args[0], kinds, of_tasks=of_tasks), *error.args[1:])
        raise


def _wrapped(function: Any, context: Callable[[], Any]) -> Any:
    """Return a function of the same kind that runs `function` within `context`."""

    def call(*arguments: Any, **given: Any) -> Any:
        with context():
            return function(*arguments, **given)

    def generate(*arguments: Any, **given: Any) -> Any:
        with context():
            return (yield from function(*arguments, **given))

    async def wait(*arguments: Any, **given: Any) -> Any:
        with context():
            return await function(*arguments, **given)

    if inspect.iscoroutinefunction(function):
        return functools.wraps(function)(wait)
    return functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call)
