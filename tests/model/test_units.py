from datetime import timedelta

import pytest

from crannog import InvalidRequestError
from crannog.model.units import parse_bytes, parse_duration


@pytest.mark.parametrize("text", ["1536M", "1.5G", "1.5 GB", " 1.5gib ", "1610612736", 1610612736])
def test_amounts_as_people_type_them(text):
    assert parse_bytes(text) == 1536 << 20


@pytest.mark.parametrize("text", ["1h30m", "1h 30m", "90M", "1.5h", "5400", 5400, timedelta(minutes=90)])
def test_durations_as_people_type_them(text):
    assert parse_duration(text) == 5400


@pytest.mark.parametrize("parse", [parse_bytes, parse_duration])
@pytest.mark.parametrize("text", ["", "-1", "1,5G", "1e9", "nan", "1x", "m", -1, float("inf")])
def test_anything_else_is_refused(parse, text):
    with pytest.raises(InvalidRequestError):
        parse(text)
