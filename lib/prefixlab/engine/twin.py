"""A second copy of the model's modules, on the same weights, whose attention is ours.

The forward pass is the model's own, so a new family needs no new code, and the user's model is not changed.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel


@dataclass(frozen=True)
class ModelProfile:
    """The shapes and limits that the engine found when it examined a model."""

    attention_layers: list[nn.Module]  # the twin's
    heads: int
    kv_heads: int
    head_dim: int
    dtype: torch.dtype
    device: torch.device
    vocabulary: int
    max_context_tokens: int
    short_rope_tokens: int  # a longer sequence has other RoPE frequencies, and so other keys, throughout

    @property
    def kv_bytes_per_token(self) -> int:
        return len(self.attention_layers) * 2 * self.kv_heads * self.head_dim * self.dtype.itemsize


class Step(Protocol):
    """What a forward pass hands down to each attention layer, as an argument rather than a global."""

    def attend(
        self, layer: nn.Module, queries: Tensor, keys: Tensor, values: Tensor, options: Mapping[str, Any]
    ) -> Tensor:
        """Store the new keys and values, and attend to all. Tensors are [tokens, heads, dim]."""


def _attention_hook(
    module: nn.Module,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    attention_mask: Tensor | None,
    *,
    prefixlab_step: Step,
    **options: Any,
) -> tuple[Tensor, None]:
    """Transformers gives [1, heads, tokens, dim], already rotated, and takes [1, tokens, heads, dim]."""
    queries, keys, values = (tensor[0].transpose(0, 1) for tensor in (queries, keys, values))
    options["attention_mask"] = attention_mask
    return prefixlab_step.attend(module, queries, keys, values, options)[None], None


# No mask builder is registered under this name, so none runs: causality is the kernel's job.
AttentionInterface.register("prefixlab", _attention_hook)


def weights_of(model: nn.Module) -> list[Tensor]:
    """Parameters and buffers, but for those of a rotary module that rewrites itself on every call."""
    steady = [module for module in model.modules() if not is_changing_rope(module)]
    return [*model.parameters(), *(buffer for module in steady for buffer in module.buffers(recurse=False))]


def make_twin(model: PreTrainedModel, attention: str = "prefixlab") -> PreTrainedModel:
    # What is in deepcopy's memo counts as copied already, and so is shared.
    twin = copy.deepcopy(model, {id(tensor): tensor for tensor in weights_of(model)})
    twin.set_attn_implementation(attention)
    twin.config.pad_token_id = None  # GPT-2 would wait for the GPU to search the input for it
    return twin.eval()


def forward(twin: PreTrainedModel, inputs: Tensor, logit_rows: int, step: Step) -> Tensor:
    """Logits [logit_rows, vocabulary]. All requests' tokens form one row: the step keeps them apart."""
    token_ids, position_ids, last_tokens = inputs
    output = twin(
        input_ids=token_ids[None],
        position_ids=position_ids[None],
        logits_to_keep=last_tokens[:logit_rows],
        use_cache=False,
        return_dict=True,
        prefixlab_step=step,
    )
    return output.logits[0]


def softmax_options(queries: Tensor, options: Mapping[str, Any]) -> tuple[float, int, float]:
    """The kernels' scale, window and softcap, from the keywords that a model gives its attention."""
    scale = options.get("scaling") or queries.shape[-1] ** -0.5
    return scale, options.get("sliding_window") or 0, options.get("softcap") or 0.0


def is_changing_rope(module: nn.Module) -> bool:
    rope_type = str(getattr(module, "rope_type", ""))
    return "longrope" in rope_type or "dynamic" in rope_type
