"""Runs a runner: `python -m crannog.daemon.runner STATE OPTIONS`, with the options as JSON."""

import asyncio
import gc
import logging
import os
import signal
import sys
from pathlib import Path

import msgspec
import uvloop

from crannog.control.nodes.runners import check_ranges
from crannog.daemon.lock import take_lock
from crannog.daemon.runner.credentials import Credentials
from crannog.daemon.runner.dialling import Dialler
from crannog.daemon.runner.machine import Machine
from crannog.gateway.sources import learn_sources
from crannog.model import codec
from crannog.model.errors import CrannogError, UnauthenticatedError, from_os_error
from crannog.model.runners import REFUSED_EXIT_CODE, TOKEN_VARIABLE, RunnerOptions
from crannog.model.server_process import prepare_to_serve
from crannog.model.serving import Serving
from crannog.model.settings import Settings, read_settings

_TICK_SECONDS = 0.5

logger = logging.getLogger(__name__)


async def _run(settings: Settings, options: RunnerOptions, token: str | None) -> None:
    """SIGTERM leaves sandboxes running for the next start. Ctrl+C and a refusal stop them."""
    credentials = Credentials(settings.home)
    machine = Machine(settings, learn_sources(with_mirrors=options.trust_mirrors), credentials)
    dialler = Dialler(options, machine, credentials, token)
    signals: set[int] = set()
    try:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, signals.add, number)
        await machine.open()
        gc.freeze()
        dialling = asyncio.create_task(dialler.run())
        while not (await asyncio.wait([dialling], timeout=_TICK_SECONDS))[0] and not signals:
            try:
                await machine.tick()
            except (CrannogError, OSError) as error:
                logger.error("%s", error)
        dialling.cancel()
        await asyncio.wait([dialling])
        failure = None if dialling.cancelled() else dialling.exception()
        if signal.SIGINT in signals or isinstance(failure, UnauthenticatedError):
            await machine.stop_all()
        if failure:
            raise failure
    finally:
        await machine.close()


def main(state: str, encoded: str) -> None:
    options, token = codec.decode(encoded, RunnerOptions), os.environ.pop(TOKEN_VARIABLE, None)
    logging.basicConfig(format="%(asctime)s %(message)s")
    os.umask(0o022)
    prepare_to_serve()
    try:
        check_ranges(options.allow_private)
        take_lock(state)
        os.chdir(state)
        serving = Serving(allow_private=options.allow_private)
        settings = msgspec.structs.replace(read_settings(Path(state)), serving=serving)
        if options.provider:
            settings = msgspec.structs.replace(settings, providers=(options.provider,))
        uvloop.run(_run(settings, options, token))
    except (CrannogError, OSError) as error:
        print(
            f"crannog: {error if isinstance(error, CrannogError) else from_os_error(error)}", file=sys.stderr
        )
        sys.exit(REFUSED_EXIT_CODE if isinstance(error, UnauthenticatedError) else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
