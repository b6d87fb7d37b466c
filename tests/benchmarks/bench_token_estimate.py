"""How far the estimate of four bytes a token is from real tokenizers, on the text of a log.

python tests/benchmarks/bench_token_estimate.py LOG...
"""

import sys
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from prefixlab.base.tokens import estimate_tokens
from prefixlab.workload.files.log_records import read_records
from prefixlab.workload.prompts.formats import read_prompts

TOKENIZERS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2")
SAMPLE_PROMPTS = 40


def main():
    tokenizers = {name: Tokenizer.from_pretrained(name) for name in TOKENIZERS}
    for log in sys.argv[1:]:
        prompts = read_prompts(read_records(log, []))
        sample = [
            prompts[index] for index in np.random.default_rng(0).permutation(len(prompts))[:SAMPLE_PROMPTS]
        ]
        texts = ["\n".join(block.text for block in prompt.blocks if not block.opaque) for prompt in sample]
        estimates = np.array([estimate_tokens(text) for text in texts])
        for name, tokenizer in tokenizers.items():
            errors = estimates / [len(tokenizer.encode(text)) for text in texts] - 1
            spread = f"{errors.min():+.0%} to {errors.max():+.0%}"
            print(f"{Path(log).name}, {name}: {np.median(errors):+.0%} ({spread}), {len(texts)} prompts")


if __name__ == "__main__":
    main()
