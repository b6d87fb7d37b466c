"""What the chapters say, without the cost of a kernel."""

import json
import re
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import pandas as pd
import pytest

from prefixlab.base.errors import InputError
from prefixlab.measure.audit_results import Audit
from prefixlab.measure.trial_results import Trials
from prefixlab.records.measurement import DeviceFacts, Estimate, Measurement
from prefixlab.report.params import PARAMETER_NAMES, scenarios
from prefixlab.report.results import results_json
from prefixlab.report.study import open_study
from report_helpers import CHAPTERS, H100, blocks_of, run_chapter, text_of

SAVED_RUN = Path(__file__).parents[1] / "format-1/preset-run"


def says(study, *chapters):
    return text_of(blocks_of(study, *chapters).html)


@pytest.mark.slow
def test_no_chapter_has_a_variable_that_would_pass_for_a_parameter(study_of):
    study = study_of(SAVED_RUN.with_name("bodies-run"))  # it has data for every chapter
    for path in CHAPTERS:
        assert not PARAMETER_NAMES & run_chapter(path, study)[1].keys(), path.name


def test_chapters_in_one_kernel_share_a_study():
    variables = {"measurement": H100, "traffic": {"days": 2}, "title": None, "chapter": "not a parameter"}
    assert open_study(variables) is open_study(dict(variables))
    assert open_study(variables | {"users": 3}).assumptions.users == 3


def test_a_long_prompt_in_office_hours_is_billed_as_by_hand(study_of):
    rates = {"claude-sonnet-5": {"input": 3, "cache_write": 3.75, "cache_read": 0.3}}
    numbers = {"prefix_tokens": 20_000, "suffix_tokens": 0, "output_tokens": 0, "requests_per_hour": 200}
    study = study_of(frontier_apis="claude-sonnet-5", rates=rates, hours_per_day=8, **numbers)
    hours, days = 8 * 22, 22
    uncached = 12.00 * hours
    cached = days * 0.02 * (3.75 + (8 * 200 - 1) * 0.3)  # one write each morning
    first_screen = says(study, "answer")
    assert f"${uncached:,.0f}" in first_screen
    assert f"${cached:,.0f}" in first_screen
    assert "1 user, 176 working hours a month" in first_screen


@pytest.mark.slow
@pytest.mark.parametrize("name", scenarios())
def test_every_scenario_shows_what_its_comments_promise(study_of, name):
    study = study_of(name, as_of="2027-01-02")
    options = study.decision.options.set_index("option")
    winner = options["kind"].get(study.decision.verdict.option)
    by_kind = options.groupby("kind")["compared_usd"].first()
    promises = {
        "fixed": lambda: winner == "api cached",
        "translation": lambda: winner == "dedicated",
        "sparse": lambda: by_kind["api cached"] > by_kind["api uncached"],
        "agent": lambda: (
            options.loc["Hybrid", "policy"].startswith("routine") and by_kind["hybrid"] < by_kind["dedicated"]
        ),
        "rag": lambda: winner is None and study.decision.flips["flip_success_rate"].notna().all(),
        "chatbot": lambda: (
            study.decision.sizing["ttft_p95_ms"][0] < 1000 * study.assumptions.ttft_p95_s <= 1000
        ),
        "code-assistant": lambda: options.loc["Flat price per seat", "seats_usd"] == 200 * 40,
        "hostile": lambda: not study.hit_rates["reads_per_input_token"].any(),
        "coding-agent-case": lambda: (
            round(study.hit_rates["reads_per_input_token"].iloc[-1], 3) == 0.993
            and by_kind["pool"] < by_kind["api cached"] < by_kind["dedicated"]
        ),
    }
    assert promises[name]()
    assert not re.search(r"\b(nan|inf|None)\b|<NA>", says(study, "answer", "hosting", "checklist"))


@pytest.mark.slow
def test_the_claude_code_log_answers_on_ttl_and_gpus(study_of, shared):
    study = study_of(workload=shared / "traces/data/usage/claude_code_spotter.jsonl.gz", as_of="2027-01-02")
    first_screen = says(study, "answer")
    assert re.search(r"A TTL of 1 h is not worth it: it costs [5-8](\.\d)?% more than 5 min", first_screen)
    assert "Use an API, not GPUs of your own." in first_screen
    assert "cost $51.70, against $349 without a cache" in says(study, "providers")
    assert "19% are too long" in says(study, "hosting")


@pytest.mark.slow
def test_chapters_without_data_say_what_to_supply(study_of):
    text = says(study_of(), "hosting", "trials", "isolation", "checklist")
    for command in ("prefixlab trials", "prefixlab audit", "prefixlab measure --model llama-3.1-8b"):
        assert command in text
    assert re.search(r"Task success on each model \|\s+missing", text)
    assert re.search(r"real traffic \|\s+assumed", text)


