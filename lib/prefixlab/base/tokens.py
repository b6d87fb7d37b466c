"""How many tokens a text has, where the tokenizer is not at hand: Anthropic's and Google's are not public."""

import string

BYTES_PER_TOKEN = 4


def byte_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def tokens_in_bytes(size: int) -> int:
    return -(-size // BYTES_PER_TOKEN)


def estimate_tokens(text: str) -> int:
    return tokens_in_bytes(byte_length(text))


def most_tokens(text: str) -> int:
    """For a spending cap. Random letters take two bytes a token, and some tokenizers give each digit one."""
    return (byte_length(text) + sum(map(text.count, string.digits))) // 2
