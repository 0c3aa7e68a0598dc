"""Where members go: the mesh, and the size of a wave."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from favae_jax.config import TrainConfig
from favae_jax.engine.platforms import Hardware
from favae_jax.errors import UsageError

# Beyond these, a larger wave is no faster; it only lengthens each save and the wait for first results.
MOST_PER_DEVICE = {"loop": 32, "vmap": 256}
MEMORY_SHARE = 0.6


@dataclasses.dataclass(frozen=True)
class Layout:
    """A wave of `size` rows over `shards` x `data_parallel` devices; each shard loops or vmaps over its rows."""

    size: int
    shards: int
    data_parallel: int
    mapping: str
    hardware: Hardware = dataclasses.field(default_factory=Hardware.present)

    @functools.cached_property
    def mesh(self) -> Mesh:
        """Members on a manual axis; the batch, if it is split, on an automatic one."""
        devices = np.array(self.hardware.devices[: self.shards * self.data_parallel]).reshape(self.shards, -1)
        return Mesh(devices, ("member", "data"), axis_types=(AxisType.Auto, AxisType.Auto))

    @property
    def by_member(self) -> NamedSharding:
        """The sharding of an array with one row a member."""
        return NamedSharding(self.mesh, P("member"))

    @property
    def replicated(self) -> NamedSharding:
        """The sharding of an array that every member reads."""
        return NamedSharding(self.mesh, P())

    def rows(self, members: int) -> np.ndarray:
        """The row of each member, dealt round the shards so that a part-filled wave is balanced."""
        slot, shard = np.divmod(np.arange(members), self.shards)
        return shard * (self.size // self.shards) + slot

    def over_members(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """From `function(one member's tree, shared tree)` to the same over a wave."""

        def on_shard(members: Any, shared: Any) -> Any:
            def one(member: Any) -> Any:
                return function(member, shared)

            return jax.lax.map(one, members) if self.mapping == "loop" else jax.vmap(one)(members)

        manual = {"member"} if self.data_parallel > 1 else {"member", "data"}
        return jax.shard_map(
            on_shard,
            mesh=self.mesh,
            in_specs=(P("member"), P()),
            out_specs=P("member"),
            axis_names=manual,
            check_vma=False,
        )

    def split_batch(self, tree: Any) -> Any:
        """Inside `over_members`, spread a batch's rows over the data axis."""
        return jax.lax.with_sharding_constraint(tree, P("data")) if self.data_parallel > 1 else tree


def place(tree: Any, sharding: NamedSharding) -> Any:
    """NumPy arrays that every host holds, as global device arrays."""
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(x.shape, sharding, lambda index: x[index]), tree
    )


def mapping_for(config: TrainConfig) -> str:
    """Whether each device loops or vmaps over its members."""
    return config.mapping if config.mapping != "auto" else Hardware.present().mapping


def device_memory() -> int:
    """Bytes that one device may use."""
    return Hardware.present().memory


def wave_size(config: TrainConfig, members: int, member_bytes: Callable[[], int], shared_bytes: int) -> int:
    """The most members to train at once, evened out so that the last wave is about as full as the others."""
    most = config.wave_size
    if most is None:
        fit = int((MEMORY_SHARE * device_memory() - shared_bytes) // member_bytes())
        if fit < 1:
            raise UsageError(
                f"the data ({shared_bytes / 1e9:.1f} GB) and one member ({member_bytes() / 1e9:.1f} GB) do not fit in "
                f"{MEMORY_SHARE:.0%} of a device ({device_memory() / 1e9:.1f} GB); lower train.batch_size or the "
                "data's size, or set train.wave_size to try anyway"
            )
        most = min(fit, MOST_PER_DEVICE[mapping_for(config)]) * _shards(config)
    return math.ceil(members / math.ceil(members / most))


def layout_for(config: TrainConfig, size: int) -> Layout:
    """The layout of a wave of at least `size` rows. One host may leave devices idle; several hosts cannot."""
    shards = min(_shards(config), size) if jax.process_count() == 1 else _shards(config)
    return Layout(math.ceil(size / shards) * shards, shards, config.data_parallel, mapping_for(config))


def _shards(config: TrainConfig) -> int:
    devices = len(Hardware.present().devices)
    if devices % config.data_parallel:
        raise UsageError(
            f"train.data_parallel={config.data_parallel} does not divide the {devices} device(s)"
        )
    return devices // config.data_parallel


def size_of(tree: Any) -> int:
    """Bytes in a tree of arrays or of their shapes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def peak_bytes(jaxpr: core.Jaxpr) -> int:
    """The most bytes of intermediates alive at once, if nothing were fused: an estimate that needs no compiler."""
    last_use = {id(var): i for i, equation in enumerate(jaxpr.eqns) for var in equation.invars}
    freed = [0] * (len(jaxpr.eqns) + 1)
    alive = peak = 0
    for i, equation in enumerate(jaxpr.eqns):
        for var in equation.outvars:
            alive += size_of(var.aval)
            freed[last_use.get(id(var), -1)] += size_of(var.aval)
        peak = max(peak, alive + max(map(peak_bytes, core.jaxprs_in_params(equation.params)), default=0))
        alive -= freed[i]
    return peak
