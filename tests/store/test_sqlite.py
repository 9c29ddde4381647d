import asyncio
import contextlib
import threading

import sqlalchemy as sa

from crannog.store import sqlite

ADD = sa.text("INSERT INTO notes VALUES (zeroblob(1000))")


def test_a_busy_disk_holds_up_no_write_and_the_log_is_folded_in_once_it_is_calm(tmp_path, monkeypatch):
    path, disk_is_free, synced = tmp_path / "db", threading.Event(), []

    def busy_disk(log):
        disk_is_free.wait()
        synced.append(log)
        return 1

    async def scenario(store):
        store.write(sa.text("CREATE TABLE notes (text)"), {})
        store.sync()
        size = path.stat().st_size
        for _ in range(200):
            store.write(ADD, {})
        with monkeypatch.context() as patch:
            patch.setattr(sqlite, "_seconds_to_sync", busy_disk)
            syncing = asyncio.create_task(store.sync_aside())
            await asyncio.sleep(0)
            store.write(ADD, {})
            disk_is_free.set()
            await syncing
        assert (synced, path.stat().st_size) == ([f"{path}-wal"], size)
        monkeypatch.setattr(sqlite, "_QUICK_SECONDS", 1000)
        await store.sync_aside()
        assert path.stat().st_size > size + 200_000

    with contextlib.closing(sqlite.SqliteFile(path)) as store:
        asyncio.run(scenario(store))
