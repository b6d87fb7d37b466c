"""Faster float32 products for decoding on AMD processors.

PyTorch gives these to Intel's MKL, which on AMD reads the weights at a third of the memory's speed when
there are only a few rows. Decoding does little else.
"""

import math

import torch
from torch import Tensor, nn

FEW_ROWS = 16


class _FewRowsLinear(nn.Linear):
    def forward(self, hidden_states: Tensor) -> Tensor:
        rows = hidden_states.numel() // self.in_features
        if rows > FEW_ROWS or not rows:
            return super().forward(hidden_states)
        if rows > 1:
            return torch.ops.mkldnn._linear_pointwise(hidden_states, self.weight, self.bias, "none", [], "")
        # As a batch of products, each thread gets a slab of the weights. The column must be a transposed
        # row: with other strides, MKL takes a path that is four times as slow.
        slabs = self.weight.view(math.gcd(self.out_features, 16), -1, self.in_features)
        column = hidden_states.flatten().unsqueeze(0).T.expand(len(slabs), -1, -1)
        output = torch.bmm(slabs, column).view(*hidden_states.shape[:-1], -1)
        return output if self.bias is None else output + self.bias


def speed_up_few_rows(twin: nn.Module) -> None:
    is_amd = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    if is_amd and torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available():
        for layer in twin.modules():
            if type(layer) is nn.Linear and _is_plain_float32(layer.weight):
                layer.__class__ = _FewRowsLinear


def _is_plain_float32(weight: Tensor) -> bool:
    return (
        type(weight) is nn.Parameter
        and weight.is_cpu
        and weight.dtype == torch.float32
        and weight.is_contiguous()
    )
