# /// script
# requires-python = ">=3.11"
# dependencies = ["gguf", "huggingface-hub", "numpy"]
# ///
"""Build the small chat model that the real-engine tests give to llama-server.

    uv run tools/make_test_model.py smol.gguf
    TEST_MODEL_GGUF=smol.gguf pytest tests/engine/test_real_engine.py

llama.cpp's own converter needs PyTorch. One known model needs only numpy.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gguf import (
    MODEL_ARCH,
    GGMLQuantizationType,
    GGUFWriter,
    SpecialVocab,
    TensorNameMap,
    TokenType,
    quantize,
)
from huggingface_hub import hf_hub_download

SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")


def download() -> Path:
    """Fetch the checkpoint and return the folder that holds it."""
    (folder,) = {Path(hf_hub_download(SOURCE, name)).parent for name in FILES}
    return folder


def read_checkpoint(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each tensor of a bfloat16 safetensors file as float32."""
    content = np.memmap(path, dtype=np.uint8, mode="r")
    data_start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    index = json.loads(content[8:data_start].tobytes())
    index.pop("__metadata__", None)
    for name, entry in index.items():
        if entry["dtype"] != "BF16":
            raise SystemExit(f"{name} is {entry['dtype']}, but only BF16 can be converted")
        first, last = entry["data_offsets"]
        halves = np.asarray(content[data_start + first : data_start + last]).view("<u2")
        # A bfloat16 is the upper half of the float32 with the same value.
        yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def rotary_row_order(rows: int, head_size: int) -> list[int]:
    """The checkpoint rotates row i of a head with row i + half; llama.cpp, 2i with 2i + 1."""
    half = head_size // 2
    return [
        head + i + offset
        for head in range(0, rows, head_size)
        for i in range(half)
        for offset in (0, half)
    ]


def describe_network(out: GGUFWriter, config: dict[str, Any]) -> None:
    for key, record in {
        "num_hidden_layers": out.add_block_count,
        "hidden_size": out.add_embedding_length,
        "intermediate_size": out.add_feed_forward_length,
        "num_attention_heads": out.add_head_count,
        "num_key_value_heads": out.add_head_count_kv,
        "max_position_embeddings": out.add_context_length,
        "rms_norm_eps": out.add_layer_norm_rms_eps,
        "rope_theta": out.add_rope_freq_base,
    }.items():
        record(config[key])


def describe_tokenizer(out: GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    spelling = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    kinds = [TokenType.NORMAL] * len(spelling)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = TokenType.CONTROL
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list([spelling[number] for number in range(len(spelling))])
    out.add_token_types(kinds)
    extras = SpecialVocab(folder, load_merges=True)  # merges, special ids, the chat template
    extras.add_special_token["bos"] = False  # the template opens the conversation itself
    extras.add_to_gguf(out, quiet=True)


def add_weights(out: GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    renamer = TensorNameMap(MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for source_name, values in read_checkpoint(folder / "model.safetensors"):
        layer = renamer[source_name.removesuffix(".weight")]
        if layer.endswith((".attn_q", ".attn_k")):
            values = values[rotary_row_order(len(values), head_size)]
        # llama.cpp takes its norm vectors only at full precision.
        kind = GGMLQuantizationType.Q8_0 if values.ndim == 2 else GGMLQuantizationType.F32
        out.add_tensor(f"{layer}.weight", quantize(values, kind), raw_dtype=kind)


def main() -> None:
    parser = argparse.ArgumentParser(description=f"Convert {SOURCE} for llama-server.")
    parser.add_argument("output", type=Path, metavar="OUT.gguf")
    output = parser.parse_args().output

    folder = download()
    config = json.loads((folder / "config.json").read_bytes())
    # Renamed at the end, so that an interrupted run leaves nothing that passes for a model.
    partial = output.with_name(output.name + ".partial")
    partial.parent.mkdir(parents=True, exist_ok=True)
    out = GGUFWriter(partial, "llama")
    describe_network(out, config)
    describe_tokenizer(out, folder)
    add_weights(out, folder, config)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    partial.replace(output)
    print(f"wrote {output} ({output.stat().st_size / 1e6:.0f} MB)")


if __name__ == "__main__":
    main()