@pytest.mark.slow
def test_prompts_too_long_for_the_gpu_still_give_a_whole_report(study_of):
    study = study_of(prefix_tokens=200_000)
    assert "No request fits" in says(study)
    assert json.loads(results_json(study))["evidence"]["too_long_share"] == 1


@pytest.mark.parametrize(
    ("target_s", "prefix_tokens", "obstacle"),
    [(600, 127_900, "if a pool existed"), (0.001, 2000, "misses the latency")],
)
def test_the_first_screen_gives_the_true_obstacle(study_of, target_s, prefix_tokens, obstacle):
    """Most of the longer prompts are too long to judge, and the pool's remark then mentions latency."""
    study = study_of(preset="rag", prefix_tokens=prefix_tokens, ttft_p95_s=target_s, e2e_p95_s=target_s)
    assert study.decision.evidence.latency_verdict == (target_s < 1)
    assert obstacle in re.search(r"Share of a GPU pool \|.*", says(study, "answer"))[0]


def test_an_estimate_is_never_called_measured(study_of, tmp_path):
    replace(Measurement.load(H100), estimate=Estimate("kernel tables", 0.12, 0.45)).save(tmp_path / "m.json")
    text = says(study_of(measurement=tmp_path / "m.json"), "hosting", "checklist")
    assert re.search(r"Self-hosting is priced on .* estimated", text)
    assert re.search(r"server to be deployed \|\s+assumed \| Not measured", text)


@pytest.mark.slow
def test_cpu_times_teach_but_never_price(study_of, tmp_path):
    on_cpu = replace(Measurement.load(H100), device=DeviceFacts("A laptop", gpus=0))
    on_cpu.samples[["ttft_ms", "step_ms"]] *= 100
    on_cpu.save(tmp_path / "cpu.json")
    study = study_of(measurement=tmp_path / "cpu.json")
    assert "That is a CPU" in says(study, "mechanism")
    pd.testing.assert_frame_equal(study.decision.options, study_of().decision.options)


@pytest.mark.slow
def test_trials_and_an_audit_become_chapters(study_of, tmp_path):
    rows = {"trial": ["cold", "warm"], "expected": ["miss", "hit"], "observed": "miss", "ttft_ms": [90, 80]}
    rows |= {"variant": "", "task_class": "$a$ <i>"}
    Trials(pd.DataFrame(rows), "my-server", "m", "2027-01-02").save(tmp_path / "t.json")
    times = {"miss": 100, "same tenant": 10, "other tenant": 10}
    samples = [{"group": group, "time_ms": ms + index} for group, ms in times.items() for index in range(20)]
    Audit(pd.DataFrame(samples), "my-server", "m", "two keys", 256, "2027-01-02").save(tmp_path / "a.json")
    study = study_of(trials=tmp_path / "t.json", audit=tmp_path / "a.json")
    text = says(study, "trials", "isolation", "checklist")
    assert "as expected in 1 of 2 cases" in text
    assert "Not run: early mutation" in text
    assert "Tenants share the cache on my-server" in text
    assert "$a$ <i>" in text


@pytest.mark.slow
def test_old_prices_are_flagged_on_the_first_screen(study_of):
    long_ago = date.today() - timedelta(days=91)
    study = study_of()
    study.prices = study.prices.model_copy(update={"as_of": long_ago})
    assert f"Older than 90 days: API rates ({long_ago})" in says(study, "answer")


def test_a_wrong_task_class_is_refused_before_measuring(study_of):
    study = study_of(measurement=None, hybrid_local_classes="rutine")
    with pytest.raises(InputError, match="Did you mean 'routine'"):
        study.check()
    assert "measurement" not in vars(study)


def test_changes_to_a_saved_run_take_effect_or_are_refused(study_of):
    assert len(study_of(SAVED_RUN, days=2).workload) == 2 * len(study_of(SAVED_RUN).workload)
    for change in ({"as_of": "2030-01-01"}, {"rates.gpt-6.2-sol.input": 1}, {"frontier_apis": "gpt-5.5"}):
        with pytest.raises(InputError, match="prices=null"):
            study_of(SAVED_RUN, **change).check()
    with pytest.raises(InputError, match="Both a workload and generated traffic"):
        study_of(workload=Path(__file__), days=2).check()


@pytest.mark.slow
def test_another_server_brings_its_own_price_and_our_engine_only_headroom(study_of, tmp_path):
    served = Measurement.load(H100)
    replace(served, device=replace(served.device, name="NVIDIA H200")).save(tmp_path / "server.json")
    assert study_of(SAVED_RUN, measurement=tmp_path / "server.json").decision.gpu_price.name == "H200"

    replace(served, engine=replace(served.engine, name="prefixlab", in_process=True)).save(
        tmp_path / "engine.json"
    )
    study = study_of(SAVED_RUN, measurement=tmp_path / "engine.json")
    assert study.serving_measurement.engine.name == "vllm"
    assert "prefixlab | llama-3.1-8b" in says(study, "hosting")
