from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from prefixlab.base.errors import InputError
from prefixlab.economics.serving.server import describe_server
from prefixlab.economics.serving.steps import fit_step_model, held_out_errors
from prefixlab.records.measurement import DeviceFacts, EngineFacts, Measurement, ModelFacts

VLLM = Measurement.load("h100-llama-3.1-8b-vllm")


def true_step_ms(requests=0, context=0, repeated=0, cached=0, new=0):
    """An invented engine that reads a shared prefix once."""
    keys = requests * context - repeated + cached
    return 5 + 0.02 * (requests + new) + 1e-4 * keys + 1e-6 * new * (cached + new / 2)


def invented_measurement():
    rows = [
        {"kind": "request", "cached_tokens": c, "new_tokens": n, "ttft_ms": 2 + true_step_ms(cached=c, new=n)}
        for c in (0, 1000, 8000)
        for n in (16, 128, 1000, 4000)
    ]
    for requests, context, shared, prefixes, cached, new in [
        (1, 500, 0, 0, 0, 0),
        (1, 8000, 0, 0, 0, 0),
        (16, 2000, 0, 0, 0, 0),
        (64, 500, 0, 0, 0, 0),
        (32, 4100, 4000, 1, 0, 0),
        (32, 4100, 4000, 4, 0, 0),
        (8, 500, 0, 0, 1000, 128),
    ]:
        step_ms = true_step_ms(requests, context, (requests - prefixes) * shared, cached, new)
        shape = {
            "requests": requests,
            "context_tokens": context,
            "shared_tokens": shared,
            "prefixes": prefixes,
        }
        prefill = {"kind": "mixed", "cached_tokens": cached, "new_tokens": new} if new else {"kind": "decode"}
        rows.append(shape | prefill | {"step_ms": step_ms})
    facts = (
        ModelFacts("toy"),
        DeviceFacts("toy", 1),
        EngineFacts("prefixlab", cache_tokens=100_000, in_process=True),
    )
    return Measurement(pd.DataFrame(rows), *facts, "2027-01-02", "invented")


def test_the_fit_recovers_an_invented_engine_at_sizes_it_never_saw():
    steps = fit_step_model(invented_measurement())
    assert steps.ttft_ms(20_000, 300) == pytest.approx(2 + true_step_ms(cached=20_000, new=300), rel=1e-3)
    assert steps.decode_ms(24, 9000, 8000) == pytest.approx(true_step_ms(24, 9000, 23 * 8000), rel=1e-3)


def test_one_slow_sample_among_repeats_changes_nothing():
    measurement = invented_measurement()
    slow = measurement.samples.assign(ttft_ms=measurement.samples["ttft_ms"] * 9)
    noisy = replace(measurement, samples=pd.concat([measurement.samples, measurement.samples, slow]))
    assert fit_step_model(noisy) == fit_step_model(measurement)


def test_vllm_costs_agree_with_the_hardware():
    steps, model, device = fit_step_model(VLLM), VLLM.model, VLLM.device
    assert steps.key_ms == pytest.approx(
        1e3 * model.kv_bytes_per_token / device.bandwidth_bytes_per_s, rel=0.2
    )
    token_floor_ms = 1e3 * 2 * model.layer_parameters / device.matmul_flops_per_s
    assert 1 < steps.dense_slopes_ms[-1] / token_floor_ms < 1.3
    assert model.max_context_tokens == 131_072


def test_vllm_points_are_predicted_when_left_out():
    assert np.median(np.abs(held_out_errors(VLLM))) < 0.04


def test_a_measurement_without_decode_steps_is_refused():
    with pytest.raises(InputError, match="0 decode steps"):
        fit_step_model(replace(VLLM, samples=VLLM.samples[VLLM.samples["kind"] == "request"]))


def test_an_unknown_capacity_is_the_most_that_was_seen_and_says_so():
    server = describe_server(replace(VLLM, engine=EngineFacts("endpoint")))
    assert server.cache_tokens == 6 * 65_536
    assert "cache_tokens" in server.notes[0]
