"""The peer: FAVAE in PyTorch, layer for layer as in Listing 1 of the paper's appendix."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from favae_jax.data.reaching import wavy

LATENTS, BATCH = (8, 4, 2), 128


def _activation(channels: int) -> list[nn.Module]:
    return [nn.BatchNorm1d(channels), nn.LeakyReLU(0.01)]


class TorchFAVAE(nn.Module):
    """The three-level ladder for (batch, 2, length) inputs; calling it gives the loss."""

    def __init__(self, length: int) -> None:
        super().__init__()
        widths = [2 * 2**i for i in range(7)]
        lengths = [-(-length // 2**i) for i in range(7)]
        self.down, self.up, self.heads, self.lifts = (nn.ModuleList() for _ in range(4))
        for i in range(6):
            narrow, wide = widths[i : i + 2]
            self.down.append(nn.Sequential(nn.Conv1d(narrow, wide, 3, 2, 1), *_activation(wide)))
            transposed = nn.ConvTranspose1d(wide, narrow, 3, 2, 1, output_padding=1 - lengths[i] % 2)
            self.up.append(nn.Sequential(transposed, *(_activation(narrow) if i else [])))
        self.shapes = [(widths[i], lengths[i]) for i in (2, 4, 6)]
        for size, (width, steps) in zip(LATENTS, self.shapes, strict=True):
            self.heads.append(nn.Linear(width * steps, 2 * size))
            self.lifts.append(nn.Sequential(nn.Linear(size, width * steps), *_activation(width * steps)))
        self.gates = nn.ParameterList(torch.ones(shape) for shape in self.shapes[:2])
        self.output = nn.Linear(2, 2)

    def forward(self, x: Tensor, noise: Tensor, beta: Tensor, capacity: Tensor) -> Tensor:
        hidden, lifted, kls = x, [], []
        for level, level_noise in enumerate(noise.split(LATENTS, 1)):
            hidden = self.down[2 * level + 1](self.down[2 * level](hidden))
            mean, log_variance = self.heads[level](hidden.flatten(1)).chunk(2, 1)
            kls.append(0.5 * (mean**2 + log_variance.exp() - 1 - log_variance).sum(1).mean())
            codes = mean + (0.5 * log_variance).exp() * level_noise
            lifted.append(self.lifts[level](codes).unflatten(1, self.shapes[level]))
        hidden = lifted[2]
        for level in (2, 1, 0):
            if level < 2:
                hidden = hidden + self.gates[level] * lifted[level]
            hidden = self.up[2 * level](self.up[2 * level + 1](hidden))
        decoded = torch.tanh(self.output.weight @ hidden + self.output.bias[:, None])
        return ((decoded - x) ** 2).sum() / len(x) + beta * (torch.stack(kls) - capacity).abs().sum()

    @torch.no_grad()
    def load_flax(self, params: Mapping[str, Any]) -> None:
        """Take a `LadderVAE`'s weights. Biases that it lacks keep their values: batch norm cancels them."""

        def put(target: Tensor, value: Any, *order: int) -> None:
            target.copy_(torch.tensor(np.transpose(value, order) if order else np.asarray(value)))

        def put_block(block: nn.Module, layer: Mapping[str, Any], *order: int) -> None:
            put(block[0].weight, layer["kernel"], *order)
            put(block[-2 if len(block) > 1 else 0].bias, layer["bias"])
            if "scale" in layer:
                put(block[1].weight, layer["scale"])

        for i in range(6):
            put_block(self.down[i], params[f"down_{i}"], 0, 2, 1)
            put_block(self.up[i], params[f"up_{i}" if i else "output"], 2, 1, 0)
        for level in range(3):
            put(self.heads[level].weight, params[f"head_{level}"]["kernel"])
            put(self.heads[level].bias, params[f"head_{level}"]["bias"])
            put_block(self.lifts[level], params[f"lift_{level}"], 1, 0)
        for level in range(2):
            put(self.gates[level], params[f"gate_{level}"])
        put(self.output.weight, params["output"]["mix_kernel"])
        put(self.output.bias, params["output"]["mix_bias"])


