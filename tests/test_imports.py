"""What each entry point loads at run time. import-linter checks the static layers (see pyproject.toml)."""

import ast
import json
import subprocess
import sys

import clicktide
from support import ROOT, extract_released_job


def list_loaded_modules(code, *arguments):
    script = f"import json, sys\n{code}\nprint(json.dumps(list(sys.modules)))"
    output = subprocess.check_output([sys.executable, "-c", script, *map(str, arguments)], text=True)
    return set(json.loads(output.splitlines()[-1]))


def select_modules(modules, *packages):
    return {name for name in modules for package in packages if f"{name}.".startswith(f"{package}.")}


def test_scoring_loads_no_training_code(tmp_path):
    code = """
from clicktide import Scorer
scorer = Scorer(sys.argv[1])
scorer.rank([{"ad": 1, "bid": 1}], {"user": 1}), scorer.relevance([{"ad": 1}]), scorer.recommend(1)
"""
    modules = list_loaded_modules(code, extract_released_job("0.1.0", tmp_path) / "models")
    assert "clicktide.serving.scorer" in modules
    training_packages = ("sources", "ingest", "join", "labeling", "learners", "training", "evaluation", "storm", "cli")
    assert not select_modules(modules, *(f"clicktide.{name}" for name in training_packages), "polars", "pyarrow")


def test_command_line_starts_without_numerical_libraries():
    modules = list_loaded_modules("import clicktide.cli")
    assert "typer" in modules
    assert not select_modules(modules, "numpy", "numba", "polars", "pyarrow", "scipy")


def test_click_only_job_loads_no_other_learner(job, logs):
    code = "from clicktide.cli import app\napp(['run', sys.argv[1], '--json'], standalone_mode=False)"
    modules = list_loaded_modules(code, job.write_logs(*logs).file)
    assert "clicktide.learners.logistic" in modules
    assert not select_modules(modules, "clicktide.learners.ranking.online", "clicktide.learners.nmf.online")
    assert not select_modules(modules, "clicktide.serving", "confluent_kafka", "lightgbm", "sklearn")


def test_public_names_resolve():
    for name in clicktide.__all__:
        assert getattr(clicktide, name).__name__ == name


def test_errors_are_raised_as_specific_subclasses():
    for path in (ROOT / "src" / "clicktide").rglob("*.py"):
        calls = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Call)]
        assert not [call.lineno for call in calls if ast.unparse(call.func) == "ClicktideError"], path
