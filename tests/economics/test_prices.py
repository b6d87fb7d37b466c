from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest
from genai_prices import Usage, calc_price

from prefixlab.base.errors import InputError
from prefixlab.contracts import contracts_for
from prefixlab.economics.bills import bill
from prefixlab.economics.break_even import (
    break_even_table,
    break_even_uses,
    first_saving_use,
    prefix_cost_usd,
    trim_pays_after,
)
from prefixlab.economics.prices import resolve_logged_prices, resolve_prices
from prefixlab.records.prices import Prices, Rates
from prefixlab.records.workload import Workload

AS_OF = date(2027, 1, 2)


def cost(model, prices=None, *, at=None, logged_dates=False, **tokens):
    prices = prices or resolve_prices([model], as_of=AS_OF)
    row = {"input_tokens": 0, "cache_read_tokens": 0, "cache_write_tokens": 0, "output_tokens": 0} | tokens
    row["time_s"] = at.timestamp() if at else 0.0
    options = {"model": model, "wall_clock": at is not None, "at_logged_dates": logged_dates}
    return bill(pd.DataFrame([row]), prices, **options)["cost_usd"].item()


@pytest.mark.parametrize(
    "name",
    [
        "claude-opus-4-6",
        "claude-haiku-5-5",
        "claude-sonnet-4-5-20250929",
        "gpt-4o",
        "gpt-5.6-sol",
        "gemini-3.1-pro-preview",
        "gemini-3.8-flash",
        "deepseek-v4-pro",
        "deepseek-chat",
        "aws:global.anthropic.claude-sonnet-4-20250514-v1:0",
        "openrouter:meta-llama/llama-3.1-8b-instruct",
        "perplexity:sonar",
    ],
)
def test_every_date_hour_and_tier_agrees_with_calc_price(name):
    provider, model = name.split(":", 1) if ":" in name else (None, name)
    # Weekdays only, and none in DeepSeek's peak hours before they began: those are corrected on purpose.
    times = [(2026, 2, 11, 20), (2026, 9, 1, 2), (2026, 12, 1, 0), (2027, 1, 1, 4), (2027, 1, 1, 6)]
    prices = resolve_prices([name], as_of=AS_OF)
    for at in (datetime(*fields, tzinfo=UTC) for fields in times):
        for size in (9_000, 100_000, 100_001, 200_000, 200_001, 272_001):
            tokens = {"input_tokens": size, "output_tokens": 700, "cache_read_tokens": 5_000}
            tokens["cache_write_tokens"] = 3_000
            if name.startswith("claude"):
                tokens["cache_write_1h_tokens"] = 1_000
            theirs = calc_price(Usage(**tokens), model, provider_id=provider, genai_request_timestamp=at)
            ours = cost(name, prices, at=at, logged_dates=True, **tokens)
            assert ours == pytest.approx(float(theirs.total_price))


def test_rates_are_those_of_the_as_of_date_unless_logged_dates_are_asked_for():
    promotion = datetime(2026, 9, 1, tzinfo=UTC)
    assert cost("gpt-5.6-sol", at=promotion, input_tokens=100_000) == pytest.approx(0.5)
    assert cost("gpt-5.6-sol", at=promotion, logged_dates=True, input_tokens=100_000) == pytest.approx(0.4)
    assert resolve_prices(["gpt-5.6-sol"], as_of=promotion.date())["gpt-5.6-sol"].rates().input == 4


def test_twelve_hour_writes_cost_two_and_a_half_times_the_input():
    tokens = dict.fromkeys(["input_tokens", "cache_write_tokens", "cache_write_12h_tokens"], 100_000)
    assert cost("gpt-5.6-sol", **tokens) == pytest.approx(1.25)


def test_a_logged_service_tier_and_region_change_the_rates():
    services = {
        "service_tier": [None, "batch", None, "unheard-of"],
        "inference_geo": [None, None, "us", None],
    }
    requests = pd.DataFrame(services).assign(model="claude-sonnet-5", input_tokens=10**6, output_tokens=0)
    requests = requests.assign(cache_read_tokens=0, cache_write_tokens=0)
    prices = resolve_prices(["claude-sonnet-5"], as_of=AS_OF)
    assert bill(requests, prices)["cost_usd"].tolist() == pytest.approx([2, 1, 2.2, np.nan], nan_ok=True)
    assert bill(requests, prices, model="claude-sonnet-5")["cost_usd"].tolist() == [2] * 4


