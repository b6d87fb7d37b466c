import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from mock_server import MockServer
from prefixlab import Engine, InputError
from prefixlab.measure.endpoint import Endpoint
from prefixlab.measure.engine_target import ManualClock
from prefixlab.measure.tasks import generate_tasks
from prefixlab.measure.trial_results import Trial, Trials
from prefixlab.measure.trials import run_trials
from tiny_models import tiny_model

TASKS = generate_tasks(count=2)
TEMPLATE = (
    "{{ tools or '' }}{% for message in messages %}<{{ message.role }}>{{ message.content }}{% endfor %}"
)


def character_engine(cache_tokens):
    characters = Tokenizer(models.WordLevel({chr(code): code for code in range(128)}, unk_token="?"))
    characters.pre_tokenizer = pre_tokenizers.Split("", "isolated")
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=characters, chat_template=TEMPLATE)
    return Engine(tiny_model(), tokenizer, cache_tokens=cache_tokens, ttl_s=300, clock=ManualClock())


def surprises(trials):
    rows = trials.rows[trials.rows["observed"] != trials.rows["expected"]]
    return set(rows["variant"])


def on_mock(server, endpoint=None, **options):
    return run_trials(endpoint=Endpoint(server.url, **endpoint or {}), tasks=TASKS, concurrency=2, **options)


def test_the_engine_does_what_is_expected_in_all_seven_trials_twice_over():
    engine = character_engine(cache_tokens=16_384)
    for _ in range(2):
        trials = run_trials(engine, tasks=TASKS, concurrency=2)
        assert list(trials.summary()["trial"].unique()) == list(Trial)
        assert surprises(trials) == set()
        assert trials.rows["agrees"].count() == 8 and trials.rows["agrees"].all()
    assert trials.rows["time_s"].max() > 2.9 * 300
    late = trials.summary().query("trial == 'late mutation'").set_index("task_class")["read_share"]
    assert late["cache-friendly"] > 0.85 and late["cache-hostile"] < 0.05


def test_load_erodes_reuse_in_a_small_cache():
    summary = run_trials(character_engine(2048), tasks=TASKS, concurrency=8).summary(by_class=False)
    hits = summary.set_index("variant")["observed_hit_share"]
    assert hits["2 at once, again"] == 1 and hits["8 at once, again"] < 0.5


def test_results_are_saved_without_text_and_become_a_workload(tmp_path):
    with MockServer(model="claude-sonnet-4-5") as server:
        on_mock(server, {"protocol": "anthropic", "other_model": "claude-haiku-4-5"}, out=tmp_path / "t.json")
    trials = Trials.load(tmp_path / "t.json")
    assert surprises(trials) == set() and trials.complete
    assert not any(word in (tmp_path / "t.json").read_text() for word in ["warehouse", "Paris"])
    rows = trials.rows
    parts = rows[["uncached_input_tokens", "cache_read_tokens", "cache_write_tokens"]]
    assert (parts.sum(axis=1) == rows["input_tokens"]).all()
    cost = rows.groupby("variant")["cost_usd"].mean()
    assert cost["same prompt"] < cost["model changed"] < cost["tools changed"]
    assert trials.to_workload().requests["cache_write_tokens"].sum() == rows["cache_write_tokens"].sum()
    assert "TTL boundary" not in set(rows["trial"]) and "Expiry was not tested" in str(trials.notes)


@pytest.mark.slow
@pytest.mark.parametrize(("renews", "unexpected"), [(True, set()), (False, {"renewed by that read"})])
def test_a_server_is_really_waited_for(renews, unexpected):
    # The server's lifetime is a little longer than the one stated, which leaves a busy machine some slack.
    with MockServer(ttl_s=2.15, renews=renews) as server:
        assert surprises(on_mock(server, ttl_s=2)) == unexpected


def test_a_long_template_header_is_not_a_hit():
    with MockServer(header_tokens=500) as server:
        trials = on_mock(server)
    assert (trials.rows["cache_read_tokens"] >= 500).all() and surprises(trials) == set()


@pytest.mark.parametrize("reports", ["nothing", "zeros"])
@pytest.mark.slow
def test_timing_decides_where_no_read_is_reported(reports):
    with MockServer(reports=reports, miss_delay_s=0.15) as server:
        rows = on_mock(server).rows
    alone = rows[rows["trial"] != "concurrency"]
    assert (alone["observed"] == alone["expected"]).all()
    assert set(rows.drop(alone.index)["observed"]) == {"unknown"}


@pytest.mark.slow
def test_without_counts_or_a_difference_in_time_nothing_is_claimed():
    with MockServer(reports="nothing", ttl_s=0, miss_delay_s=0.1) as server:
        summary = on_mock(server).summary()
    assert summary[["observed_hit_share", "read_share", "cost_usd"]].isna().all(axis=None)


def test_failures_are_rows_and_never_latency_samples():
    with MockServer(faults={1: 429, 3: "cut"}) as server:
        trials = on_mock(server)
    failed = trials.rows.dropna(subset="failure")
    assert failed["failure"].tolist() == ["rate limit", "broken stream"]
    assert failed[["ttft_ms", "e2e_ms", "success"]].isna().all(axis=None)
    assert trials.summary()["failures"].sum() == 2 and trials.rows["retries"].sum() == 1


def test_nothing_is_expected_of_a_prompt_whose_first_use_failed():
    with MockServer(faults={0: 503}) as server:
        rows = on_mock(server).rows
    assert rows.query("probe == 0")["observed"].tolist() == ["unknown"]


def test_a_run_that_is_stopped_keeps_its_rows(tmp_path):
    with MockServer(faults=dict.fromkeys(range(4, 99), 500)) as server:
        run_trials(endpoint=Endpoint(server.url), out=tmp_path / "t.json")
    trials = Trials.load(tmp_path / "t.json")
    assert not trials.complete and len(trials.rows) == 9 and len(trials.to_workload()) == 4


def test_a_model_without_a_tokenizer_is_refused():
    with pytest.raises(InputError, match="no tokenizer"):
        run_trials(Engine(tiny_model()))
