"""The serving model against our own engine: fit it to a sweep, then run loads that it has not seen.

Usage: bench_serving_accuracy.py [MEASUREMENT] [--model NAME] [--seconds N] [--record] [--cpu-clock]

It runs on the GPU if there is one. Without MEASUREMENT it measures first; with --record it writes the results
into that file, so that predictions from it show these errors and allow for this bias.
"""

import argparse
import time

import numpy as np
import pandas as pd
import torch

from prefixlab import Engine, Request
from prefixlab.economics.serving.predict import check_loads
from prefixlab.economics.serving.steps import fit_step_model, held_out_errors
from prefixlab.engine.facts.shapes import build_shape, shape_names
from prefixlab.measure.sweep import measure
from prefixlab.records.measurement import Measurement
from prefixlab.records.prefix_tree import NO_NODE, PrefixTree
from prefixlab.records.workload import Workload

ON_GPU = torch.cuda.is_available()
# documents, their tokens, a request's own tokens, its output, and arrivals per mean service time when alone
LOADS = {
    "documents-light": (8, (4096, 12288), (64, 1024), (32, 256), 4),
    "documents-busy": (8, (4096, 12288), (64, 1024), (32, 256), 16),
    "no-reuse": (0, (0, 0), (2048, 8192), (32, 256), 4),
}
if not ON_GPU:
    LOADS = {
        "documents-light": (2, (256, 512), (8, 48), (4, 16), 0.6),
        "documents-busy": (2, (256, 512), (8, 48), (4, 16), 1.4),
        "no-reuse": (0, (0, 0), (64, 192), (4, 16), 0.8),
    }


def run_load(engine, steps, seconds, documents, shared, own, output, pressure):
    """Poisson arrivals, each one of the documents and then tokens of its own, from an empty cache."""
    rng = np.random.default_rng(0)

    def tokens(bounds):
        return rng.integers(10, 100, rng.integers(*bounds)).tolist()

    prefixes = [tokens(shared) for _ in range(documents)]
    mean_shared, mean_own, mean_output = (sum(bounds) // 2 for bounds in (shared, own, output))
    alone_ms = steps.ttft_ms(mean_shared, mean_own) + mean_output * steps.decode_ms(1, mean_shared + mean_own)
    times_s = np.sort(rng.uniform(0, seconds, round(pressure * seconds * 1000 / alone_ms)))
    nodes = rng.integers(documents, size=len(times_s)).tolist() if documents else [None] * len(times_s)
    requests = [
        Request(
            ([] if node is None else prefixes[node]) + tokens(own),
            max_new_tokens=int(rng.integers(*output)),
            arrival_s=float(time_s),
            ignore_eos=True,
        )
        for time_s, node in zip(times_s, nodes, strict=True)
    ]
    engine.reset()
    replies = pd.DataFrame(
        (reply.prompt_tokens, len(reply.token_ids), reply.ttft_ms, reply.e2e_ms)
        for reply in engine.serve(requests)
    ).set_axis(["input_tokens", "output_tokens", "ttft_ms", "e2e_ms"], axis=1)
    lengths = np.array([len(prefix) for prefix in prefixes], dtype=np.int64)
    tree = PrefixTree(np.full(documents, NO_NODE), lengths, np.zeros(documents, dtype=bool))
    return Workload(replies.assign(time_s=times_s, node=nodes), tree)


def drift(engine, steps):
    """A lone request's time over the model's. Far from 1, the machine's speed has changed since the sweep."""
    times_ms = []
    for _ in range(3):
        engine.reset()
        times_ms.append(engine.generate([10] * 128, max_new_tokens=5, ignore_eos=True).e2e_ms)
    return np.median(times_ms) / (steps.ttft_ms(0, 128) + 4 * steps.decode_ms(1, 130))


def use_cpu_clock():
    """On a shared CPU, time one thread's own work, as if nothing else ran, and skip the idle waits."""
    torch.set_num_threads(1)
    slept_s = 0.0

    def sleep(seconds):
        nonlocal slept_s
        slept_s += seconds

    time.sleep = sleep
    time.perf_counter = time.monotonic = lambda: time.process_time() + slept_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", nargs="?")
    parser.add_argument(
        "--model", default="llama-3.1-8b" if ON_GPU else "HuggingFaceTB/SmolLM2-135M-Instruct"
    )
    parser.add_argument("--seconds", type=float, default=25, help="of arrivals in each load")
    parser.add_argument("--record", action="store_true")
    parser.add_argument("--cpu-clock", action="store_true", help=use_cpu_clock.__doc__)
    options = parser.parse_args()

    if options.model in shape_names():
        engine = Engine(build_shape(options.model, torch.device("cuda" if ON_GPU else "cpu")))
    else:
        engine = Engine.from_pretrained(options.model)
    if options.cpu_clock:
        use_cpu_clock()
    measurement = Measurement.load(options.measurement) if options.measurement else measure(engine)
    steps = fit_step_model(measurement)
    loads, drifts = {}, [drift(engine, steps)]
    for name, load in LOADS.items():
        loads[name] = run_load(engine, steps, options.seconds, *load)
        drifts.append(drift(engine, steps))
    measurement.load_checks = check_loads(measurement, loads)
    if options.record and options.measurement:
        measurement.save(options.measurement)

    checks = pd.DataFrame(measurement.load_checks)
    checks["requests"] = checks["load"].map({name: len(load) for name, load in loads.items()})
    checks["error"] = checks["predicted_ms"] / checks["measured_ms"] - 1
    print(checks.to_string(index=False, formatters={"error": "{:+.0%}".format}))
    print("A lone request, over its prediction, around the loads:", np.round(drifts, 2))
    for name, errors in (("loads", checks["error"].abs()), ("steps", abs(held_out_errors(measurement)))):
        print(f"Held-out {name}: median error {np.median(errors):.1%}, worst {errors.max():.1%}")


if __name__ == "__main__":
    main()
