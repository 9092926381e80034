"""The reference covers the whole public interface."""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import pytest
import typer.main

import genfast
from genfast.cli import app, train
from genfast.evaluation.report import Report

ROOT = Path(__file__).parents[2]
COMMANDS = typer.main.get_command(app).commands


def page(name):
    return (ROOT / f"docs/{name}.md").read_text("utf-8")


def listed(text):
    """The names in the first column of the text's tables."""
    cells = re.findall(r"^\|([^|]*)\|", text, re.MULTILINE)
    return set(re.findall("`([^`]+)`", " ".join(cells)))


@pytest.mark.parametrize("path", ["genfast", "genfast.functional", "genfast.nn", "genfast.sklearn"])
def test_every_public_name_is_in_the_reference(path):
    module, text = importlib.import_module(path), page(f"reference/{path.split('.')[-1]}")
    assert set(module.__all__) <= listed(text)
    documented = {name for name in module.__all__ if callable(getattr(module, name))}
    assert set(re.findall(rf"^::: {path}\.(\w+)$", text, re.MULTILINE)) == documented
    for name in documented:
        assert inspect.getdoc(getattr(module, name)), name


def test_every_command_is_in_the_reference():
    sections = re.findall("^## genfast (.*)", page("reference/cli"), re.MULTILINE)
    assert set(sections) == set(COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_commands_section_lists_exactly_its_options(command):
    section = page("reference/cli").split(f"\n## genfast {command}\n")[1].split("\n## ")[0]
    names = [name for p in COMMANDS[command].params for name in (*p.opts, *p.secondary_opts)]
    assert listed(section) == {name for name in names if name.startswith("-")}


@pytest.mark.parametrize("title", train.SECTIONS)
def test_trains_options_are_grouped_as_in_its_help(title):
    section = page("reference/cli").split(f"\n### {title}\n")[1].split("\n#")[0]
    options = {f"--{name.replace('_', '-')}" for name in train.SECTIONS[title].split()}
    assert options <= listed(section)


def test_every_attribute_of_a_report_is_in_the_reference():
    names = {field.name for field in dataclasses.fields(Report) if not field.name.startswith("_")}
    assert names <= listed(page("reference/report"))


def test_every_setting_of_gen_is_in_the_guide():
    settings = {field.name for field in dataclasses.fields(genfast.GEN) if field.init}
    assert settings - {"generator", "encoder", "device"} <= listed(page("guide/training"))


def test_every_environment_variable_is_in_the_reference():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("genfast/**/*.py"))
    read = set(re.findall(r'(?:environ|getenv)\W+(?:get\W+)?(GENFAST_\w+)"', source))
    assert read == listed(page("reference/environment"))


def test_every_row_of_the_table_of_tools_names_a_test():
    named = re.findall(r"^\|.*`(test_\w+)` \|$", page("guide/torch-tools"), re.MULTILINE)
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/nn/test_*.py"))
    assert named
    assert [name for name in named if f"def {name}(" not in source] == []


def test_every_source_path_in_the_manual_exists():
    text = "".join(path.read_text("utf-8") for path in ROOT.glob("docs/**/*.md"))
    named = set(re.findall(r"`((?:[\w.]+/)+\w+\.(?:py|h|cpp|cuh?))`", text))
    folders = ROOT, ROOT / "genfast", ROOT / "genfast/backends", ROOT / "csrc"
    assert named
    assert [name for name in named if not any((each / name).exists() for each in folders)] == []
