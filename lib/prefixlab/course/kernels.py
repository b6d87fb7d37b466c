"""Triton for lesson 4: compiled on a GPU that suits it, interpreted on a CPU, or absent.

Import this before transformers, which imports Triton, which reads TRITON_INTERPRET only then.
"""

import os
import sys
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import torch

from prefixlab.base.errors import InputError

HAS_TRITON = find_spec("triton") is not None
COMPILED = HAS_TRITON and torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0)
DEVICE = "cuda" if COMPILED and os.environ.get("TRITON_INTERPRET") != "1" else "cpu"
NO_TRITON = (
    "Triton is not installed: it is made for Linux only. The PyTorch cells run, and the kernels can be read. "
    "To run those too, open this lesson on Linux, in WSL 2 or in a Linux container; no GPU is needed."
)


def import_triton() -> tuple[Any, Any]:
    """`triton` and `triton.language`. Where they are absent, stand-ins on which a kernel can be defined."""
    if not HAS_TRITON:
        print(NO_TRITON)
        return SimpleNamespace(jit=lambda function: function), SimpleNamespace(constexpr=int)
    if DEVICE == "cpu" and os.environ.get("TRITON_INTERPRET") != "1":
        if "triton" in sys.modules:
            raise InputError(
                "Triton was imported too early to be interpreted. Restart, and run this cell first."
            )
        os.environ["TRITON_INTERPRET"] = "1"

    import triton
    import triton.language as tl

    print(
        "Kernels are compiled for your GPU." if DEVICE == "cuda" else "Kernels run in Triton's interpreter."
    )
    return triton, tl


def attention(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """One head, as it is defined: the result [rows, dim] and the log of each row's denominator [rows]."""
    scores = queries @ keys.T / keys.shape[1] ** 0.5
    return scores.softmax(dim=1) @ values, scores.logsumexp(dim=1)
