"""Sentence embeddings from a pretrained ONNX model, which needs the extra `longgame[text]`."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from longgame.core.errors import InputError

_TOKENS = 128
_BATCH = 32
_MODEL_FILES = ("onnx/model.onnx", "model.onnx")


def embed(name: str, texts: Sequence[str]) -> np.ndarray:
    """The mean of each text's token vectors, at length 1."""
    tokenizer, session = _load(name)
    wanted = {entry.name for entry in session.get_inputs()}
    order = np.argsort([len(text) for text in texts], kind="stable")  # so that little is padding
    parts = []
    for first in range(0, len(texts), _BATCH):
        tokens = tokenizer.encode_batch([texts[row] for row in order[first : first + _BATCH]])
        ids = np.array([text.ids for text in tokens], np.int64)
        mask = np.array([text.attention_mask for text in tokens], np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        output = session.run(None, {key: x for key, x in inputs.items() if key in wanted})[0]
        parts.append(output if output.ndim == 2 else (output * mask[..., None]).sum(1))
    vectors = np.concatenate(parts)[np.argsort(order)].astype(np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)


@lru_cache(maxsize=2)
def _load(name: str) -> tuple[Any, Any]:
    try:
        import huggingface_hub
        import onnxruntime
        import tokenizers
    except ImportError as error:
        raise InputError(
            "A pretrained text encoder needs an extra: pip install 'longgame[text]'. "
            "Without one, titles and descriptions are still used, word by word."
        ) from error
    try:
        folder = Path(name).expanduser()
        if not folder.is_dir():
            files = ["tokenizer.json", *_MODEL_FILES]
            folder = Path(huggingface_hub.snapshot_download(name, allow_patterns=files))
        models = [folder / file for file in _MODEL_FILES if (folder / file).is_file()]
        if not models:
            raise FileNotFoundError("it has no model.onnx")
        recipe = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        recipe.truncation, recipe.padding = (
            tokenizers.Truncation(_TOKENS),
            tokenizers.Padding(),
        )
        tokenizer = recipe.compile()
        session = onnxruntime.InferenceSession(models[0], providers=["CPUExecutionProvider"])
    except Exception as error:  # the three libraries share no narrower class
        raise InputError(
            f"The text encoder {name!r} could not be loaded: {error}. Name a model on the Hugging "
            "Face Hub, or a folder, that holds tokenizer.json and model.onnx or onnx/model.onnx."
        ) from error
    return tokenizer, session
