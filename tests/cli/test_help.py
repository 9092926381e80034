import re

import pytest
from typer.main import get_command

from genfast.cli import app

OPTIONS = [
    pytest.param(option, id=f"{name} {option.opts[0]}")
    for name, command in get_command(app).commands.items()
    for option in command.params
    if not option.required
]


@pytest.mark.parametrize("option", OPTIONS)
def test_an_option_says_what_it_does_and_when_to_give_it(option):
    what, when, *_ = option.help.partition(" [default")[0].split(". ")
    assert min(len(what.split()), len(when.split())) >= 3
    assert "`" not in option.help


def test_trains_help_starts_with_the_main_options_and_has_a_section_for_each(command):
    text = command("train --help").out
    assert text.index("Main options:") < text.index("--seed") < text.index("--drop")
    others = text.split("Other options:")[1]
    assert re.findall(r"--[\w-]+", others) == ["--help"]
