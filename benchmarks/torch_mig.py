"""The peer: both MIGs in PyTorch."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

BINS = 20


def _by_bincount(bins: Tensor, factor: Tensor, size: int) -> Tensor:
    members, _, latents = bins.shape
    tables = torch.arange(members * latents, device=bins.device).view(members, 1, latents)
    cells = (tables * BINS + bins) * size + factor[:, None]
    return torch.bincount(cells.ravel(), minlength=tables.numel() * BINS * size).view(
        members, latents, BINS, size
    )


def _by_product(bins: Tensor, factor: Tensor, size: int) -> Tensor:
    classes = (factor[:, None] == torch.arange(size, device=bins.device)).float()
    levels = torch.arange(BINS, device=bins.device)
    parts = bins.split(max(2**26 // (bins[0].numel() * BINS), 1))
    return torch.cat(
        [torch.einsum("mndb,nk->mdbk", (part[..., None] == levels).float(), classes) for part in parts]
    )


COUNTERS = {"bincount": _by_bincount, "one-hot product": _by_product}


def _entropy(shares: Tensor, *axes: int) -> Tensor:
    return -torch.xlogy(shares, shares).sum(axes)


def mutual_information(
    codes: Tensor, factors: Tensor, sizes: tuple[int, ...], count: Callable[..., Tensor] = _by_bincount
) -> tuple[Tensor, Tensor]:
    """For codes (members, N, D): the information (members, D, K) and each factor's entropy."""
    low, high = codes.aminmax(dim=1, keepdim=True)
    bins = ((codes - low) * (BINS / (high - low))).long().clamp_(max=BINS - 1)
    columns, entropies = [], []
    for factor, size in zip(factors.T, sizes, strict=True):
        joint = count(bins, factor, size).to(codes.dtype) / len(factor)
        entropies.append(_entropy(joint[0, 0].sum(0), 0))
        columns.append(_entropy(joint.sum(3), 2) + entropies[-1] - _entropy(joint, 2, 3))
    return torch.stack(columns, 2), torch.stack(entropies)


def mig(codes: Tensor, factors: Tensor, sizes: tuple[int, ...], count: Callable[..., Tensor]) -> np.ndarray:
    """Each member's MIG, on the host."""
    information, entropies = mutual_information(codes, factors, sizes, count)
    first, second = information.topk(2, 1).values.unbind(1)
    return ((first - second) / entropies).mean(1).cpu().numpy()


def mig_sampled(
    means: np.ndarray,
    log_variances: np.ndarray,
    factors: np.ndarray,
    samples: int = 10_000,
    chunk_elements: int = 2**19,
) -> float:
    """The entropy of up to `samples` draws, for all rows and for each class, a few draws at a time."""
    torch.manual_seed(0)
    all_means, all_log_variances = torch.as_tensor(means.T.copy()), torch.as_tensor(log_variances.T.copy())

    def latent_entropy(rows: np.ndarray) -> np.ndarray:
        mean, log_variance = all_means[:, rows], all_log_variances[:, rows]
        sharpness = (0.5 * torch.exp(-log_variance)).sqrt()
        peak = -0.5 * (log_variance + math.log(2 * math.pi))
        draws = (mean + torch.randn_like(mean) * torch.exp(log_variance / 2)).T
        draws = draws[torch.randperm(len(rows))[:samples]]
        total = torch.zeros(len(mean))
        for chunk in draws.split(max(1, chunk_elements // mean.numel())):
            distance = (chunk[:, :, None] - mean).mul_(sharpness)
            # A draw's own posterior keeps the sum from underflowing, and the floor avoids slow subnormals.
            density = torch.addcmul(peak, distance, distance, value=-1).clamp_(min=-80).exp_()
            total += density.sum(2).log().sum(0)
        return math.log(len(rows)) - total.numpy() / len(draws)

    marginal = latent_entropy(np.arange(len(means)))
    scores = []
    for factor in factors.T:
        groups = [np.flatnonzero(factor == value) for value in np.unique(factor)]
        shares = np.array([len(rows) / len(means) for rows in groups])
        conditional = sum(share * latent_entropy(rows) for share, rows in zip(shares, groups, strict=True))
        second, first = np.sort(np.maximum(marginal - conditional, 0))[-2:]
        scores.append((first - second) / -(shares * np.log(shares)).sum())
    return float(np.mean(scores))