def make_step(length: int, device: str, *, compiled: bool = False, ensemble: int = 0) -> Callable[[], None]:
    """One training step with fused Adam. `ensemble` trains that many models at once with torch.func.vmap."""
    x = torch.tensor(np.float32(wavy(length).x), device=device).transpose(1, 2).contiguous()
    models = [TorchFAVAE(length).to(device) for _ in range(max(ensemble, 1))]
    beta, capacity = torch.tensor(0.1, device=device), torch.tensor([5.0, 1.0, 4.0], device=device)
    members = (ensemble,) if ensemble else ()
    if ensemble:
        params, buffers = torch.func.stack_module_state(models)
        skeleton = copy.deepcopy(models[0]).to("meta")
        call = torch.func.vmap(
            lambda state, *inputs: torch.func.functional_call(skeleton, state, (*inputs, beta, capacity))
        )
        weights = list(params.values())

        def loss(batch: Tensor, noise: Tensor) -> Tensor:
            return call((params, buffers), batch, noise).sum()
    else:
        weights = list(models[0].parameters())

        def loss(batch: Tensor, noise: Tensor) -> Tensor:
            return models[0](batch, noise, beta, capacity)

    objective = torch.compile(loss) if compiled else loss
    optimiser = torch.optim.Adam(weights, 1e-3, fused=True, capturable=device == "cuda")

    def step() -> None:
        optimiser.zero_grad()
        rows = torch.randint(len(x), (*members, BATCH), device=device)
        objective(x[rows], torch.randn(*members, BATCH, sum(LATENTS), device=device)).backward()
        optimiser.step()

    return step


def both_losses(length: int) -> tuple[float, float]:
    """Our loss and the peer's, for the same weights, batch and noise."""
    import jax

    from favae_jax.methods import FAVAE, Batch, Clock, Encoding, Spec

    spec, key, random = (
        Spec((length, 2), 2 * length, bounded=True),
        jax.random.key(0),
        np.random.default_rng(0),
    )
    method = FAVAE(beta=0.5, capacity=(5.0, 1.0, 4.0), capacity_steps=0).resolve(spec, 1)
    state = jax.eval_shape(lambda: method.init(key, spec))
    state = jax.tree.map(lambda leaf: random.normal(0, 0.1, leaf.shape).astype(leaf.dtype), state)
    state = state.replace(capacity=np.float32(method.capacity))
    x = np.float32(wavy(length).x[random.integers(320, size=BATCH)])
    with jax.default_matmul_precision("highest"):
        ours, _ = jax.jit(method.loss)(state, Batch(x), key, Clock(0))

    peer = TorchFAVAE(length)
    peer.load_flax(state.params)
    noise = torch.tensor(np.array(Encoding(*np.zeros((2, BATCH, 14), np.float32)).sample(key)))
    return float(ours), peer(
        torch.tensor(x).transpose(1, 2), noise, 0.5, torch.tensor(method.capacity)
    ).item()


def step_cost(length: int) -> tuple[float, float]:
    """The least arithmetic and memory traffic of a member-step, in FLOP and bytes.

    A product costs 2 FLOP per multiplication, and again for each of its two gradients. Each layer's output and
    its gradient are written once and read once; Adam reads four numbers per weight and writes three.
    """
    widths, lengths = [2 * 2**i for i in range(7)], [-(-length // 2**i) for i in range(7)]
    kernels = [3 * widths[i] * widths[i + 1] for i in range(6)]
    dense = sum(3 * size * widths[i] * lengths[i] for size, i in ((8, 2), (4, 4), (2, 6)))
    products = 2 * sum(kernel * steps for kernel, steps in zip(kernels, lengths[1:], strict=True)) + dense
    sizes = [width * steps for width, steps in zip(widths, lengths, strict=True)]
    outputs = sum(sizes[1:]) + sum(sizes[:-1]) + sum(sizes[2::2])
    return 6 * BATCH * products, 4 * (4 * BATCH * outputs + 7 * (2 * sum(kernels) + dense))
