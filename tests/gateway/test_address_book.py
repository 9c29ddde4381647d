from crannog.gateway import address_book
from crannog.gateway.address_book import SYNTHETIC, AddressBook
from crannog.model.addresses import FIRST_SYNTHETIC_ADDRESS


def test_nothing_is_written_before_the_first_lookup(tmp_path):
    book = AddressBook(tmp_path / "state")
    assert book.name_of(SYNTHETIC[300]) is None
    assert not (tmp_path / "state").exists()
    assert str(book.address_of("a.test")) == FIRST_SYNTHETIC_ADDRESS


def test_addresses_survive_a_restart_and_a_torn_line(tmp_path):
    book = AddressBook(tmp_path)
    given = {book.address_of(name): name for name in ("a.test", "b.test")}
    with (tmp_path / "names").open("a") as file:
        file.write("2 c.te")
    given[AddressBook(tmp_path).address_of("d.test")] = "d.test"
    assert [AddressBook(tmp_path).name_of(address) for address in given] == ["a.test", "b.test", "d.test"]


def test_a_full_book_keeps_the_names_in_use(tmp_path, monkeypatch):
    monkeypatch.setattr(address_book, "MAX_NAMES", 8)
    book = AddressBook(tmp_path)
    busy, idle = book.address_of("busy.test"), book.address_of("idle.test")
    for number in range(100):
        book.address_of(f"n{number}.test")
        assert book.name_of(busy) == "busy.test"
    assert book.name_of(idle) is None
    assert AddressBook(tmp_path).name_of(busy) == "busy.test"
    assert len((tmp_path / "names").read_text().splitlines()) <= 8


def test_an_address_in_use_is_skipped_when_the_pool_wraps(tmp_path, monkeypatch):
    monkeypatch.setattr(address_book, "MAX_NAMES", 4)
    monkeypatch.setattr(address_book, "_POOL_SIZE", 6)
    book = AddressBook(tmp_path)
    for number in range(30):
        assert book.address_of("busy.test") != book.address_of(f"n{number}.test")


def test_lookups_work_when_the_file_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    book = AddressBook(tmp_path / "file")
    assert book.name_of(book.address_of("a.test")) == "a.test"
