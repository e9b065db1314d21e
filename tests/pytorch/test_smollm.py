"""A converted language model, beside the same model in PyTorch."""

import copy

import pytest
from support.hub import SMOLLM, SMOLLM_FILES, is_cached, require_the_hub

import tcgemm

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from support.tensors import dequantize_into  # noqa: E402

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
TEXT = "A matrix product sums the products of a row and a column, once for each pair of them."
PASSAGE = (
    "The ferry leaves the island at seven, and the baker is always the first to board. She carries "
    "two baskets of bread for the market on the mainland. In winter the crossing takes an hour, "
    "because the wind comes from the north and the captain keeps close to the shore."
)


@pytest.fixture(scope="module")
def pretrained():
    is_offline = is_cached(SMOLLM, SMOLLM_FILES)
    if not is_offline:
        require_the_hub(SMOLLM)
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM, local_files_only=is_offline)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        SMOLLM, dtype=torch.float32, local_files_only=is_offline
    )
    return tokenizer, model


@pytest.fixture
def models(pretrained, device):
    theirs, ours = (copy.deepcopy(pretrained[1]).to(device) for _ in range(2))
    tcgemm.torch.convert(ours)
    assert not any(type(module) is torch.nn.Linear for module in ours.modules())
    assert ours.lm_head.weight is ours.model.embed_tokens.weight
    return ours, theirs


def test_the_logits_and_the_greedy_text(pretrained, models, device):
    tokenizer = pretrained[0]
    prompt = tokenizer.apply_chat_template(
        QUESTION, add_generation_prompt=True, return_dict=True, return_tensors="pt"
    ).to(device)
    with torch.no_grad():
        torch.testing.assert_close(*(m(**prompt).logits for m in models), rtol=0, atol=5e-4)
    ours, theirs = (
        tokenizer.decode(model.generate(**prompt, max_new_tokens=16, do_sample=False)[0])
        for model in models
    )
    assert ours == theirs
    assert "Paris" in ours


def test_the_losses_of_a_few_steps(pretrained, models, device):
    tokens = pretrained[0](TEXT, return_tensors="pt").input_ids.to(device)

    def losses(model):
        optimizer = torch.optim.SGD(model.train().parameters(), lr=3e-3)
        for _ in range(4):
            loss = model(tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            yield loss.item()

    ours, theirs = (list(losses(model)) for model in models)
    assert ours == pytest.approx(theirs, rel=1e-4)
    assert ours[-1] < 0.8 * ours[0]


@pytest.mark.parametrize(("weights", "group_size"), [("int8", None), ("int4", 128)])
def test_the_perplexity_is_that_of_the_dequantized_weights(pretrained, device, weights, group_size):
    tokens = pretrained[0](PASSAGE, return_tensors="pt").input_ids.to(device)
    ours, theirs = (copy.deepcopy(pretrained[1]).to(device) for _ in range(2))
    tcgemm.torch.convert(ours, weights=weights, group_size=group_size)
    assert ours.lm_head.weight is ours.model.embed_tokens.weight
    assert not any(x.ndim > 1 for x in ours.model.layers.parameters())
    dequantize_into(theirs, ours)
    with torch.no_grad():
        actual, expected = (m(tokens, labels=tokens).loss.exp().item() for m in (ours, theirs))
    assert actual == pytest.approx(expected, rel=0.005)
