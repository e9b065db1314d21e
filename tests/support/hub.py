"""Models from the Hugging Face Hub."""

import pytest

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM_FILES = ["model.safetensors", "tokenizer.json", "generation_config.json"]


def is_cached(model, files):
    from huggingface_hub import try_to_load_from_cache

    return all(isinstance(try_to_load_from_cache(model, name), str) for name in files)


def require_the_hub(model):
    """Asks once, because a download would retry for minutes."""
    pytest.importorskip("huggingface_hub", minversion="2")
    from huggingface_hub import get_hf_file_metadata, hf_hub_url
    from huggingface_hub.utils import httpx

    try:
        get_hf_file_metadata(hf_hub_url(model, "model.safetensors"), timeout=10)
    except (OSError, httpx.TransportError) as error:
        pytest.skip(f"cannot fetch {model}: {error!r}")
