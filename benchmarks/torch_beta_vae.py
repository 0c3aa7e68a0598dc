"""The peer: disentanglement_lib's beta-VAE in PyTorch, channels-last."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

RESOLUTION, LATENTS, BATCH = 64, 10, 64
ENCODER = ((1, 32, 4), (32, 32, 4), (32, 64, 2), (64, 64, 2))
DECODER = ((64, 64), (64, 32), (32, 32), (32, 1))


class TorchBetaVAE(nn.Module):
    """For (batch, 1, 64, 64) images from 0 to 1; calling it gives the loss."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(nn.Conv2d(a, b, taps, 2, taps // 2 - 1) for a, b, taps in ENCODER)
        self.dense = nn.ModuleList(
            nn.Linear(*sizes) for sizes in ((1024, 256), (256, 20), (10, 256), (256, 1024))
        )
        self.up = nn.ModuleList(nn.ConvTranspose2d(a, b, 4, 2, 1) for a, b in DECODER)

    def encode(self, x: Tensor) -> Tensor:
        for layer in self.down:
            x = layer(x).relu_()
        return self.dense[1](self.dense[0](x.movedim(1, -1).flatten(1)).relu_())

    def forward(self, x: Tensor, noise: Tensor) -> Tensor:
        mean, log_variance = self.encode(x).chunk(2, 1)
        hidden = self.dense[3](self.dense[2](mean + (log_variance / 2).exp() * noise).relu_()).relu_()
        hidden = hidden.unflatten(1, (4, 4, 64)).movedim(-1, 1)
        for layer in self.up[:-1]:
            hidden = layer(hidden).relu_()
        kl = (mean**2 + log_variance.exp() - 1 - log_variance).sum() / 2
        return (F.binary_cross_entropy_with_logits(self.up[-1](hidden), x, reduction="sum") + 4 * kl) / len(x)

    @torch.no_grad()
    def load_flax(self, params: Mapping[str, Any]) -> None:
        """Take a `ConvVAE`'s weights."""
        layers = [params["encoder"][f"Halve_{i}"] for i in range(4)]
        layers += [params[half][f"Dense_{i}"] for half in ("encoder", "decoder") for i in range(2)]
        layers += [params["decoder"][f"Double_{i}"] for i in range(4)]
        for ours, layer in zip(layers, [*self.down, *self.dense, *self.up], strict=True):
            kernel = torch.tensor(ours["kernel"])
            layer.weight.copy_(kernel.permute(3, 2, 0, 1) if kernel.ndim > 2 else kernel.T)
            layer.bias.copy_(torch.tensor(ours["bias"]))


def make_step(task: str, device: str, *, compiled: bool = False, part: int = BATCH) -> Callable[[], None]:
    """A step with fused Adam, in bfloat16 on a GPU as ours is. `part` images at a time add to the gradient.

    For the task `encode`, a step only encodes a batch.
    """
    model = TorchBetaVAE().to(device, memory_format=torch.channels_last)
    loss = torch.compile(model) if compiled else model
    optimiser = torch.optim.Adam(model.parameters(), 1e-4, fused=True, capturable=device == "cuda")
    data = torch.randint(256, (1024, RESOLUTION, RESOLUTION, 1), dtype=torch.uint8, device=device)

    encoder = torch.compile(model.encode) if compiled else model.encode

    @torch.inference_mode()
    @torch.autocast(device, torch.bfloat16, enabled=device == "cuda", cache_enabled=False)
    def encode() -> None:
        for rows in torch.randint(len(data), (BATCH,), device=device).split(part):
            encoder(data[rows].movedim(-1, 1) / 255)

    def step() -> None:
        optimiser.zero_grad()
        for _ in range(BATCH // part):
            x = data[torch.randint(len(data), (part,), device=device)].movedim(-1, 1) / 255
            with torch.autocast(device, torch.bfloat16, enabled=device == "cuda", cache_enabled=False):
                value = loss(x, torch.randn(part, LATENTS, device=device))
            (value * part / BATCH).backward()
        optimiser.step()

    return encode if task == "encode" else step


def both_losses(task: str) -> tuple[float, float]:
    """Our loss and the peer's, for the same weights, batch and noise."""
    import jax

    from favae_jax.methods import Batch, BetaVAE, Clock, Encoding, Spec

    spec, key, random = Spec((RESOLUTION, RESOLUTION, 1), 1), jax.random.key(0), np.random.default_rng(0)
    method = BetaVAE(beta=4.0, precision="float32").resolve(spec, 1)
    state = jax.eval_shape(lambda: method.init(key, spec))
    state = jax.tree.map(lambda leaf: random.normal(0, 0.08, leaf.shape).astype(leaf.dtype), state)
    x = random.random((BATCH, *spec.shape), np.float32)
    with jax.default_matmul_precision("highest"):
        ours, _ = jax.jit(method.loss)(state, Batch(2 * x - 1), key, Clock(0))
    peer = TorchBetaVAE()
    peer.load_flax(state.params)
    noise = torch.tensor(np.array(Encoding(*np.zeros((2, BATCH, LATENTS), np.float32)).sample(key)))
    return float(ours), peer(torch.tensor(x).movedim(-1, 1), noise).item()


def step_cost(task: str) -> tuple[float, float]:
    """FLOP and bytes, counted as in `torch_favae.step_cost`."""
    down = sum(a * b * taps**2 * (32 >> i) ** 2 for i, (a, b, taps) in enumerate(ENCODER))
    up = sum(a * b * 16 * (4 << i) ** 2 for i, (a, b) in enumerate(DECODER))
    outputs = sum(b * (32 >> i) ** 2 for i, (_, b, _) in enumerate(ENCODER))
    if task == "encode":
        return 2 * (down + 256 * (1024 + 2 * LATENTS)), 4 * 2 * outputs
    outputs += sum(b * (8 << i) ** 2 for i, (_, b) in enumerate(DECODER))
    weights = sum(weight.numel() for weight in TorchBetaVAE().parameters())
    return 6 * BATCH * (down + up + 256 * (2 * 1024 + 3 * LATENTS)), 4 * (4 * BATCH * outputs + 7 * weights)
