import json

import pytest
from typer.testing import CliRunner

from mock_server import MockServer
from prefixlab import InputError
from prefixlab.cli import app
from prefixlab.records.saved import save_record
from prefixlab.workload.readers import read_workload


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_measure_prints_one_json_object_and_saves_a_new_file(tmp_path):
    with MockServer() as server:
        printed = json.loads(run("measure", "--endpoint", server.url, "--repeats", 1, "--json").stdout)
    assert printed["complete"] and (tmp_path / printed["path"]).exists()
    assert printed["first_token"][0]["floor_ms"] is None


@pytest.mark.slow
def test_trials_print_names_as_text_and_write_a_workload(tmp_path):
    task = {"class": "[bold]x", "segments": [{"stable": "a " * 50}, {"volatile": "b"}], "expected": "Paris"}
    (tmp_path / "tasks.json").write_text(json.dumps([task]))
    with MockServer() as server:
        result = run("trials", "--endpoint", server.url, "--tasks", "tasks.json", "--out", "t.json")
    assert result.exit_code == 0 and "Class: [bold]x" in result.stdout
    assert len(read_workload("t.workload.json")) == len(server.requests)


@pytest.mark.parametrize("command", ["measure", "trials", "audit"])
def test_an_unfinished_run_says_so_and_spares_the_earlier_file(command, tmp_path):
    save_record(tmp_path / "r.json", command.title().replace("Measure", "Measurement"), {"is": "earlier"})
    with MockServer(faults=dict.fromkeys(range(99), 500)) as server:
        result = run(command, "--endpoint", server.url, "--out", "r.json")
    assert result.exit_code == 1 and "r.partial.json" in result.stderr
    assert "earlier" in (tmp_path / "r.json").read_text()


def test_a_server_option_without_a_server_is_an_error():
    with pytest.raises(InputError, match="--gpus describes a server"):
        run("measure", "--gpus", 2)


@pytest.mark.parametrize(
    ("command", "name"), [("measure", "out.json"), ("audit", "out.json"), ("trials", "out.workload.json")]
)
def test_out_never_replaces_a_file_of_another_kind(tmp_path, command, name):
    (tmp_path / name).write_text('{"thesis": "mine"}')
    error = CliRunner().invoke(app, [command, "--out", str(tmp_path / "out.json")]).exception
    assert f"{name} is not a saved" in str(error)
    assert (tmp_path / name).read_text() == '{"thesis": "mine"}'
