"""A local daemon has no --database, so it is given one here."""

import hashlib
import os
import sys

if "crannog.daemon" in sys.orig_argv:
    import psycopg

    from crannog.daemon import server
    from crannog.daemon.leadership import lead

    def serve(kind, settings, sources, lock, serve=server.serve):
        url, name = (
            os.environ["TEST_ON_POSTGRES"],
            f"h{hashlib.sha256(bytes(settings.home)).hexdigest()[:16]}",
        )
        with psycopg.connect(f"{url}postgres", autocommit=True) as connection:
            if not connection.execute("SELECT FROM pg_database WHERE datname = %s", [name]).rowcount:
                if (settings.home / "store.postgres").exists():  # A server's directory is being purged.
                    return serve(kind, settings, sources, lock)
                connection.execute(f"CREATE DATABASE {name}")
        return serve(kind, settings, sources, lock, lead(url + name, settings))

    server.serve = serve
