"""A converted language model, beside the same model in PyTorch."""

import copy

import pytest
from support.hub import is_cached, require_the_hub

import tcgemm

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
TEXT = "A matrix product sums the products of a row and a column, once for each pair of them."


@pytest.fixture(scope="module")
def pretrained():
    is_offline = is_cached(MODEL, ["model.safetensors", "tokenizer.json", "generation_config.json"])
    if not is_offline:
        require_the_hub(MODEL)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, local_files_only=is_offline)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=torch.float32, local_files_only=is_offline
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
