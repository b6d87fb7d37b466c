"""From a prompt in any form to token ids."""

from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np

from prefixlab.base.errors import InputError
from prefixlab.cache.tree import Ints


def to_token_ids(prompt: Any, tools: list[Any] | None, tokenizer: Any, vocabulary: int) -> Ints:
    """Text is always tokenised whole: a prefix tokenised alone can end in a different token.

    Errors never quote the prompt.
    """
    if hasattr(prompt, "tolist"):  # a tensor or an array; tokenizers give [1, tokens]
        prompt = (prompt[0] if np.ndim(prompt) == 2 and len(prompt) == 1 else prompt).tolist()
    if not isinstance(prompt, str | list | tuple | range):
        raise InputError(f"A prompt is text, chat messages or token ids, not a {type(prompt).__name__}.")
    is_chat = bool(prompt) and isinstance(prompt[0], Mapping)
    if tools and not is_chat:
        raise InputError("`tools` go into the chat template, so give the prompt as chat messages.")
    if prompt and (is_chat or isinstance(prompt, str)):
        if tokenizer is None:
            raise InputError("This engine has no tokenizer. Give token ids, or use Engine(model, tokenizer).")
        if is_chat and not tokenizer.chat_template:
            raise InputError("This tokenizer has no chat template. Give the prompt as text.")
        if is_chat:
            encoded = tokenizer.apply_chat_template(
                prompt, tools, add_generation_prompt=True, return_dict=True
            )
        else:
            encoded = tokenizer(prompt, verbose=False)
        prompt = encoded["input_ids"]
    if not prompt:
        raise InputError("The prompt is empty. Give at least one token.")
    out_of_range = InputError(f"Token ids must be from 0 to {vocabulary - 1}. Use this model's tokenizer.")
    try:
        unsigned = array("I", prompt)  # Python converts to unsigned three times as fast as to signed
    except TypeError:
        raise InputError("Token ids are whole numbers. For several prompts, use generate_batch.") from None
    except OverflowError:
        raise out_of_range from None
    if np.frombuffer(unsigned, np.uintc).max() >= vocabulary:
        raise out_of_range
    return array("i", unsigned.tobytes())
