import math

import pandas as pd
import pytest

from mock_server import MockServer
from prefixlab import Engine, InputError
from prefixlab.measure.audit import run_audit
from prefixlab.measure.audit_results import Audit, timing_test
from prefixlab.measure.endpoint import Endpoint
from tiny_models import tiny_model


@pytest.fixture
def engine(monkeypatch):
    """On a clock that moves with the tokens computed, so that a busy machine cannot blur the result."""
    engine, now = Engine(tiny_model(), cache_tokens=1024), [0]
    run = engine.runner.run

    def timed_run(chunks, *rest):
        now[0] += sum(len(chunk.token_ids) for chunk in chunks)
        return run(chunks, *rest)

    monkeypatch.setattr(engine.runner, "run", timed_run)
    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    return engine


@pytest.mark.parametrize(
    ("distance", "published"), [(0.076, 0.2363), (0.3, 1.249e-10), (0.52, 1.655e-31), (1, 8.566e-150)]
)
def test_the_published_p_values(distance, published):
    ahead = round(250 * distance)
    found = timing_test(range(250), [ms + ahead - 0.5 for ms in range(250)])
    assert found == (pytest.approx(distance), pytest.approx(published, rel=1e-3, abs=0))
    assert found[1] == pytest.approx(math.comb(500, 250 - ahead) / math.comb(500, 250), rel=1e-9, abs=0)


def test_slower_repeats_are_no_evidence():
    assert timing_test(range(100, 120), range(20))[1] == 1


def test_one_tenant_is_detected(engine):
    audit = run_audit(engine, one_tenant=True)
    assert audit.verdict == "shared" and audit.tests()["detected"].all()


def test_two_tenants_are_not_but_they_share_capacity(engine, tmp_path):
    run_audit(engine, out=tmp_path / "a.json")
    audit = Audit.load(tmp_path / "a.json")
    assert audit.verdict == "not detected" and "not proof" in audit.conclusion
    assert audit.tests()["detected"].tolist() == [True, False]
    assert audit.samples["group"].value_counts().tolist() == [20, 20, 20]
    assert audit.evicted and "2,048" in audit.eviction_conclusion


@pytest.mark.parametrize("isolates", [True, False])
@pytest.mark.parametrize("keys", [{}, {"key_env": "KEY_A", "other_key_env": "KEY_B"}])
@pytest.mark.slow
def test_a_server_with_two_salts_or_two_keys(keys, isolates, monkeypatch, tmp_path):
    monkeypatch.setenv("KEY_A", "secret-a")
    monkeypatch.setenv("KEY_B", "secret-b")
    with MockServer(isolates=isolates, header_tokens=300) as server:
        audit = run_audit(endpoint=Endpoint(server.url, **keys), trials=15, out=tmp_path / "a.json")
    identities = {body.get("cache_salt") or headers["authorization"][7:] for headers, body in server.requests}
    assert len(identities) == 2 and not any(name in (tmp_path / "a.json").read_text() for name in identities)
    assert (audit.verdict == "shared") != isolates
    assert audit.evicted is False


def test_an_audit_that_cannot_see_a_tenants_own_hits_is_inconclusive():
    samples = pd.DataFrame({"group": ["miss", "other tenant", "same tenant"] * 20, "time_ms": range(60)})
    audit = Audit(samples, "server", "model", "two keys", 256, "2027-01-02")
    assert audit.verdict == "inconclusive" and "own hits" in audit.conclusion


def test_an_audit_that_could_never_detect_is_refused(monkeypatch):
    with pytest.raises(InputError, match="--trials"):
        run_audit(trials=14)
    monkeypatch.setenv("KEY_A", "secret-a")
    with MockServer() as server, pytest.raises(InputError, match="same key"):
        run_audit(endpoint=Endpoint(server.url, key_env="KEY_A", other_key_env="KEY_A"))
