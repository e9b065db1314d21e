"""Sentence embeddings from a real transformer, with tcgemm for every product, and a search.

The model is sentence-transformers/all-MiniLM-L6-v2 (Apache 2.0), a six-layer BERT. The first run
fetches its 90 MB from the Hugging Face Hub. The sentences in sentences.txt are model-written.
It needs the `examples` extra.
"""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from scipy.special import erf
from tokenizers import Tokenizer

import tcgemm

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LAYERS, HEADS, HEAD_WIDTH, MAX_TOKENS = 6, 12, 32, 256
PADDING_TOKEN = 0
BATCH_SIZE = 25
QUESTIONS = ["Which animal has more than one heart?", "Something is wrong with my car."]

Array = NDArray[Any]


@dataclass
class Encoder:
    """BERT's forward pass, given the two functions that multiply."""

    parameters: dict[str, Any]
    linear: Callable[..., Array]
    matmul: Callable[[Array, Array], Array]

    def embed(self, batches: list[Array]) -> Array:
        return np.concatenate([self.forward(tokens) for tokens in batches])

    def forward(self, tokens: Array) -> Array:
        """Turn each row of tokens into a vector of length 1."""
        is_text = tokens != PADDING_TOKEN
        x = (
            self.parameters["embeddings.word_embeddings.weight"][tokens]
            + self.parameters["embeddings.position_embeddings.weight"][: tokens.shape[1]]
            + self.parameters["embeddings.token_type_embeddings.weight"][0]
        )
        x = self.layer_norm("embeddings", x)
        for index in range(LAYERS):
            layer = f"encoder.layer.{index}"
            context = self.attention(f"{layer}.attention.self", x, is_text)
            x = self.dense(f"{layer}.attention.output.dense", context, residual=x)
            x = self.layer_norm(f"{layer}.attention.output", x)
            hidden = self.dense(f"{layer}.intermediate.dense", x, activation="gelu")
            x = self.dense(f"{layer}.output.dense", hidden, residual=x)
            x = self.layer_norm(f"{layer}.output", x)
        pooled = x.mean(axis=1, where=is_text[..., None])
        return np.asarray(pooled / np.linalg.norm(pooled, axis=1, keepdims=True))

    def attention(self, name: str, x: Array, is_text: Array) -> Array:
        split_shape = (*is_text.shape, HEADS, HEAD_WIDTH)
        query, key, value = (
            self.dense(f"{name}.{part}", x).reshape(split_shape).swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        scores = self.matmul(query, key.mT) / math.sqrt(HEAD_WIDTH)
        scores = np.where(is_text[:, None, None, :], scores, -np.inf)
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        shares /= shares.sum(axis=-1, keepdims=True)
        return self.matmul(shares, value).swapaxes(1, 2).reshape(x.shape)

    def dense(self, name: str, x: Array, **fused: Any) -> Array:
        weight, bias = self.parameters[f"{name}.weight"], self.parameters[f"{name}.bias"]
        return self.linear(x, weight, bias, **fused)

    def layer_norm(self, name: str, x: Array) -> Array:
        y: Array = x - x.mean(axis=-1, keepdims=True)
        y /= np.sqrt(np.square(y).mean(axis=-1, keepdims=True) + 1e-12)
        y *= self.parameters[f"{name}.LayerNorm.weight"]
        y += self.parameters[f"{name}.LayerNorm.bias"]
        return y


def numpy_linear(
    x: Array,
    weight: Array,
    bias: Array,
    activation: str | None = None,
    residual: Array | None = None,
) -> Array:
    """What `tcgemm.linear` does in one call."""
    # NumPy is faster on one tall matrix than on a stack of short ones.
    y: Array = (x.reshape(-1, x.shape[-1]) @ weight.T).reshape(*x.shape[:-1], -1)
    y += bias
    if activation == "gelu":
        y *= 0.5 + 0.5 * erf(y / math.sqrt(2))
    if residual is not None:
        y += residual
    return y


def tcgemm_encoder(
    parameters: dict[str, Array], convert: Callable[[Array], Any], **options: Any
) -> Encoder:
    """Convert the dense layers and move them to the device, once.

    Activations stay in NumPy arrays of float32, because softmax and layer norm are NumPy's work.
    """
    moved: dict[str, Any] = dict(parameters)
    for name, array in parameters.items():
        if name.startswith("encoder.") and "LayerNorm" not in name:
            moved[name] = tcgemm.to_device(convert(array) if name.endswith(".weight") else array)
    linear = functools.partial(tcgemm.linear, **options)
    return Encoder(moved, linear, lambda a, b: tcgemm.matmul(a, b, precision="fp16"))


def load_parameters() -> dict[str, Array]:
    return safetensors.numpy.load_file(hf_hub_download(MODEL, "model.safetensors"))


def load_sentences() -> list[str]:
    """Shortest first, so that a batch needs little padding."""
    text = Path(__file__).with_name("sentences.txt").read_text(encoding="utf-8")
    return sorted(text.splitlines(), key=len)


def tokenize(sentences: list[str]) -> list[Array]:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_truncation(MAX_TOKENS)
    tokenizer.enable_padding(pad_id=PADDING_TOKEN)
    batches = (sentences[i : i + BATCH_SIZE] for i in range(0, len(sentences), BATCH_SIZE))
    return [np.array([row.ids for row in tokenizer.encode_batch(batch)]) for batch in batches]


def embed_and_time(encoder: Encoder, batches: list[Array]) -> tuple[Array, float]:
    encoder.embed(batches)  # the first pass pays for starting threads and allocating memory
    start = time.perf_counter()
    embeddings = encoder.embed(batches)
    return embeddings, time.perf_counter() - start


def search(encoder: Encoder, sentences: list[str], batches: list[Array]) -> None:
    queries, points = encoder.embed(tokenize(QUESTIONS)), encoder.embed(batches)
    cosines, indices = tcgemm.nearest(queries, points, 2, metric="cosine")
    for question, own_cosines, own_indices in zip(QUESTIONS, cosines, indices, strict=True):
        print(question)
        for cosine, index in zip(own_cosines, own_indices, strict=True):
            print(f"  {cosine:.2f} {sentences[index]}")


def main() -> None:
    parameters, sentences = load_parameters(), load_sentences()
    batches = tokenize(sentences)
    device = tcgemm.to_device(0).device
    place = "the CPU" if device == "cpu" else tcgemm.info().gpus[device].name
    print(f"{len(sentences)} sentences, with tcgemm's layers on {place}")

    expected, seconds = embed_and_time(Encoder(parameters, numpy_linear, np.matmul), batches)
    print(f"NumPy  float32 {seconds:6.3f} s")

    encoders = {
        "float16": tcgemm_encoder(parameters, lambda weight: weight.astype(np.float16)),
        "int8": tcgemm_encoder(parameters, tcgemm.quantize, precision="int8"),  # of x too
    }
    for name, encoder in encoders.items():
        embeddings, seconds = embed_and_time(encoder, batches)
        cosines = np.vecdot(embeddings, expected, dtype=np.float64)
        print(
            f"tcgemm {name:7} {seconds:6.3f} s, "
            f"cosine with NumPy's: least {cosines.min():.6f}, mean {cosines.mean():.6f}"
        )
    search(encoders["float16"], sentences, batches)


if __name__ == "__main__":
    main()
