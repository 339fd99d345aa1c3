"""Sentences a second through a pretrained transformer, beside the same model in `transformers` on PyTorch.

Both sides start from token ids and compute in float32. PyTorch gets sentences sorted by length, so it pads very
little, and it runs in inference mode, in whichever batch size and arrangement of threads is fastest. We also mix the
layers and average each word's subwords, which PyTorch is spared.
"""

import json
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch

from benchmarks.settings import Settings
from benchmarks.torch_runtime import torch_device, with_replicas
from drnn_jax.data.subwords import PADDING, SubwordArrays
from drnn_jax.diagnostics.timing import Work, ratio
from drnn_jax.errors import InputError
from drnn_jax.extras import import_extra
from drnn_jax.nn.pretrained.encoder import PretrainedEncoder
from drnn_jax.nn.pretrained.model import Pretrained, load_pretrained
from drnn_jax.nn.pretrained.subwords import pack_subwords

_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_SENTENCES = 512
_BATCHES = (32, 128)


def run(data: Path | None, settings: Settings) -> dict[str, Any]:
    """Return both rates on requests from `data/calls/reminder`, their ratio, and how far the two outputs differ."""
    if data is None:
        raise InputError("--data is missing. Name the folder that holds calls/reminder/.")
    lines = (data / "calls" / "reminder" / "train.jsonl").read_text("utf-8").splitlines()[:_SENTENCES]
    encoder = load_pretrained(_MODEL)
    arrays = encoder.tokenizer([json.loads(line)["source"].split() for line in lines])
    params = jax.device_put(encoder.params)

    def ours() -> float:
        encoder.word_states(arrays, params=params)
        return len(lines)

    sizes = (settings.batch,) if settings.batch else _BATCHES
    with with_replicas({f"batch {size}": _torch_jobs(encoder, arrays, size) for size in sizes}) as forms:
        form, theirs = settings.fastest(forms)
        rates = settings.rates({"pretrained_per_second": ours, "pretrained_pytorch_per_second": theirs})
    return rates | {
        "pretrained_vs_pytorch": ratio(*rates.values()),
        "pretrained_pytorch_form": form,
        "pretrained_largest_difference": f"{_largest_difference(encoder, arrays):.1e}",
    }


def _torch_jobs(encoder: Pretrained, arrays: SubwordArrays, size: int) -> list[Work]:
    tokens = arrays.rows()[0]
    order = np.argsort(-arrays.sizes, kind="stable")
    batches = [order[start : start + size] for start in range(0, len(order), size)]
    return [partial(_torch_job, encoder.revision, tokens[batch, : arrays.sizes[batch].max()]) for batch in batches]


def _torch_job(revision: str, tokens: np.ndarray) -> float:
    return len(_torch_states(revision, tokens))


@torch.inference_mode()
def _torch_states(revision: str, tokens: np.ndarray) -> np.ndarray:
    ids = torch.as_tensor(tokens, dtype=torch.long, device=torch_device())
    return _torch_model(revision)(ids.clamp(min=0), attention_mask=ids != PADDING).last_hidden_state.cpu().numpy()


@cache
def _torch_model(revision: str) -> torch.nn.Module:
    model = import_extra("transformers").AutoModel.from_pretrained(_MODEL, revision=revision, add_pooling_layer=False)
    return model.to(torch_device()).eval()


def _largest_difference(encoder: Pretrained, arrays: SubwordArrays) -> float:
    """Compare the last layer's states for the first few sentences, to show that both sides do the same work."""
    first = np.arange(min(8, len(arrays.sizes)))
    module = PretrainedEncoder(encoder.architecture)
    hidden_states = jax.jit(partial(module.apply, method="hidden_states"))
    ours = hidden_states({"params": encoder.params}, pack_subwords(arrays, first, arrays.needed(first)))[-1]
    tokens = arrays.rows()[0][first]
    return float(np.abs(ours - _torch_states(encoder.revision, tokens)[tokens != PADDING]).max())
