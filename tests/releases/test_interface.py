"""Programs written against a release keep working: parameters may be added, and only those
that are listed here have changed or gone."""

import functools
import json

import pytest

from .record import SAVED, signatures

# The records list these attributes of instances because their classes had defaults for them.
NOT_METHODS = ".cosine_only", ".normalize", "SVDD.false_alarm_rate", "SVDD.kernel"
RELEASED = [
    pytest.param(name, parameters, id=name)
    for file in sorted(SAVED.glob("signatures-*.json"))
    for name, parameters in json.loads(file.read_text()).items()
    if not name.endswith(NOT_METHODS)
]
# CHANGELOG.md gives the upgrade step for each.
NEW_DEFAULTS = {
    "genfast.GEN": {"hinge_weight": "None"},
    "genfast.nn.SignProjection": {"through_origin": "None"},
    "genfast.sklearn.SVDD": {"nu": "None", "gamma": "None", "n_components": "None"},
}
REMOVED = {"genfast.nn.FourierFeatures": {"nu"}}
current = functools.cache(signatures)


def _positional(parameters):
    return [name for name, kind, *_ in parameters if kind.startswith("POSITIONAL")]


@pytest.mark.parametrize(("name", "released"), RELEASED)
def test_a_released_signature_still_holds(name, released):
    now, changed = current()[name], NEW_DEFAULTS.get(name, {})
    released = [p for p in released if p[0] not in REMOVED.get(name, ())]
    released = [[p[0], p[1], changed.get(p[0], p[2]), *p[3:]] for p in released]
    # An option that can now be repeated still takes one value.
    once = [[*p[:3], p[3][:-1]] for p in now if p[3:] and p[3][-1] == "repeated"]
    assert [p for p in released if p not in now + once] == []
    assert _positional(now)[: len(_positional(released))] == _positional(released)
    assert [p for p in now if p not in released and p[2] == "required"] == []
