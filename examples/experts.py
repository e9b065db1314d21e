"""Trains a small mixture of experts twice from the same start: with a loop over PyTorch's layers,
and with two calls of tcgemm.linear.

It learns to label points by rules that differ from region to region. Without a GPU, it is smaller.
"""

import copy
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

import tcgemm

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
EXPERTS, WIDTH, TOKENS = (32, 256, 4096) if DEVICE == "cuda" else (8, 64, 256)
CHOSEN, CLASSES, STEPS = 2, 10, 60


class Mixture(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.router, self.head = nn.Linear(WIDTH, EXPERTS), nn.Linear(WIDTH, CLASSES)
        self.gate, self.up, self.down = (
            nn.Parameter(torch.randn(EXPERTS, WIDTH, WIDTH) / WIDTH**0.5) for _ in range(3)
        )

    def forward(self, x: Tensor, experts: "Experts") -> Tensor:
        shares, chosen = self.router(x).softmax(-1).topk(CHOSEN)
        # Each expert's rows must follow each other. The host never learns how many there are.
        owners, order = chosen.flatten().sort(stable=True)
        offsets = torch.searchsorted(owners, torch.arange(EXPERTS, device=DEVICE), right=True)
        y = experts(self, x[order // CHOSEN], offsets)[order.argsort()]
        return self.head(x + (y.unflatten(0, (-1, CHOSEN)) * shares[..., None]).sum(1))


Experts = Callable[[Mixture, Tensor, Tensor], Tensor]


def with_tcgemm(model: Mixture, rows: Tensor, offsets: Tensor) -> Tensor:
    hidden = tcgemm.linear(rows, model.up, gate=model.gate, activation="silu", offsets=offsets)
    return tcgemm.linear(hidden, model.down, offsets=offsets)


def with_pytorch(model: Mixture, rows: Tensor, offsets: Tensor) -> Tensor:
    parts = rows.tensor_split(offsets[:-1].tolist())
    each = zip(parts, model.gate, model.up, model.down, strict=True)
    return torch.cat([(functional.silu(x @ g.T) * (x @ u.T)) @ d.T for x, g, u, d in each])


def make_batches() -> list[tuple[Tensor, Tensor]]:
    centres, rules = 2 * torch.randn(EXPERTS, WIDTH), torch.randn(EXPERTS, CLASSES, WIDTH)
    regions = torch.randint(EXPERTS, (STEPS + 1, TOKENS))
    batches = []
    for region in regions:
        noise = torch.randn(TOKENS, WIDTH)
        labels = (rules[region] @ (noise + centres[region] / 8)[..., None]).argmax(1).flatten()
        batches.append((((centres[region] + noise) / 2).to(DEVICE), labels.to(DEVICE)))
    return batches


def train(
    name: str, model: Mixture, experts: Experts, batches: list[tuple[Tensor, Tensor]]
) -> float:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.2 / WIDTH)

    def step(x: Tensor, labels: Tensor) -> Tensor:
        loss = functional.cross_entropy(model(x, experts), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    first = step(*batches[0]).item()  # which also loads the kernels, so it is not timed
    start = time.perf_counter()
    last = [step(*batch) for batch in batches[1:]][-1].item()  # which waits for the GPU
    seconds = time.perf_counter() - start
    print(f"{name:8}{seconds:6.2f} s, loss {first:.4f} to {last:.4f}")
    return seconds


def main() -> None:
    torch.manual_seed(0)
    model, batches = Mixture().to(DEVICE), make_batches()
    print(f"{STEPS} steps of {TOKENS} tokens, {CHOSEN} of {EXPERTS} experts, float32, on {DEVICE}")
    theirs = train("PyTorch", copy.deepcopy(model), with_pytorch, batches)
    ours = train("tcgemm", model, with_tcgemm, batches)
    print(f"tcgemm runs at {theirs / ours:.2f} times PyTorch's speed")


if __name__ == "__main__":
    main()
