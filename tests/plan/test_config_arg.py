"""parse_arg on the forms that big_vision's configs use. Expected values are big_vision's."""

import pytest

import tfpp

DEFAULTS = {"res": (224, int), "runlocal": False, "schedule": "short", "rate": (None, float)}
CASES = [
    (None, {}),
    ("res=128", {"res": 128}),
    ("128", {"res": 128}),
    ("runlocal", {"runlocal": True}),
    ("runlocal=,rate=1e-3", {"rate": 0.001}),
    ("runlocal,schedule=a=b,res=96", {"runlocal": True, "schedule": "a=b", "res": 96}),
]
LAZY = "res=1,n=3,x=0.5,on,off=FALSE,name=B/16"


@pytest.mark.parametrize(("arg", "changes"), CASES)
def test_pairs_flags_and_a_lone_value(arg, changes):
    defaults = {"res": 224, "runlocal": False, "schedule": "short", "rate": None}
    assert vars(tfpp.parse_arg(arg, **DEFAULTS)) == {**defaults, **changes}


def test_lazy_takes_other_names():
    settings = tfpp.parse_arg(LAZY, lazy=True, res=2.0)
    found = [settings[name] for name in ("res", "n", "x", "on", "off", "name")]
    assert repr(found) == "[1.0, 3, 0.5, True, False, 'B/16']"
    assert "n" in settings and "m" not in settings and settings.get("m", 4) == 4
    assert tfpp.parse_arg("on", lazy=True).on is True


def test_a_setting_named_lazy_and_a_tuple_default_still_work():
    settings = tfpp.parse_arg("lazy", lazy=False, sizes=(1, 2))
    assert vars(settings) == {"lazy": True, "sizes": (1, 2)}


@pytest.mark.parametrize(
    ("arg", "message"),
    [
        ("sizes=128", r"sizes=\(None, int\)"),
        ("init=x", "init cannot be set from text"),
        ("runlocl", "Did you mean 'runlocal'"),
        ("res=big", "res must be a whole number"),
        ("n=3", "no setting 'n'"),
    ],
)
def test_mistakes(arg, message):
    with pytest.raises(tfpp.ConfigError, match=message):
        tfpp.parse_arg(arg, name="a", sizes=(1, 2), init=None, runlocal=False, res=(1, int))
