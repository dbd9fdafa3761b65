"""Runs the projections of one pretrained transformer block in FP8, and compares them with bf16.

Needs safetensors, and huggingface_hub unless a file is given. Usage: pretrained_layer.py [FILE.safetensors]
"""

import sys

import hilt
from safetensors import safe_open

import torch

MODEL, BLOCK = "HuggingFaceTB/SmolLM2-135M-Instruct", "model.layers.10."


def checkpoint() -> str:
    if len(sys.argv) > 1:
        return sys.argv[1]
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download(MODEL, "model.safetensors"))


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with safe_open(checkpoint(), "pt", device) as file:
        names = [name for name in file.keys() if name.startswith(BLOCK) and "proj" in name]  # noqa: SIM118
        weights = {name: file.get_tensor(name).bfloat16() for name in names}
    if not weights:
        sys.exit(f"The file has no projections under {BLOCK}")
    for name, weight in weights.items():
        quantized = hilt.quantize(weight, "fp8_row")
        for tokens in (16, 4096):
            x = torch.randn(tokens, weight.shape[1], dtype=torch.bfloat16, device=device)
            out, exact = hilt.linear(x, quantized), x.float() @ weight.float().t()
            error = ((out - exact).norm(dim=1) / exact.norm(dim=1)).max()
            kernel = hilt.kernels.last() if device == "cuda" else "CPU reference"
            print(f"{name:<42}{tokens:>5} tokens, worst row {error:.1%} from bf16, {kernel}")


if __name__ == "__main__":
    main()
