"""The ``dlong`` command."""

import gc
import logging
import os
import sys
from collections.abc import Callable, Sequence

import dlong
from dlong.cli.parser import attach_negatives, build_parser
from dlong.core.errors import InputError

BAD_INPUT, INCOMPLETE, INTERRUPTED = 2, 3, 130


def program() -> int:
    """Run the command line's command, in a process that does nothing else."""
    # Imports make a million lasting objects. Looking among them for garbage, as they are made and
    # at the exit, would take a fifth of a short command's time.
    gc.disable()
    status = main(on_loaded=_settle_memory)
    gc.freeze()
    return status


def _settle_memory() -> None:
    from dlong.execution.resources import reuse_freed_memory  # loads Dask, which --help must not

    gc.freeze()
    gc.enable()
    reuse_freed_memory()


def main(
    arguments: Sequence[str] | None = None, on_loaded: Callable[[], None] = lambda: None
) -> int:
    """Run a command and return its exit status."""
    parser = build_parser()
    given = vars(
        parser.parse_args(attach_negatives(sys.argv[1:] if arguments is None else arguments))
    )
    if (command := given.pop("command", None)) is None:
        parser.print_help()
        return BAD_INPUT
    # Tasks bring the parallelism. BLAS's idle threads would spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("Warning: %(message)s"))
    logging.getLogger("dlong").addHandler(handler)
    try:
        function = getattr(dlong, command.function)
        on_loaded()
        result = function(**given)
        from dlong.cli.summary import summarise  # loads pandas, which --help must not

        text, is_complete = summarise(command, result, given)
        print(text)
        return 0 if is_complete else INCOMPLETE
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return BAD_INPUT
    except OSError as error:
        print(f"Error: {error}", file=sys.stderr)
        is_about_a_path = (
            FileNotFoundError | PermissionError | IsADirectoryError | NotADirectoryError
        )
        return BAD_INPUT if isinstance(error, is_about_a_path) else 1
    except KeyboardInterrupt:
        print("Interrupted. The same command continues from finished batches.", file=sys.stderr)
        return INTERRUPTED
    finally:
        logging.getLogger("dlong").removeHandler(handler)
