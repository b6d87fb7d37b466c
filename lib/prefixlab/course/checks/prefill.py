"""Lesson 1."""

from prefixlab.base import units
from prefixlab.course.exercises import Answer, exercise, expect
from prefixlab.course.props import load_h100
from prefixlab.measure.floor import floor_ms
from prefixlab.measure.summary import step_times, time_split


@exercise
def kv_bytes(answer: Answer) -> str:
    llama = {"layers": 32, "query_heads": 32, "kv_heads": 8, "head_dim": 128, "bytes_per_number": 2}
    smol = {"layers": 30, "query_heads": 9, "kv_heads": 3, "head_dim": 64, "bytes_per_number": 4}
    for shape, right in ((llama, 131_072), (smol, 46_080)):
        mistakes = {
            right // 2: "That is the keys alone.",
            right // shape["kv_heads"] * shape["query_heads"]: "Only the KV heads have keys and values.",
        }
        expect(answer, shape, right, "Each KV head of each layer keeps two vectors of head_dim.", mistakes)
    tokens = (load_h100().model.weight_bytes or 0) // answer(*llama.values())
    return f"For Llama-3.1-8B, a context of {tokens:,} tokens weighs as much as the model (modelled)."


@exercise
def decode_floor_ms(answer: Answer) -> str:
    h100 = load_h100()
    model, bytes_per_s = h100.model, h100.device.bandwidth_bytes_per_s
    assert model.layer_parameters and model.head_parameters
    weight_bytes = 2 * (model.layer_parameters + model.head_parameters)  # an embedding is only looked up
    for requests, context_tokens in ((1, 512), (32, 4096)):
        given = {
            "requests": requests,
            "context_tokens": context_tokens,
            "weight_bytes": weight_bytes,
            "kv_bytes_per_token": model.kv_bytes_per_token,
            "bytes_per_s": bytes_per_s,
        }
        right = floor_ms(h100, requests=requests, context_tokens=context_tokens)
        hint = "The weights are fetched once a step, and every request's keys and values as well."
        expect(answer, given, right, hint, {right / 1000: "That is in seconds."})
    step = step_times(h100).query("requests == 32 and context_tokens == 4096").iloc[0]
    return (
        f"For 32 requests of 4,096 tokens on an H100 you get {units.ms(right)} (modelled). "
        f"vLLM took {units.ms(step['p50_ms'])} (measured)."
    )


@exercise
def saved_share(answer: Answer) -> str:
    shares = []
    for output_tokens in (1, 1000):
        split = time_split(load_h100(), output_tokens).set_index("prefix_tokens").astype(float).T[8192]
        given = {name: split[name] for name in ("prefix_ms", "suffix_ms", "decode_ms_per_token")}
        hint = "A hit saves prefix_ms. A cold request also has the suffix, and output_tokens - 1 steps."
        expect(answer, given | {"output_tokens": output_tokens}, split["saved_share"], hint)
        shares.append(units.percent(split["saved_share"]))
    return (
        f"With vLLM on an H100, a hit on 8,192 tokens saves {shares[0]} of a one-token reply's time, "
        f"and {shares[1]} of a 1,000-token reply's (modelled)."
    )
