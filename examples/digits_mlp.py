"""Train a small network in mixed precision: float16 products, float32 sums and weights.

The data is scikit-learn's copy of Optical Recognition of Handwritten Digits, by E. Alpaydin,
from the UCI Machine Learning Repository. It needs the `examples` extra.
"""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tcgemm

WIDTHS = (64, 128, 64, 10)
EPOCHS, BATCH_SIZE, LEARNING_RATE = 40, 32, 0.1
# Gradients are carried at this multiple, so that small ones do not round to zero in float16.
LOSS_SCALE = 1024

Floats = NDArray[np.float32]
Labels = NDArray[np.int64]


class Layer(NamedTuple):
    weight: tcgemm.DeviceArray  # float32, because float16 would round small updates away
    bias: Floats


def new_layer(inputs: int, outputs: int, random: np.random.Generator) -> Layer:
    weight = random.normal(scale=np.sqrt(2 / inputs), size=(outputs, inputs))
    return Layer(tcgemm.to_device(weight, np.float32), np.zeros(outputs, np.float32))


def forward(layers: list[Layer], images: Floats) -> list[Floats]:
    """Return each layer's input, and last the ten scores of each image."""
    values = [images]
    for weight, bias in layers[:-1]:
        values.append(tcgemm.linear(values[-1], weight, bias, activation="relu"))
    return [*values, tcgemm.linear(values[-1], *layers[-1])]


def train_step(layers: list[Layer], images: Floats, labels: Labels) -> None:
    *inputs, scores = forward(layers, images)

    # The cross-entropy's gradient is the softmax, less 1 at the right answer.
    gradient = np.exp(scores - scores.max(axis=1, keepdims=True))
    gradient /= gradient.sum(axis=1, keepdims=True)
    gradient[np.arange(len(labels)), labels] -= 1
    gradient *= LOSS_SCALE / len(labels)

    step = LEARNING_RATE / LOSS_SCALE
    for (weight, bias), x in zip(layers[::-1], inputs[::-1], strict=True):
        output_gradient = gradient
        if x is not images:  # before the update, because it needs the forward pass's weight
            gradient = tcgemm.gemm(output_gradient, weight) * (x > 0)
        # One call finds the weight's gradient and applies it, so the weight stays on the device.
        tcgemm.gemm(output_gradient.T, x, weight, alpha=-step, out=weight)
        bias -= step * output_gradient.sum(axis=0)


def count_correct(layers: list[Layer], images: Floats, labels: Labels) -> int:
    return int((forward(layers, images)[-1].argmax(axis=1) == labels).sum())


def main() -> None:
    pixels, digits = load_digits(return_X_y=True)
    images, test_images, labels, test_labels = train_test_split(
        (pixels / 16).astype(np.float32), digits, test_size=0.25, stratify=digits, random_state=0
    )
    random = np.random.default_rng(0)
    layers = [new_layer(inputs, outputs, random) for inputs, outputs in itertools.pairwise(WIDTHS)]

    with tcgemm.options(precision="fp16"):
        kernel = tcgemm.explain(images[:BATCH_SIZE], layers[0].weight.T).kernel
        print(f"training on {len(images)} digits, with {kernel}")
        for epoch in range(1, EPOCHS + 1):
            for batch in np.array_split(random.permutation(len(images)), len(images) // BATCH_SIZE):
                train_step(layers, images[batch], labels[batch])
            if epoch % 10 == 0:
                accuracy = count_correct(layers, images, labels) / len(labels)
                print(f"epoch {epoch}: {accuracy:.1%} of the training digits")
        correct = count_correct(layers, test_images, test_labels)
    print(f"{correct} of {len(test_labels)} held-out digits, {correct / len(test_labels):.1%}")


if __name__ == "__main__":
    main()
