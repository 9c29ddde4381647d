import json

import pytest

from crannog import TooLargeError
from crannog.control.guests.untrusted_json import MAX_VALUES, parse


def test_long_text_passes_and_a_crowd_of_values_does_not():
    text = {"code": '{[,"\\' * MAX_VALUES}
    assert parse(json.dumps(text).encode()) == text
    for crowd in ([[{}]] * MAX_VALUES, ["\\"] * (MAX_VALUES + 1), ["\\", *[0] * MAX_VALUES]):
        with pytest.raises(TooLargeError):
            parse(json.dumps(crowd).encode())
