"""Decodes with a language model: as it comes, and with its weights in int8 and in int4.

The model is HuggingFaceTB/SmolLM2-135M-Instruct (Apache 2.0). The first run fetches its 270 MB from
the Hugging Face Hub. It needs PyTorch and transformers. The embedding, which is also the last
layer's weight, stays in floats.
"""

import copy
import time
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tcgemm

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = [{"role": "user", "content": "What is the capital of France, and what is it known for?"}]
DEVICE, DTYPE = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
TOKENS = 64 if DEVICE == "cuda" else 24


def main() -> None:
    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    original = AutoModelForCausalLM.from_pretrained(MODEL, dtype=DTYPE).to(DEVICE)
    prompt = tokenizer.apply_chat_template(
        CHAT, add_generation_prompt=True, return_dict=True, return_tensors="pt"
    ).to(DEVICE)

    def decode(name: str, model: torch.nn.Module) -> None:
        model.generate(**prompt, max_new_tokens=2, do_sample=False)  # which loads the kernels
        start = time.perf_counter()
        output = model.generate(**prompt, max_new_tokens=TOKENS, do_sample=False)
        tokens = output[0, prompt["input_ids"].shape[1] :].tolist()  # which waits for the GPU
        speed = len(tokens) / (time.perf_counter() - start)
        megabytes = sum(x.nbytes for x in (*model.parameters(), *model.buffers())) / 1e6
        print(f"{name:8}{speed:6.1f} tokens/s, {megabytes:.0f} MB of weights")
        print(f"    {tokenizer.decode(tokens, skip_special_tokens=True)!r}")

    print(f"{MODEL}, {DTYPE}, on {DEVICE}")
    decode("PyTorch", original)
    decode("int8", tcgemm.torch.convert(copy.deepcopy(original), weights="int8"))
    decode("int4", tcgemm.torch.convert(copy.deepcopy(original), weights="int4", group_size=32))


if __name__ == "__main__":
    main()
