from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from prefixlab import InputError, Measurement, Workload
from prefixlab.records.measurement import DeviceFacts, EngineFacts, Estimate, ModelFacts
from prefixlab.records.prefix_tree import PrefixTree, TreeOrigin


@pytest.fixture
def workload():
    requests = pd.DataFrame(
        {"time_s": [2.0, 1.0], "input_tokens": [30, None], "node": [1, 0], "breakpoints": [[10], None]}
    )
    return Workload(requests, PrefixTree(np.array([-1, 0]), np.array([10, 5]), np.array([True, False])))


@pytest.mark.parametrize("name", ["workload.json", "workload.json.gz"])
def test_a_workload_survives_saving_and_unknown_stays_unknown(tmp_path, workload, name):
    workload.save(tmp_path / name)
    loaded = Workload.load(tmp_path / name)
    pd.testing.assert_frame_equal(loaded.requests, workload.requests)
    assert loaded.requests["input_tokens"].tolist() == [pd.NA, 30]
    assert loaded.tree.end_offsets().tolist() == [10, 15]


def test_a_measurement_survives_saving(tmp_path):
    samples = pd.DataFrame([{"kind": "request", "cached_tokens": 0, "ttft_ms": 1.5}, {"kind": "decode"}])
    facts = ModelFacts("m"), DeviceFacts("cpu", gpus=0), EngineFacts("prefixlab")
    Measurement(samples, *facts, date="2027-01-02", method="test").save(tmp_path / "m.json")
    loaded = Measurement.load(tmp_path / "m.json")
    assert (loaded.model, loaded.device, loaded.engine) == facts
    assert loaded.samples["cached_tokens"].tolist() == [0, pd.NA]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"record": "Workload", "format_version": 1, "req', "Cannot read"),
        ('{"record": "Prices", "format_version": 1}', "not a saved Workload"),
        ('{"record": "Workload", "format_version": 3}', "Upgrade prefixlab"),
        ('{"record": "Workload", "format_version": 1}', "damaged"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, content, message):
    (tmp_path / "w.json").write_text(content)
    with pytest.raises(InputError, match=message) as error:
        Workload.load(tmp_path / "w.json")
    assert "w.json" in str(error.value)


def test_the_fields_of_format_2_survive_saving(tmp_path, workload):
    estimate = Estimate("kernel tables", error_median=0.12, error_max=0.45)
    facts = ModelFacts("m", state_bytes_per_request=2**20), DeviceFacts("H200", 4), EngineFacts("vllm")
    Measurement(pd.DataFrame(), *facts, "2027-01-02", "test", estimate=estimate).save(tmp_path / "m.json")
    loaded = Measurement.load(tmp_path / "m.json")
    assert (loaded.model, loaded.estimate, loaded.evidence) == (facts[0], estimate, "estimated")

    requests = workload.requests.assign(
        project="shop", breakpoint_ttls_s=[None, [3600]], cache_write_24h_tokens=7
    )
    Workload(requests, replace(workload.tree, origin=TreeOrigin.INFERRED)).save(tmp_path / "w.json")
    loaded = Workload.load(tmp_path / "w.json")
    pd.testing.assert_frame_equal(loaded.requests, requests, check_dtype=False)
    assert loaded.tree_origin is TreeOrigin.INFERRED