def test_deepseek_has_peak_hours_on_weekdays_only():
    friday, saturday = datetime(2027, 1, 1, 2, tzinfo=UTC), datetime(2027, 1, 2, 2, tzinfo=UTC)
    assert cost("deepseek-v4-pro", at=friday, input_tokens=10**6) == pytest.approx(1.32)
    assert cost("deepseek-v4-pro", at=saturday, input_tokens=10**6) == pytest.approx(0.66)
    assert cost("deepseek-v4-pro", input_tokens=10**6) == pytest.approx(0.66 * (1 + 35 / 168))


def test_only_vertex_charges_for_gemini_writes_and_only_from_its_date():
    def write_rate(name, day):
        return resolve_prices([name], as_of=date(2027, 1, day))[name].rates().cache_write

    assert write_rate("google-vertex:gemini-4-neon", 11) == write_rate("gemini-4-neon", 12) == 3
    assert write_rate("google-vertex:gemini-4-neon", 12) == 3.75


@pytest.mark.parametrize(
    ("read", "miss", "output", "published"),
    [
        (25.015, 5.943, 0.202, 7.24),
        (8.551, 1.549, 0.219, 2.79),
        (709.845, 21.981, 2.622, 81.52),
        (21.430, 9.928, 0.338, 10.58),
    ],
)
def test_tokenpilots_published_costs(read, miss, output, published):
    tokens = {"input_tokens": (read + miss) * 1e6, "cache_read_tokens": read * 1e6}
    assert cost("gpt-5.4-mini", output_tokens=output * 1e6, **tokens) == pytest.approx(published, abs=0.01)


@pytest.mark.parametrize(
    ("name", "provider", "input_rate"),
    [
        (" Claude-Sonnet-5", "anthropic", 2),
        ("anthropic/claude-sonnet-5", "anthropic", 2),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "aws", 3.3),
        ("aws:regional.anthropic.claude-opus-5", "aws", 5.5),
        ("models/gemini-4-neon", "google", 3),
        ("openai:deepseek-v4-pro", "deepseek", 0.66),
    ],
)
def test_models_are_found_as_logs_spell_them(name, provider, input_rate):
    model = resolve_prices([name], as_of=AS_OF)[name]
    assert (model.provider, model.rates().input) == (provider, input_rate)


def test_an_unknown_model_is_named_and_never_free():
    with pytest.raises(InputError, match=r"'claude-sonet-5'.*Did you mean 'claude-sonnet-5'"):
        resolve_prices(["claude-sonet-5"])
    log = Workload(
        pd.DataFrame({"model": ["gpt-4o", "house-model", None], "provider": "openai"}).assign(
            input_tokens=[1000, 0, 1000], cache_read_tokens=0, output_tokens=0
        )
    )
    prices = resolve_logged_prices(log)
    assert "house-model" in prices.unknown["openai:house-model"]
    assert bill(log.requests, prices)["cost_usd"].isna().tolist() == [False, True, True]


def test_a_missing_count_is_unknown_only_where_it_matters():
    assert np.isnan(cost("claude-sonnet-5", input_tokens=1000, cache_write_tokens=np.nan))
    assert np.isnan(cost("gpt-4o", input_tokens=1000, cache_read_tokens=np.nan))
    assert cost("gpt-4o", input_tokens=1000, cache_write_tokens=np.nan) == pytest.approx(0.0025)


def test_an_override_keeps_cache_multiples_and_tiers():
    model = resolve_prices(["claude-haiku-5-5"], overrides={"claude-haiku-5-5": {"input": 1}})[
        "claude-haiku-5-5"
    ]
    base = model.rates()
    assert (base.input, base.cache_read, base.writes_by_ttl_s[3600], base.output) == pytest.approx(
        (1, 0.1, 2, 0.5)
    )
    assert model.rates(100_001).cache_write == pytest.approx(6.25)
    assert "your override of input" in model.source


def test_an_override_can_add_a_model_and_is_checked():
    own = {"input": 3, "output": 15, "cache_read": 0.3, "contract": "anthropic"}
    model = resolve_prices(["mine"], overrides={"mine": own})["mine"]
    assert (model.rates().cache_write, model.contracts[0].name) == (3, "anthropic")
    with pytest.raises(InputError, match="Did you mean 'cache_read'"):
        resolve_prices(["gpt-4o"], overrides={"gpt-4o": {"cache_reed": 1}})
    with pytest.raises(InputError, match="Did you mean 'gpt-4o'"):
        resolve_prices(["gpt-4o"], overrides={"gpt4o": {"input": 1}})
    with pytest.raises(InputError, match="greater than or equal to 0"):
        resolve_prices(["gpt-4o"], overrides={"gpt-4o": {"input": -1}})


