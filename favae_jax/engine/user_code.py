"""Digests of the user's own code that a method depends on, so that one run never mixes two versions of it.

They come from the bytecode that is loaded, which exists in a notebook too and holds no comments or layout. From the
method's class, they follow the names that the code uses. Installed packages and this library never count.
"""

import argparse
import collections
import contextlib
import dataclasses
import dis
import enum
import functools
import hashlib
import importlib.util
import inspect
import os
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from favae_jax.methods.base import Method

# These may be checked out anywhere, so their place does not tell them from the user's code.
LIBRARIES = {"favae_jax", "jax", "jaxlib", "flax", "optax", "numpy"}
PLAIN = (bool, int, float, complex, str, bytes, type(None), slice, range, enum.Enum, np.dtype)
# Instructions that depend on how the source is laid out, or on whether imports share a notebook cell with it.
LAYOUT = {"NOP", "EXTENDED_ARG", "PUSH_NULL", "NOT_TAKEN"}
GOTO = {"JUMP_FORWARD", "JUMP_BACKWARD"}
GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"}
MUTATORS = {"append", "extend", "add", "update", "setdefault"}
# What dataclasses and Flax add to a class, which differs between their versions.
GENERATED = {name for base in (nn.Module, Method) for name in vars(type("Empty", (base,), {}))}


def code_digests(method: type[Method]) -> dict[str, str]:
    """A digest for each of the user's classes and functions that `method` reaches, by qualified name."""
    walk = _Walk(method.__module__.partition(".")[0])
    walk.describe(method)
    return {
        name: hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:16]
        for name, parts in sorted(walk.found.items())
    }


def _steps(code: types.CodeType) -> list[Any]:
    """The instructions path by path, so that the order and the jumps that the compiler chose do not count."""
    instructions = list(dis.get_instructions(code))
    places = {instruction.offset: i for i, instruction in enumerate(instructions)}

    def landing(i: int) -> int:
        for _ in instructions:  # bounded, since `while True: pass` never lands
            if instructions[i].opname not in LAYOUT | GOTO:
                break
            i = places[instructions[i].argval] if instructions[i].opname in GOTO else i + 1
        return i

    steps: list[Any] = []
    numbers: dict[int, int] = {}
    handlers = [places[entry.target] for entry in dis.Bytecode(code).exception_entries]  # type: ignore[attr-defined]
    starts = [*reversed(handlers), 0]
    while starts:
        i = landing(starts.pop())
        while i not in numbers:
            numbers[i], name, value = len(numbers), instructions[i].opname, instructions[i].argval
            if instructions[i].opcode in dis.hasjrel:
                starts.append(places[value])
                name, value = name.replace("FORWARD_", "").replace("BACKWARD_", ""), None
            steps.append((name.replace("LOAD_METHOD", "LOAD_ATTR"), value))
            if name.startswith(("RETURN_VALUE", "RETURN_CONST", "RAISE", "RERAISE", "JUMP_BACKWARD")):
                break
            i = landing(i + 1)
        else:
            steps.append(("JOIN", numbers[i]))
    return steps


def _all_steps(code: types.CodeType) -> Iterator[tuple[str, Any]]:
    """The same, with those of the functions and comprehensions inside it."""
    for name, value in _steps(code):
        if isinstance(value, types.CodeType):
            yield from [("BEGIN", _parameters(value)), *_all_steps(value), ("END", None)]
        else:
            yield name, value


def _parameters(code: types.CodeType) -> tuple[str, ...]:
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _scratch_names(steps: list[tuple[str, Any]]) -> set[str]:
    """The variables that code writes to, such as counters and caches. Their contents are not part of the program."""
    names = {value for name, value in steps if name == "STORE_GLOBAL"}
    for (name, value), following, third in zip(steps, steps[1:], steps[2:], strict=False):
        is_method = following[0] == "LOAD_ATTR" and following[1] in MUTATORS
        is_item = following[0].startswith("LOAD_") and (third[0] == "STORE_SUBSCR" or third == ("COPY", 2))
        if name in GLOBAL_LOADS and (is_method or is_item):
            names.add(value)
    return names


