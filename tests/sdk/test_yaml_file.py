import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crannog import InvalidRequestError, PoolConfig, ProfileSpec, Service, Size
from crannog.sdk.yaml_file import read_yaml
from crannog.sdk.yaml_types import decode, to_plain, to_yaml

CLEAN = """\
size:
  cpus: 1.5
env:
  COUNTRY: no
  MODE: 010
  PORTS: 22:22
  VERSION: 3.10
  MOOD: ☕😀
setup:
  - |
    one
    two
services:
  - {name: web, command: [serve, 80], port: 80}
ttl: 1h30m
"""
MEANT = ProfileSpec(
    size=Size(cpus=1.5),
    env={"COUNTRY": "no", "MODE": "010", "PORTS": "22:22", "VERSION": "3.10", "MOOD": "☕😀"},
    setup=("one\ntwo\n",),
    services=(Service("web", ["serve", "80"], 80),),
    ttl=5400,
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("yaml") / "file.yaml"

    def read(text):
        path.write_bytes(text.encode())
        return decode(read_yaml(path), ProfileSpec)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        f"---\n{CLEAN}---\n",
        CLEAN.replace("ttl: 1h30m", "ttl:\t5400 \t# later\nbranch:"),
        CLEAN.replace("1.5", "15e-1").replace("port: 80", "port: 80.0"),
        CLEAN.replace("  COUNTRY: no", "  <<: {COUNTRY: no, MODE: other}"),
        json.dumps(to_plain(MEANT), indent="\t"),
    ],
    ids=range(7),
)
def test_files_as_people_save_them_read_the_same(read, text):
    assert read(text) == MEANT


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 30))
FAULTS = [
    ("ttl: 1h\nimage: host\nttl: 2h", "line 3: ttl was given on line 1 already"),
    ("env:\n\tA: hunter2", "line 2: it is indented with a tab"),
    ("env:\n\xa0\xa0A: hunter2", "line 2: it has a no-break"),
    ("image:\xa0host\nttl: 1h", "line 1: it has a no-break"),
    ("env:\n  A: \u201chunter2\u201d", "line 2: it has curly quotes"),
    ("```yaml\nttl: 1h\n```", "line 1: it is a Markdown fence"),
    ("env:\n  A: 'hunter2\n  B: c\n", "not valid YAML.*from line 2"),
    ("env:\n  A: *hunter2", "line 2: text that starts with \\* is an alias"),
    ("env:\n  A: !hunter2", "line 2: text that starts with ! is a tag"),
    ("image: !!python/object/apply:os.getcwd []", "line 1: text that starts with ! is a tag"),
    ("# é\nenv:\n  A: \x1bhunter2", "line 3: it holds a control character"),
    ("ttl: 1h\n---\nttl: 2h", "line 3: a second document"),
    ("image: host\nsetpu: []", "line 2: there is no field setpu. Did you mean setup?"),
    ("pool: {floor:hunter2}", "line 1: there is no field pool.floor…"),
    ("pool:\n  floor: 010", "line 2: pool.floor must be a whole number"),
    ("pool:\n  floor: 1001", "line 2: pool.floor is not valid: expected `int` <= 1000"),
    ("pool:\n  on_empty: wait", "line 2: pool.on_empty must be create or fail"),
    ("\nttl: soon", "line 2: ttl: 'soon' is not a duration"),
    ("setup:\n  - echo a: hunter2", r"line 2: setup\[0\] must be one value or a list. Put text in quotes"),
    ("services:\n  - name: web", r"line 2: services\[0\].command is missing"),
    ('description: "a\\tb"', "line 1: description is not valid: it holds a control character"),
    ("- a", "line 1: the file must be a mapping"),
    ("[" * 40 + "]" * 40, "line 1: it is nested more than 32 deep"),
    ("[" * 500_000, "line 1: .* (deep|depth)"),
    ("a: &a [*a]", "nested more than 32 deep"),
    (BOMB, "more than 20,000 values"),
    (f"a: &a {'x' * 500_000}\nb: [*a, *a, *a]", "or 1 MiB"),
]


@pytest.mark.parametrize(("text", "words"), FAULTS, ids=[words for _, words in FAULTS])
def test_a_fault_names_its_line_and_quotes_no_text(read, text, words):
    with pytest.raises(InvalidRequestError, match=words) as raised:
        read(text)
    assert "hunter2" not in str(raised.value)


texts = st.text(max_size=8) | st.sampled_from(
    ["no", "null", "~", "010", "<<", "a\n b\n\n", "\u201ca", "a\xa0b"]
)


@settings(max_examples=60)
@given(st.dictionaries(texts, texts, max_size=3), st.lists(texts, max_size=2), st.integers(0, 10**9))
def test_what_is_written_reads_back(read, env, words, milliseconds):
    seconds = milliseconds / 1000
    spec = ProfileSpec(env=env, setup=(*words, words), ttl=seconds, pool=PoolConfig(max_age=seconds))
    assert read(to_yaml(spec)) == spec