def test_saved_prices_come_back_equal(tmp_path):
    prices = resolve_prices(["deepseek-v4-pro", "gemini-3.1-pro-preview", "claude-opus-5-6"], as_of=AS_OF)
    prices.save(tmp_path / "prices.json")
    assert Prices.load(tmp_path / "prices.json") == prices
    assert prices.table()["input"].tolist() == [0.66, 2, 4]


@pytest.mark.parametrize(
    ("model", "names", "minimum"),
    [
        ("claude-haiku-4-5-20251001", ["anthropic"], 4096),
        ("claude-opus-4-7", ["anthropic"], 2048),
        ("claude-sonnet-5", ["anthropic"], 1024),
        ("claude-sonnet-5-5", ["anthropic"], 512),
        ("gpt-5.5", ["openai-automatic"], 1024),
        ("gpt-5.6-sol", ["openai-breakpoints"], 1024),
        ("gemini-2.5-pro", ["gemini-implicit", "gemini-explicit"], 2048),
        ("gemini-4-neon", ["gemini-implicit"], 4096),
        ("deepseek-v4-pro", ["deepseek"], 64),
        ("anything-else", ["generic"], 1024),
    ],
)
def test_each_model_gets_its_contracts(model, names, minimum):
    contracts = contracts_for(model)
    assert ([contract.name for contract in contracts], contracts[0].minimum_tokens) == (names, minimum)
    assert contracts[0].assuming("worst") != contracts[0].assuming("best")


def test_a_users_contract_comes_first(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("gateway: {like: anthropic, models: haiku, minimum_tokens: 100}")
    mine, theirs = contracts_for("claude-haiku-4-5", path)
    assert (mine.name, mine.minimum_tokens, mine.max_breakpoints) == ("gateway", 100, 4)
    assert theirs.minimum_tokens == 4096


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: {like: anthropic, minimum_token: 1}", "Did you mean 'minimum_tokens'"),
        ("a: {like: antropic}", "Did you mean 'anthropic'"),
        ("a: {like: engine, models: '('}", "unterminated"),
        ("a: {like: engine, assumptions: {x: {says: s, best: {ttl: 1}}}}", "no field 'ttl'"),
        ("a: {models: x}", "source: Field required"),
        ("- a", "must map"),
        ("a: [", "Cannot read"),
    ],
)
def test_a_bad_contract_file_is_explained(tmp_path, text, message):
    path = tmp_path / "mine.yaml"
    path.write_text(text)
    with pytest.raises(InputError, match=message) as raised:
        contracts_for("gpt-4o", path)
    assert "mine.yaml" in str(raised.value)


def test_break_even():
    assert break_even_uses(1.25, 0.1) == pytest.approx(1.28, abs=0.005)
    assert break_even_uses(2, 0.1) == pytest.approx(2.11, abs=0.005)
    assert [first_saving_use(write, 0.1) for write in (1, 1.25, 1.9, 2, 2.5)] == [2, 2, 3, 3, 3]
    assert (break_even_uses(1.25, 1), first_saving_use(1.25, 1.5)) == (float("inf"), None)
    table = break_even_table(resolve_prices(["claude-sonnet-5"], as_of=AS_OF))
    assert table[["ttl_s", "first_saving_use"]].to_numpy().tolist() == [[300, 2], [3600, 3]]
    assert trim_pays_after(1000, 2000, write=1.25, read=0.1) == pytest.approx(23)
    rates = Rates(input=3, output=15, cache_read=0.3, cache_write=3.75)
    assert prefix_cost_usd(rates, 20_000, uses=200) == pytest.approx(1.269)


def test_a_contract_names_its_models_in_any_letter_case_and_its_date_in_one_way(tmp_path):
    path = tmp_path / "own.yaml"
    path.write_text("own: {like: anthropic, models: Claude, minimum_tokens: 7}")
    assert contracts_for("claude-sonnet-5", path)[0].minimum_tokens == 7
    path.write_text("own: {like: anthropic, date: 02/01/2027}")
    with pytest.raises(InputError, match="such as 2027-01-31"):
        contracts_for("claude-sonnet-5", path)
