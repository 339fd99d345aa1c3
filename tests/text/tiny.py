"""Tiny pretrained models with random weights, made with no network."""

import json
import string

import numpy as np
import pytest

PIECES = ["call", "the", "dentist", "stop", "remind", "me", "at", "pm", "30"]


def make_tokenizer(kind="wordpiece"):
    """A tokenizer like BERT's (`wordpiece`), RoBERTa's (`bpe`) or XLM-RoBERTa's (`unigram`)."""
    tokenizers = pytest.importorskip("tokenizers")
    models, splitters, letters = tokenizers.models, tokenizers.pre_tokenizers, [*string.ascii_letters, *"0123456789':"]
    specials = ["<s>", "<pad>", "</s>", "<unk>"]
    if kind == "wordpiece":
        entries = dict.fromkeys([*specials, *PIECES, *letters, *(f"##{piece}" for piece in [*PIECES, *letters])])
        model = models.WordPiece({entry: number for number, entry in enumerate(entries)}, unk_token="<unk>")
        tokenizer = tokenizers.Tokenizer(model)
        tokenizer.normalizer = tokenizers.normalizers.BertNormalizer(lowercase=False)
        tokenizer.pre_tokenizer = splitters.BertPreTokenizer()
    elif kind == "bpe":
        merges = [("'", "s"), ("Ġ", "a"), ("Ġa", "t"), ("p", "m")]
        entries = [*specials, *sorted(splitters.ByteLevel.alphabet()), *map("".join, merges)]
        tokenizer = tokenizers.Tokenizer(models.BPE({entry: number for number, entry in enumerate(entries)}, merges))
        tokenizer.pre_tokenizer = splitters.ByteLevel(add_prefix_space=False)
    else:
        entries = [*specials, "▁", ":30", *(f"▁{piece}" for piece in PIECES), *letters]
        tokenizer = tokenizers.Tokenizer(models.Unigram([(entry, -1.0) for entry in entries], unk_id=3))
        tokenizer.pre_tokenizer = splitters.Metaspace()
    tokenizer.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    return tokenizer


def write_tiny_encoder(folder, kind="wordpiece", positions=32, layers=1, width=8):
    """Write a BERT as `transformers` would save it, without importing that library, and return its folder."""
    save_file, tokenizer = pytest.importorskip("safetensors.numpy").save_file, make_tokenizer(kind)
    size, inner = tokenizer.get_vocab_size(), 2 * width
    tables = {"word_embeddings": size, "position_embeddings": positions, "token_type_embeddings": 2}
    shapes = {f"embeddings.{name}.weight": (rows, width) for name, rows in tables.items()}
    parts = {f"attention.{name}": (width, width) for name in ("self.query", "self.key", "self.value", "output.dense")}
    parts |= {"intermediate.dense": (inner, width), "output.dense": (width, inner)}
    parts |= {"attention.output.LayerNorm": (width,), "output.LayerNorm": (width,)}
    modules = {f"encoder.layer.{layer}.{name}": shape for layer in range(layers) for name, shape in parts.items()}
    for name, shape in (modules | {"embeddings.LayerNorm": (width,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(name.endswith("Norm.weight"), 0.3, shape) for name, shape in shapes.items()}
    config = {
        "model_type": "bert",
        "vocab_size": size,
        "max_position_embeddings": positions,
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": 2,
        "intermediate_size": inner,
    }
    folder.mkdir(parents=True, exist_ok=True)
    save_file({name: values.astype(np.float32) for name, values in weights.items()}, folder / "model.safetensors")
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps(config))
    return folder
