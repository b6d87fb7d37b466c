import json

import pytest
from typer.testing import CliRunner

from prefixlab.base.errors import InputError
from prefixlab.cli import app


@pytest.fixture
def run(tmp_path):
    """Three prompts with a common prefix of 2,048 tokens, at 0 s, 60 s and 600 s."""
    path = tmp_path / "trace.jsonl"
    lines = [
        {"timestamp": ms, "input_length": 2560, "output_length": 10, "hash_ids": [1, 2, 3, 4, 5 + ms]}
        for ms in (0, 60_000, 600_000)
    ]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return lambda options: CliRunner().invoke(
        app, ["replay", str(path), *options.split()], catch_exceptions=False
    )


@pytest.mark.parametrize(
    ("options", "cached"),
    [
        ("", 4096),
        ("--ttl 300s", 2048),
        ("--ttl 9MIN", 4096),
        ("--ttl 59.999", 0),
        ("--capacity-tokens 1100", 2048),
        ("--price claude-sonnet-5", 2048),
        ("--price claude-sonnet-5 --ttl 1h", 4096),
        ("--price claude-sonnet-5 --placement end", 0),
        ("--price claude-haiku-4-5", 0),
        ("--price claude-haiku-4-5 --token-ratio 2", 4096),
        ("--price own --rate input=1 --rate output=2 --contract engine --capacity-tokens 512", 1024),
    ],
)
def test_json(run, options, cached):
    result = json.loads(run(f"{options} --json").stdout)
    assert (result["requests"], result["cached_tokens"]) == (3, cached)


def test_the_table_names_the_cheapest_policy_and_warns_of_a_short_trace(run):
    result = run("--price claude-sonnet-5 --as-of 2027-01-02")
    assert "$0.0140 at the rates of 2027-01-02" in result.stdout  # two writes, a read and the rest
    assert "Cheapest: keep-warm" in result.stdout
    assert "too short to judge a TTL of 1 h" in result.stderr


def test_a_curve_is_csv(run):
    rows = [line.split(",")[:2] for line in run("--curve ttl").stdout.splitlines()]
    assert rows == [["ttl_s", "cached_tokens"], ["0.0", "0"], ["60.0", "2048"], ["540.0", "4096"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--ttl soon", "like 300s"),
        ("--price claude-sonet-5", "Did you mean 'claude-sonnet-5'"),
        ("--price logged", "Name a model"),
        ("--price gpt-4o --rate inptu=3", "Did you mean 'input'"),
        ("--price gpt-4o --rate input=cheap", "valid number"),
        ("--price gpt-4o --placement ends", "Did you mean 'end'"),
        ("--price claude-sonnet-5 --placement logged", "shows no breakpoints"),
        ("--price gpt-4o --token-ratio 0", "token ratio"),
        ("--rate input=3", "need --price"),
        ("--curve size", "no curve"),
    ],
)
def test_bad_options_are_explained(run, options, message):
    with pytest.raises(InputError, match=message):
        run(options)
