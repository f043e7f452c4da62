"""The `jaxac` command. JAX is imported only once a command needs it, so that help is quick."""

import logging
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from jaxac.cli.parser import parse

_FAILED, _BAD_INPUT, _INTERRUPTED = 1, 2, 130
# JAX raises a RuntimeError for sizes beyond the memory, and an OverflowError for those past int32.
_INPUT_ERRORS = (
    ImportError,
    MemoryError,
    OSError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
)


def main(argv: Sequence[str] | None = None) -> int:
    options: dict[str, Any] = {}
    _hush_failed_writes()
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
        try:
            command, options = parse(sys.argv[1:] if argv is None else list(argv))
            from jaxac.cli.commands import run

            run(command, options)
        except FloatingPointError as error:
            return _fail(error, _FAILED)
        except _INPUT_ERRORS as error:
            return _fail(error, _BAD_INPUT)
        except KeyboardInterrupt:
            return _fail(_stopped("interrupted", options), _INTERRUPTED)
        except SystemExit as stop:
            # argparse has had its say. Once options are read, this can only be SIGTERM.
            status = int(stop.code or 0)
            return _fail(_stopped("terminated", options), status) if options else status
    return 0


def _hush_failed_writes() -> None:
    """orbax's threads print tracebacks of a failed write, which `main` reports in one line."""
    for name in ("absl", "asyncio"):
        logging.getLogger(name).addFilter(lambda record: not record.exc_info)
    report = sys.unraisablehook
    sys.unraisablehook = lambda event: (
        None if str(event.exc_value) == "Event loop is closed" else report(event)
    )


def _stopped(how: str, options: dict[str, Any]) -> str:
    if options.get("out") and "algorithm" in options:
        return f"{how}; the same command goes on from the last checkpoint in {options['out']}"
    return how


def _fail(reason: object, status: int) -> int:
    _say(reason)
    return status


def _say(message: object) -> None:
    print(f"jaxac: {message}", file=sys.stderr)
