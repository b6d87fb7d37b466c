"""Against a real server, through both protocols: `.ci/llama-server pytest tests/measure` starts it."""

import os

import pytest

from prefixlab.measure import summary
from prefixlab.measure.audit import run_audit
from prefixlab.measure.endpoint import Endpoint
from prefixlab.measure.experiment import open_target, quiet
from prefixlab.measure.grid import Batch, Grid
from prefixlab.measure.sweep import measure
from prefixlab.measure.target import Call
from prefixlab.measure.tasks import generate_tasks
from prefixlab.measure.trials import run_trials

URL = os.environ.get("PREFIXLAB_TEST_SERVER")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not URL, reason="needs .ci/llama-server")]


@pytest.fixture(params=["openai", "anthropic"])
def endpoint(request):
    return Endpoint(URL, protocol=request.param)


def test_the_converted_model_answers(endpoint):
    call = Call("Answer briefly.", "What is the capital of France?", output_tokens=10)
    assert "Paris" in open_target(None, endpoint, quiet).send([call])[0].text


def test_the_sweep(endpoint):
    grid = Grid((96,), (8,), (4,), batches=(Batch(2, 8), Batch(5, 4)), batch_steps=10, repeats=1)
    result = measure(endpoint=endpoint, grid=grid)
    warm = result.samples.query("kind == 'request' and cached_tokens > 0")
    assert len(warm) >= 1 and warm["cached_tokens"].between(96, 110).all()
    assert (result.engine.name, result.model.max_context_tokens) == ("llamacpp", 2048)
    assert summary.cold_against_warm(result)["cold_samples"].item() == 1
    # With two slots, five requests queue and so give no step time.
    assert 5 not in summary.step_times(result)["requests"].tolist()


def test_the_trials(endpoint):
    rows = run_trials(endpoint=endpoint, tasks=generate_tasks(2, prefix_tokens=64), concurrency=2).rows
    basic = rows[~rows["trial"].isin(["concurrency", "version change"])]
    assert len(basic) == 8 and (basic["observed"] == basic["expected"]).all()
    assert rows["failure"].isna().all() and rows["agrees"].any()


def test_the_audit_flags_a_server_that_ignores_salts(endpoint):
    audit = run_audit(endpoint=endpoint, trials=15, prompt_tokens=48, flood_requests=0)
    assert audit.verdict == "shared"
    assert audit.tests().set_index("group").loc["other tenant", "p_value"] < 1e-3
