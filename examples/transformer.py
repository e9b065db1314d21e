"""Trains a small transformer twice from the same start, with PyTorch's layers and with tcgemm's.

It learns to continue sequences that count upwards in steps. Without a GPU, it is much smaller.
"""

import copy
import time

import torch
from torch import Tensor, nn
from torch.nn import functional

import tcgemm

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WIDTH, BATCH, LENGTH = (1024, 32, 256) if DEVICE == "cuda" else (128, 8, 32)
SYMBOLS, BLOCKS, HEAD, STEPS = 64, 4, 64, 40


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.to_heads = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.from_heads = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.to_heads(x).unflatten(-1, (3, -1, HEAD)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.from_heads(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def make_batch() -> Tensor:
    starts, strides = torch.randint(SYMBOLS, (BATCH, 1)), torch.randint(1, 4, (BATCH, 1))
    return ((starts + strides * torch.arange(LENGTH + 1)) % SYMBOLS).to(DEVICE)


def train(name: str, model: nn.Module, batches: list[Tensor]) -> float:
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1 / WIDTH)

    def step(tokens: Tensor) -> Tensor:
        loss = functional.cross_entropy(model(tokens[:, :-1]).mT, tokens[:, 1:])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    first = step(batches[0]).item()  # which also loads the kernels, so it is not timed
    start = time.perf_counter()
    last = [step(tokens) for tokens in batches[1:]][-1].item()  # which waits for the GPU
    seconds = time.perf_counter() - start
    print(f"{name:8}{seconds:6.2f} s, loss {first:.4f} to {last:.4f}")
    return seconds


def main() -> None:
    torch.manual_seed(0)
    blocks = (Block() for _ in range(BLOCKS))
    model = nn.Sequential(
        nn.Embedding(SYMBOLS, WIDTH), *blocks, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, SYMBOLS)
    ).to(DEVICE)
    converted = tcgemm.torch.convert(copy.deepcopy(model))
    batches = [make_batch() for _ in range(STEPS + 1)]

    print(f"{STEPS} steps of {BATCH * LENGTH} tokens, width {WIDTH}, float32, on {DEVICE}")
    theirs, ours = train("PyTorch", model, batches), train("tcgemm", converted, batches)
    print(f"tcgemm runs at {theirs / ours:.2f} times PyTorch's speed")


if __name__ == "__main__":
    main()
