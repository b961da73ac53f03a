"""The manual's commands and Python run, its YAML matches the schema, and its links resolve.

Each page's examples run in order, in a copy of a trained job that has the names which the manual uses.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import typer
import yaml

from clicktide import Scorer
from clicktide.cli import app
from clicktide.config.loader import load_blend, load_pipeline
from clicktide.simulation.traffic import Traffic
from support import ROOT, Job

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_SERVER_OR_NEVER_ENDS = re.compile(r"://|--port|--follow")


def extract_code_blocks(page, languages="sh|python|yaml"):
    """Return the (language, text) of each fenced block."""
    return re.findall(rf"^```({languages})\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def read_reference_pipeline():
    (_, text), *_ = extract_code_blocks(ROOT / "docs" / "pipeline.md", "yaml")
    return yaml.safe_load(text)


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("manual")
    impressions, clicks = Traffic(15_000, hours=3, ctr=0.2).generate_frames()
    users = np.random.default_rng(0).integers(0, 3000, len(impressions))
    impressions = impressions.select(
        *("id", "time", "site", "ad", "gender"),
        past_ctr=pl.col("true_ctr").round(1),
        interests=pl.col("os") + "," + pl.col("browser"),
        campaign=pl.col("campaign").replace(impressions["campaign"][7000], "spring-sale"),
        user=users,
        arm=pl.Series([*(f"arm{number}" for number in range(1, 6)), *["control"] * 5]).gather(users % 10),
        request=pl.int_range(pl.len()) // 3,
        price=pl.lit(0.5),
    )
    events = [clicks.with_columns(event=pl.lit(name), seconds=9) for name in ("click", "like", "watch")]
    (directory / "logs").mkdir()
    impressions.write_csv(directory / "logs" / "imp.1.tsv", separator="\t")
    pl.concat(events).sort("time").write_csv(directory / "logs" / "clk.1.tsv", separator="\t")
    impressions.select("campaign", user_id="user").write_csv(directory / "clicks.csv")
    for name in ("train.txt", "vali.txt"):
        lines = (f"{row % 3} qid:{row // 9} 1:{row % 3} 2:{row % 7}\n" for row in range(90))
        (directory / name).write_text("".join(lines))

    settings = read_reference_pipeline()
    settings["features"]["bits"] = 16
    settings["ranker"] = {"request": "request"}
    settings["nmf"] = {"user": "user", "item": "campaign", "rank": 4, "users": 3000}
    settings["objectives"] = {"like": None, "watch": {"amount": "seconds"}}
    Job(directory, **settings).run()
    shutil.copytree(directory / "out" / "models", directory / "batch" / "models")
    return directory


def parse_cli_arguments(arguments):
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        name, *arguments = arguments
        command = command.commands[name]
    command.make_context("clicktide", arguments)


def run_shell_line(line):
    command = line.split(" # ")[0]
    if NEEDS_SERVER_OR_NEVER_ENDS.search(command):
        parse_cli_arguments(shlex.split(command)[1:])
    else:
        result = subprocess.run(line, shell=True, capture_output=True, text=True)
        assert result.returncode == 0, (line, result.stdout, result.stderr)
        assert not re.search("DeprecationWarning|FutureWarning", result.stderr), (line, result.stderr)


@pytest.mark.xdist_group("manual")
@pytest.mark.parametrize("page", [page for page in PAGES if extract_code_blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, trained_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained_directory, tmp_path / "copy"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    namespace = {"Scorer": Scorer, "candidates": [{"ad": 1}], "context": {}}
    for language, text in extract_code_blocks(page):
        if language == "python":
            exec(text, namespace)
        elif language == "sh":
            for line in re.findall(r"^clicktide .*", text, re.MULTILINE):
                run_shell_line(line)
        elif file_name := re.match(r"# (\S+\.yaml)", text):
            Path(file_name[1]).write_text(text)


@pytest.mark.parametrize(
    "text",
    [pytest.param(text, id=page.name) for page in PAGES for _, text in extract_code_blocks(page, "yaml")]
    + [pytest.param(path.read_text(), id=path.name) for path in sorted((ROOT / "examples").glob("*.yaml"))],
)
def test_yaml_example_matches_the_schema(text, tmp_path):
    """An example is a blend file, or top-level pipeline keys that replace those of the reference pipeline."""
    path = tmp_path / "example.yaml"
    if text.startswith("# blend.yaml"):
        path.write_text(text)
        assert load_blend(path).exponents
    else:
        example_keys = yaml.safe_load(text).keys()
        other_settings = {key: value for key, value in read_reference_pipeline().items() if key not in example_keys}
        path.write_text(text + (yaml.safe_dump(other_settings) if other_settings else ""))
        assert load_pipeline(path).features.columns


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked_path = page.parent / target if target else page
        assert linked_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked_path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_mentioned_project_files_exist(page):
    ignored_paths = (ROOT / ".gitignore").read_text().split()  # users create these
    for path in re.findall(r"`((?:src|tests|scripts|benchmarks|examples|virtualenvs)/[\w./-]*)", page.read_text()):
        assert (ROOT / path).exists() or path in ignored_paths, path
