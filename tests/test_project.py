"""The project as a whole: its layers, its start-up and its wheel."""

import ast
import json
import shutil
import sys
from graphlib import TopologicalSorter

import pytest

from megastyle.cli.main import COMMANDS
from tests.helpers import ROOT, execute

LAYERS = [
    "errors",
    "files",
    "hub",
    "terminal",
    "config",
    "hardware",
    "parallel",
    "kernels",
    "models",
    "reading",
    "data",
]
LAYERS += ["preparing", "demo", "decoding", "checkpoint", "training", "tasks", "pipeline", "evaluation", "study", "cli"]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            base = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (f"{base}{alias.name}".split(".") for alias in node.names)


def test_each_layer_imports_only_from_those_before_it():
    package = ROOT / "megastyle"
    for path in set(package.rglob("*.py")) - set(package.glob("__*__.py")):
        own = path.relative_to(package).parts[0].removesuffix(".py")
        for first, *rest in imports(path):
            assert first != "megastyle" or LAYERS.index(rest[0]) <= LAYERS.index(own), path
            assert first != "deepspeed" or path == package / "training" / "engine.py"


def test_no_module_imports_itself_by_way_of_others():
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.glob("megastyle/**/*.py")}
    graph = {
        name: {".".join(parts[:end]) for parts in imports(path) for end in (-1, None)} & modules.keys()
        for name, path in modules.items()
    }
    order = list(TopologicalSorter(graph).static_order())  # It raises on a cycle.
    assert order.index("megastyle.training.trainer") < order.index("megastyle.pipeline.stages")


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)])
def test_help_imports_no_heavy_library(command):
    done = execute(sys.executable, "-X", "importtime", "-m", "megastyle", *command, "--help")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout.startswith("usage: megastyle")
    assert "megastyle" in imported
    assert not imported & {"torch", "deepspeed", "transformers", "pydantic", "numpy"}


def test_the_wheel_works_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "megastyle", source / "megastyle")
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, source)
    execute(sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, source)

    def installed(*arguments):
        return execute(sys.executable, *arguments, cwd=tmp_path, env={"PYTHONPATH": str(site)}).stdout

    assert installed("-c", "import megastyle; print(megastyle.__file__)").startswith(str(site))
    command = site / "bin" / "megastyle"
    # The real recipe takes minutes.
    (site / "megastyle/configs/demo.yaml").write_text("{extends: tiny, teacher.steps: 1, train.steps: 1}")
    assert installed(command, "demo").count("The old house stood") == 5
    installed(command, "export", "runs/demo", "--out", "export")
    assert (tmp_path / "export" / "portable.py").is_file()
    assert (site / "megastyle/evaluation/pages/style.html").is_file()
    assert (site / "megastyle/configs/studies/paper-3style.yaml").is_file()


def test_a_benchmark_prints_its_json_line():
    printed = execute(sys.executable, "benchmarks/run.py", "prepare", "--json", "--first", "--seconds", 0).stdout
    assert json.loads(printed).keys() >= {"name", "device", "peer", "speedup"}
