"""FAVAE's networks in PyTorch, layer for layer as in Listings 1 to 3 of the paper's appendix."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

LATENTS, WIDEST = (8, 4, 2), 192
FRAME_WIDTH, FRAME_FEATURES = 128, 48


def _activation(channels: int) -> list[nn.Module]:
    return [nn.BatchNorm1d(channels), nn.LeakyReLU(0.01)]


def _put(target: Tensor, value: Any, *order: int) -> None:
    target.copy_(torch.tensor(np.transpose(value, order) if order else np.asarray(value)))


def ladder_sizes(length: int, channels: int) -> tuple[list[int], list[int]]:
    """The channels and steps of the input and of each convolution's output."""
    return [min(channels * 2**i, WIDEST) for i in range(7)], [-(-length // 2**i) for i in range(7)]


class Ladder(nn.Module):
    """The three-level ladder for (batch, channels, length). It gives the reconstruction and each level's KL."""

    def __init__(self, length: int, channels: int, squash: bool = False) -> None:
        super().__init__()
        widths, lengths = ladder_sizes(length, channels)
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
        self.output, self.squash = nn.Linear(channels, channels), squash

    def forward(self, x: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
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
        decoded = self.output.weight @ hidden + self.output.bias[:, None]
        return torch.tanh(decoded) if self.squash else decoded, torch.stack(kls)

    @torch.no_grad()
    def load_flax(self, params: Mapping[str, Any]) -> None:
        """Take a `LadderVAE`'s weights. Biases that it lacks keep their values: batch norm cancels them."""

        def put_block(block: nn.Module, layer: Mapping[str, Any], *order: int) -> None:
            _put(block[0].weight, layer["kernel"], *order)
            _put(block[-2 if len(block) > 1 else 0].bias, layer["bias"])
            if "scale" in layer:
                _put(block[1].weight, layer["scale"])

        for i in range(6):
            put_block(self.down[i], params[f"down_{i}"], 0, 2, 1)
            put_block(self.up[i], params[f"up_{i}" if i else "output"], 2, 1, 0)
        for level in range(3):
            _put(self.heads[level].weight, params[f"head_{level}"]["kernel"])
            _put(self.heads[level].bias, params[f"head_{level}"]["bias"])
            put_block(self.lifts[level], params[f"lift_{level}"], 1, 0)
        for level in range(2):
            _put(self.gates[level], params[f"gate_{level}"])
        _put(self.output.weight, params["output"]["mix_kernel"])
        _put(self.output.bias, params["output"]["mix_bias"])


class VideoLadder(nn.Module):
    """The ladder between channels-last convolutions over clips (batch, length, side, side, 3), without dropout."""

    def __init__(self, length: int, side: int) -> None:
        super().__init__()
        self.grid, widths = (side // 16, side // 16, FRAME_WIDTH), [3, *[FRAME_WIDTH] * 4]
        flat, pairs = int(np.prod(self.grid)), list(itertools.pairwise(widths))
        self.down = nn.ModuleList(nn.Conv2d(a, b, 4, 2, 1, bias=a == 3) for a, b in pairs)
        self.up = nn.ModuleList(nn.ConvTranspose2d(b, a, 4, 2, 1, bias=a == 3) for a, b in pairs[::-1])
        self.dense = nn.ModuleList(
            [nn.Linear(flat, FRAME_FEATURES, False), nn.Linear(FRAME_FEATURES, flat, False)]
        )
        down, up = ([nn.BatchNorm2d(FRAME_WIDTH) for _ in range(3)] for _ in range(2))
        self.norms = nn.ModuleList([*down, nn.BatchNorm1d(FRAME_FEATURES), nn.BatchNorm1d(flat), *up])
        self.to(memory_format=torch.channels_last)
        self.ladder = Ladder(length, FRAME_FEATURES)

    def forward(self, clips: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        def activate(x: Tensor, norm: int) -> Tensor:
            return F.leaky_relu_(self.norms[norm](x), 0.2)

        with torch.autocast(clips.device.type, torch.bfloat16, enabled=clips.is_cuda, cache_enabled=False):
            x = F.leaky_relu_(self.down[0](clips.flatten(0, 1).movedim(-1, 1)), 0.2)
            for i in range(3):
                x = activate(self.down[i + 1](x), i)
            x = activate(self.dense[0](x.movedim(1, -1).flatten(1)), 3)
            x, kls = self.ladder(x.unflatten(0, clips.shape[:2]).mT, noise)
            x = activate(self.dense[1](x.mT.flatten(0, 1)), 4).unflatten(1, self.grid).movedim(-1, 1)
            for i in range(3):
                x = activate(self.up[i](x), 5 + i)
            return torch.tanh(self.up[3](x)).movedim(1, -1).reshape(clips.shape), kls

    @torch.no_grad()
    def load_flax(self, params: Mapping[str, Any]) -> None:
        """Take a `VideoLadderVAE`'s weights."""
        self.ladder.load_flax(params["ladder"])
        halves = params["frame_encoder"], params["frame_decoder"]
        layers = [
            half[f"{name}_{i}"]
            for half, name in zip(halves, ("Halve", "Double"), strict=True)
            for i in range(4)
        ]
        for layer, ours in zip([*self.down, *self.up], layers, strict=True):
            _put(layer.weight, ours["kernel"], 3, 2, 0, 1)
            if "bias" in ours:
                _put(layer.bias, ours["bias"])
        for layer, half in zip(self.dense, halves, strict=True):
            _put(layer.weight, half["Dense_0"]["kernel"], 1, 0)
        for norm, (half, i) in zip(self.norms, itertools.product(halves, range(4)), strict=True):
            _put(norm.weight, half[f"BatchNorm_{i}"]["scale"])
            _put(norm.bias, half[f"BatchNorm_{i}"]["bias"])
