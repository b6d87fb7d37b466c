import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run_python(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT / "tests").strip()


def test_the_kernels_folder_does_not_hide_the_package_that_transformers_imports():
    assert not (ROOT / "kernels/__init__.py").exists()


def test_the_command_line_starts_without_the_heavy_libraries():
    assert (
        run_python("import sys, prefixlab.cli; print({'torch', 'pandas', 'pydantic'} & {*sys.modules})")
        == "set()"
    )


@pytest.mark.slow
def test_the_engine_works_without_triton():
    code = """
import sys
sys.modules["triton"] = None
from prefixlab import Engine
from tiny_models import tiny_model
engine = Engine(tiny_model())
print([engine.generate([1, 2, 3]).cached_tokens for _ in range(2)])
"""
    assert run_python(code) == "[0, 2]"


def test_notebooks_are_stored_without_outputs():
    notebooks = list(ROOT.glob("notebooks/*/*.ipynb"))
    with_outputs = [
        p
        for p in notebooks
        if any(c.get("outputs") or c.get("execution_count") for c in json.loads(p.read_bytes())["cells"])
    ]
    assert notebooks and not with_outputs


# What the manual of 0.1.0 told users to import, by module.
RELEASED = {
    "": "Engine InputError Measurement Prices Reply Request Workload",
    ".course.lab": "copy_lessons open_lab",
    ".economics.assembly": "assemble",
    ".economics.bills": "bill",
    ".economics.break_even": "break_even_uses first_saving_use break_even_table prefix_cost_usd "
    "trim_pays_after",
    ".economics.decision.assumptions": "Assumptions",
    ".economics.decision.decide": "decide",
    ".economics.misses": "Diagnosis diagnose",
    ".economics.policies": "Comparison Policy PricedReplay compare_policies price_policy",
    ".economics.prices": "resolve_logged_prices resolve_prices",
    ".economics.serving.predict": "check_loads fewest_gpus predict",
    ".economics.serving.steps": "fit_step_model",
    ".economics.usage": "summarize_usage",
    ".engine": "StepRecord UnsupportedModelError",
    ".engine.modules": "Schema Slot",
    ".measure.audit": "run_audit",
    ".measure.audit_results": "Audit",
    ".measure.endpoint": "Endpoint",
    ".measure.engine_target": "ManualClock",
    ".measure.grid": "Grid",
    ".measure.module_quality": "measure_module_quality",
    ".measure.summary": "cold_against_warm first_token_times gain_by_output output_that_erases_gain "
    "step_times time_split",
    ".measure.sweep": "measure",
    ".measure.tasks": "generate_tasks",
    ".measure.trial_results": "Trials",
    ".measure.trials": "run_trials",
    ".report.blocks": "figure say table",
    ".report.figures.bars": "stacked_bars",
    ".report.figures.decision": "cheapest_map monthly_costs tornado",
    ".report.figures.timing": "cold_against_warm distributions gain_by_output time_split",
    ".report.figures.traffic": "arrivals hit_rate_by_ttl hit_rate_curve lengths",
    ".report.params": "load_params",
    ".report.run": "write_report",
    ".report.study": "Study",
    ".report.style": "new_figure use_style",
    ".workload.hit_rates": "hit_rates",
    ".workload.ideal": "capacity_curve replay_ideal summarize_ideal ttl_curve",
    ".workload.inferred": "with_prefix_tree",
    ".workload.presets": "Traffic generate_workload",
    ".workload.prompts.segments": "Segment",
    ".workload.readers": "read_workload",
}


@pytest.mark.parametrize("module", RELEASED)
def test_released_imports_are_still_the_homes_of_their_names(module):
    home = importlib.import_module(f"prefixlab{module}")
    assert all(getattr(home, name).__module__.startswith(home.__name__) for name in RELEASED[module].split())


def test_every_flat_name_but_the_engines_loads_without_torch():
    code = """
import sys, prefixlab
assert "pandas" not in sys.modules
loaded = [getattr(prefixlab, name) for name in dir(prefixlab) if name not in ("Engine", "Reply", "Request")]
print("torch" in sys.modules)
"""
    assert run_python(code) == "False"
