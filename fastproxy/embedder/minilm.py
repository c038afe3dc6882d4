"""The built-in model. Everything here blocks."""

from pathlib import Path

import numpy as np

from fastproxy.embedder.vectors import Vector, unit
from fastproxy.errors import OperatorError

NAME = "Xenova/all-MiniLM-L6-v2"
WINDOW_TOKENS = 256
_TOKENIZER, _WEIGHTS = "tokenizer.json", "onnx/model.onnx"


class MiniLM:
    def __init__(self, folder: Path | None = None) -> None:
        try:
            import onnxruntime
            from tokenizers import Tokenizer

            tokenizer, weights = (
                _in_folder(folder, name) if folder else _from_hub(name)
                for name in (_TOKENIZER, _WEIGHTS)
            )
        except ImportError as error:
            message = f"{error.name} is missing; install the extra `fastproxy[semantic]`"
            raise OperatorError(message) from None
        described = Tokenizer.from_file(tokenizer)
        described.padding = described.truncation = None
        self._tokenizer = described.compile()
        self._unknown = self._tokenizer.token_to_id("[UNK]")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        onnxruntime.disable_telemetry_events()
        self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])

    def embed(self, text: str) -> Vector:
        """The embedding of as much of the text as fits the model's window."""
        *tokens, closing = self._tokenizer.encode(text).ids
        ids = np.array([[*tokens[: WINDOW_TOKENS - 1], closing]], np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        return unit(self._session.run(None, inputs)[0][0].mean(axis=0))

    def reads_whole(self, text: str) -> bool:
        """Whether the text fits the window and has no characters outside the vocabulary."""
        ids = self._tokenizer.encode(text).ids
        return len(ids) <= WINDOW_TOKENS and self._unknown not in ids


def _in_folder(folder: Path, name: str) -> str:
    for path in (folder / name, folder / Path(name).name):
        if path.is_file():
            return str(path)
    raise OperatorError(f"{folder} has no {name}")


def _from_hub(name: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # A model that is here already must load without a network.
    cached = try_to_load_from_cache(NAME, name)
    return cached if isinstance(cached, str) else str(hf_hub_download(NAME, name))