class _Walk:
    """Describes values, and collects in `found` the descriptions of the user's classes and functions among them."""

    def __init__(self, package: str) -> None:
        self.found: dict[str, list[Any]] = collections.defaultdict(list)
        self._package = package
        self._seen: dict[tuple[int, frozenset[str] | None], Any] = {}

    def _is_users(self, module: str, file: str | None = None) -> bool:
        """The method's own package counts even if it is installed. A notebook's module has no file."""
        package, file = module.partition(".")[0], file or getattr(sys.modules.get(module), "__file__", None)
        if package in LIBRARIES or package in sys.stdlib_module_names:
            return False
        folders = set((file or "").split(os.sep))
        return package in (self._package, "__main__") or not folders & {"site-packages", "dist-packages"}

    def describe(self, value: Any, used: frozenset[str] = frozenset()) -> Any:
        """Nested lists of text. Of a module or a bag of settings, only the `used` names count."""
        if isinstance(value, PLAIN):
            return repr(value)
        if isinstance(value, np.ndarray | np.generic | jax.Array) and not isinstance(value, jax.core.Tracer):
            is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
            array = np.asarray(jax.random.key_data(value) if is_key else value)  # type: ignore[arg-type]
            return [array.shape, array.dtype.hasobject or hashlib.sha256(array.tobytes()).hexdigest()]
        if isinstance(value, set | frozenset):
            return sorted(repr(item) for item in value if isinstance(item, PLAIN))
        if isinstance(value, tuple):
            return [self.describe(item) for item in value]
        if (key := (id(value), None if callable(value) else used)) in self._seen:
            return _name(value)
        self._seen[key] = value  # kept, so that its id is not used again
        if isinstance(value, list):
            return [self.describe(item) for item in value]
        if isinstance(value, functools.partial):
            return self.describe((value.func, value.args, value.keywords))
        if isinstance(value, staticmethod | classmethod | types.MethodType):
            return self.describe((value.__func__, getattr(value, "__self__", None)))
        if isinstance(value, property):
            return self.describe(value.fget)
        if isinstance(value, type):
            self._add_class(value)
        elif inspect.isfunction(value) and self._is_users(value.__globals__.get("__name__") or "__main__"):
            self._add_function(value)
        elif isinstance(value, types.ModuleType):
            return self._items(vars(value) if self._is_users(value.__name__) else {}, used)
        elif isinstance(value, Mapping):
            return self._items(value, used & value.keys() or None)
        elif isinstance(value, argparse.Namespace | types.SimpleNamespace):
            return self._items(vars(value), used & vars(value).keys() or None)
        elif self._is_users(type(value).__module__):
            attributes = getattr(value, "__dict__", {})
            public = {name for name in attributes if not name.startswith("_")}
            return [self.describe(type(value)), self._items(attributes, used & public or public)]
        else:  # a library's object, such as jit or custom_vjp, may wrap the user's functions
            for inner in [*getattr(value, "__dict__", {}).values(), *_closure(value).values()]:
                if callable(inner) or isinstance(inner, property):
                    self.describe(inner)
        return _name(value)

    def _items(self, values: Mapping[Any, Any], names: Any) -> list[Any]:
        kept = values if names is None else sorted(names & values.keys())
        return [(self.describe(name), self.describe(values[name], frozenset(names or ()))) for name in kept]

    def _add_class(self, kind: type) -> None:
        for base in kind.__bases__:
            self.describe(base)
        if not self._is_users(kind.__module__):
            return
        fields = (
            [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else None
        )
        # A method's fields are settings, and are compared as such. A network's defaults are part of its code.
        skipped = set() if fields is None else GENERATED | set(fields if issubclass(kind, Method) else ())
        parts = []
        for name, value in sorted(vars(kind).items()):
            is_data = isinstance(value, (*PLAIN, tuple, list, dict))
            if name in skipped or (name.startswith("__") and is_data):
                continue
            described = self.describe(value)
            # Methods are entered under their own names, so those that a library adds leave no trace.
            if is_data or (not name.startswith("_") and _name(value) not in (name, None)):
                parts.append((name, described))
        self.found[kind.__qualname__].append(parts)

    def _add_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        steps = list(_all_steps(code))
        used = frozenset(value for _, value in steps if isinstance(value, str))
        scope, scratch = function.__globals__ | _closure(function), _scratch_names(steps)
        loaded = {value for name, value in steps if name in GLOBAL_LOADS and value in scope}
        parts = [_parameters(code), [(name, self.describe(value)) for name, value in steps]]
        parts += [self.describe((function.__defaults__, function.__kwdefaults__))]
        parts += [
            (name, self.describe(scope[name], used))
            for name in sorted(loaded - {"__name__", "__file__"})
            if name not in scratch or not isinstance(scope[name], (*PLAIN, list, set, dict))
        ]
        parts += [self.describe(module, used) for module in self._imports(function, steps)]
        self.found[code.co_qualname].append(parts)

    def _imports(self, function: types.FunctionType, steps: list[tuple[str, Any]]) -> Iterator[Any]:
        """The user's modules that a function imports when it runs. They are imported now, as they soon would be."""
        for (_, level), (_, names), (name, module) in zip(steps, steps[1:], steps[2:], strict=False):
            if name == "IMPORT_NAME":
                module = importlib.util.resolve_name(
                    "." * level + module, function.__globals__.get("__package__")
                )
                top = module.partition(".")[0]
                spec = None if top in sys.modules else importlib.util.find_spec(top)
                if (spec or top in sys.modules) and self._is_users(top, spec.origin if spec else None):
                    with contextlib.suppress(ImportError):  # the function may be ready for that
                        yield __import__(module, fromlist=names)


def _name(value: Any) -> str | None:
    """What tells one function or class from another. This library's names may change when it is upgraded."""
    is_ours = callable(value) and str(getattr(value, "__module__", "")).partition(".")[0] == "favae_jax"
    return getattr(value, "__name__", None) if callable(value) and not is_ours else None


def _closure(value: Any) -> dict[str, Any]:
    """A function's free variables that have been set."""
    variables = {}
    if inspect.isfunction(value):
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                variables[name] = cell.cell_contents
    return variables
