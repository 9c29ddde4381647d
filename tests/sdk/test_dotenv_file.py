import pytest

from crannog import InvalidRequestError
from crannog.sdk.dotenv_file import read_dotenv

CLEAN = "# Shop\nCITY=Zürich\nPORT=8000\nURL=http://localhost:${PORT}/a?b=c\nRAW='${PORT} # x'\nEMPTY=\n"
MEANT = {
    "CITY": "Zürich",
    "PORT": "8000",
    "URL": "http://localhost:8000/a?b=c",
    "RAW": "${PORT} # x",
    "EMPTY": "",
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / ".env").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_dotenv(tmp_path / ".env")

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \t\n\n").rstrip(),
        CLEAN.replace("\nPORT=8000", '\n  export PORT = "8000" # web'),
        CLEAN.replace("EMPTY=", "EMPTY= # fill this in"),
    ],
)
def test_files_as_people_save_them_read_the_same(read, text):
    assert read(text) == MEANT


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("A=1\n\nhunter2\n", "line 3: it is not NAME=VALUE"),
        ('A=1\nB="hunter2\n', "line 2: it is not NAME=VALUE"),
        ("A=\u201chunter2\u201d\n", "line 1: the value of A is in curly quotes"),
        ("A=hunter2${HOME}\n", "line 1: A refers to a variable that no earlier line sets"),
        ("A=1\nB=" + "${A}" * 101, "line 2: B refers to more than 100"),
        ("A=1\nB=hunter2é\n".encode("cp1252"), "line 2: it is not UTF-8"),
        ("A=hunter2\n".encode("utf-16"), "line 1: it is not UTF-8"),
    ],
    ids=range(7),
)
def test_a_fault_names_its_line_and_quotes_no_value(read, content, words):
    with pytest.raises(InvalidRequestError, match=words) as raised:
        read(content)
    assert "hunter2" not in str(raised.value)
