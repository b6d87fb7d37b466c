import json

import pytest

from prefixlab import InputError
from prefixlab.base.tokens import estimate_tokens
from prefixlab.measure.tasks import generate_tasks, read_tasks

YAML = """\
- ID: refund
  Class: support
  segments:
    - Stable: &policy Private policy.
    - volatile: Private question?
  expected: no
- segments: [{stable: *policy}, {volatile: A note.}, {volatile: "How many?"}]
  check: '\\b1[0-9]\\b'
  output_tokens: 5
"""
TASK = {"segments": [{"stable": "Private policy."}, {"volatile": "Private question?"}], "expected": 7}


def write(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


def test_yaml_as_people_save_it(tmp_path):
    refund, count = read_tasks(write(tmp_path, "tasks.YML", "\ufeff" + YAML.replace("\n", "\r\n")))
    assert (refund.id, refund.task_class, count.id, count.output_tokens) == ("refund", "support", "2", 5)
    assert refund.check.search("No.") and not refund.check.search("I do not know")
    assert count.prefix_and_suffix() == ("Private policy.", "A note.\n\nHow many?")


def test_json_and_json_lines_agree(tmp_path):
    lines = read_tasks(write(tmp_path, "a.jsonl", f"{json.dumps(TASK)}\n\n{json.dumps(TASK)}"))
    assert lines == read_tasks(write(tmp_path, "a.json", json.dumps([TASK, TASK], indent=2)))
    assert lines[0].check.search("It is 7.") and not lines[0].check.search("It is 17.")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", YAML.replace("expected", "expcted"), "task 1: .*Did you mean 'expected'"),
        ("a.yaml", YAML.replace("Stable", "static"), "task 1: segment 1"),
        ("a.yaml", YAML.replace("1[0-9]", "1[0-9"), "task 2: `check`"),
        ("a.yaml", YAML.replace("Private question?", "Private: question: ?"), "line 5"),
        ("a.yaml", "[" * 5000, "not valid"),
        ("a.yaml", "", "no tasks"),
        ("a.jsonl", json.dumps(TASK | {"expected": None}) + "\n", "line 1: give either"),
        ("a.jsonl", json.dumps(TASK | {"segments": "Private"}) + "\n", "line 1: `segments`"),
        ("a.jsonl", json.dumps(TASK) + '\n{"segments": ["Private', "last line"),
        ("a.json", json.dumps([TASK | {"id": 1}] * 2), "2 tasks with the id"),
        ("a.json", json.dumps([TASK] * 1001), "more than 1,000"),
    ],
    ids=lambda value: value[:12],
)
def test_a_fault_is_located_and_no_prompt_is_quoted(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message) as error:
        read_tasks(write(tmp_path, name, text))
    assert "Private" not in str(error.value)


def test_generated_tasks_are_frozen_answerable_and_of_the_size_asked():
    tasks = generate_tasks(prefix_tokens=2000)
    assert tasks == generate_tasks(prefix_tokens=2000) and len(tasks) == 30
    assert {task.task_class: task.starts_stable for task in tasks} == {
        "cache-friendly": True,
        "cache-hostile": False,
    }
    for task in tasks:
        prefix, _ = task.prefix_and_suffix()
        assert task.check.search(prefix) and estimate_tokens(prefix) == pytest.approx(2000, rel=0.25)
