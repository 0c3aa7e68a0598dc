"""How a kernel's form is chosen.

A program is traced `for_target` when its devices are known, as they are in the engine, and then holds that platform's
forms alone. Anywhere else, such as under a user's own `jit` or in an export, `lax.platform_dependent` makes the choice
when the program is lowered.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
from jax import lax

Form = Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Target:
    """What a program is being traced for.

    Attributes:
        platform: "cpu", "gpu" or "tpu", as in `jax.Device.platform`.
        forms: Pairs of a kernel's name and the name of the form to use in place of the platform's default.
    """

    platform: str
    forms: tuple[tuple[str, str], ...] = ()


# JAX keys its caches of traces on this value.
_target = jax.make_user_context(None)
_recorder = jax.make_user_context(None)


def for_target(target: Target | None) -> contextlib.AbstractContextManager[Any]:
    """Within this block, and in this thread, trace the forms of `target`. Any of them can run on any device."""
    return _target(target)


def current_target() -> Target | None:
    """The target of the enclosing `for_target` block, if there is one."""
    return _target.value


def target_platform() -> str:
    """The target's platform, or else JAX's default one. Use it only for sizes, which are fixed before lowering."""
    return jax.default_backend() if (target := current_target()) is None else target.platform


@dataclasses.dataclass(frozen=True, eq=False)
class Kernel:
    """An operation with several forms that give the same values. Call it with arrays by position and sizes by keyword.

    Attributes:
        name: What `Target.forms` calls it.
        forms: Each form by name. The one named "plain" defines the operation.
        defaults: The name of the form for each platform that does not run the plain one.
        candidates: The forms that only a timing can rank. A long run times them on its own devices.
    """

    name: str
    forms: Mapping[str, Form]
    defaults: Mapping[str, str]
    candidates: tuple[str, ...] = ()

    def _form(self, name: str, sizes: Mapping[str, Any]) -> Form:
        return functools.partial(self.forms[name], **sizes)

    def form_for(self, target: Target) -> str:
        """The name of the form that a program traced for `target` holds."""
        return dict(target.forms).get(self.name) or self.defaults.get(target.platform, "plain")

    def __call__(self, *arrays: Any, **sizes: Any) -> Any:
        if (record := _recorder.value) is not None:
            record(self)
        if (target := current_target()) is not None:
            return self._form(self.form_for(target), sizes)(*arrays)
        return _at_lowering(self, tuple(sizes.items()), *arrays)


@contextlib.contextmanager
def recording_kernels() -> Iterator[dict[str, Kernel]]:
    """Collect, by name, the kernels that are traced in this block. JAX reuses no earlier trace within it."""
    used: dict[str, Kernel] = {}
    with _recorder(lambda kernel: used.setdefault(kernel.name, kernel)):
        yield used


@functools.partial(jax.jit, static_argnums=(0, 1))  # so that calls outside any `jit` are compiled only once
def _at_lowering(kernel: Kernel, sizes: tuple[tuple[str, Any], ...], *arrays: Any) -> Any:
    forms = {name: kernel._form(name, dict(sizes)) for name in ("plain", *kernel.defaults.values())}
    branches = {
        lowered: forms[name]
        for platform, name in kernel.defaults.items()
        for lowered in (("cuda", "rocm") if platform == "gpu" else (platform,))
    }
    return lax.platform_dependent(*arrays, default=forms["plain"], **branches)
