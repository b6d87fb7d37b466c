"""Prompt modules against full prefill: first-token speed-up and loss, by recomputed share.

python tests/benchmarks/bench_modules.py [--model NAME] [--questions N] [--filler LINES] [--shares 0 0.15]
"""

import argparse
import time

import torch

from prefixlab import Engine
from prefixlab.measure.module_quality import measure_module_quality


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype")
    parser.add_argument("--questions", type=int, default=12)
    parser.add_argument("--documents", type=int, default=4)
    parser.add_argument("--facts", type=int, default=4)
    parser.add_argument("--filler", type=int, default=0)
    parser.add_argument("--shares", type=float, nargs="+", default=[0, 0.05, 0.15, 0.5, 1])
    parser.add_argument("--cpu-time", action="store_true", help="one thread's CPU time, for a busy machine")
    options = vars(parser.parse_args())
    if options.pop("cpu_time"):
        torch.set_num_threads(1)
        time.perf_counter = time.process_time

    engine = Engine.from_pretrained(options.pop("model"), dtype=options.pop("dtype"))
    started = time.perf_counter()
    table = measure_module_quality(engine, **options)
    print(table.to_string(index=False, float_format="{:.3f}".format))
    profile, seconds = engine.runner.profile, time.perf_counter() - started
    print(f"{profile.device}, {profile.dtype}, {torch.get_num_threads()} threads, {seconds:.0f} s in all")


if __name__ == "__main__":
    main()
