"""The `megastyle` command. Each command imports what it needs only when it runs, so that help is instant."""

import argparse
import io
import logging
import os
import sys
import time
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from megastyle.cli import (
    bleu,
    demo,
    evaluate,
    export,
    generate,
    inspect,
    prepare,
    questionnaire,
    sentences,
    study,
    train,
)
from megastyle.errors import Stopped, UsageError, explain, suggest
from megastyle.parallel.launcher import announced_rank

COMMANDS = {"demo": demo, "prepare": prepare, "inspect": inspect, "train": train, "generate": generate}
COMMANDS |= {"export": export, "evaluate": evaluate, "study": study, "questionnaire": questionnaire}
COMMANDS |= {"sentences": sentences, "bleu": bleu}
EXIT_MISTAKE, EXIT_STOPPED, EXIT_INTERRUPTED, EXIT_UNREAD = 2, 75, 130, 141
_LEADER_FIRST_SECONDS = 5


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments: --") and "key=value" in self.format_usage():
            message += ". Settings have no dashes: write key=value"
        elif message.endswith("required: run") and "--reference" in self.format_usage():
            message += ". It goes first, since --reference takes all the words after it"
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def main(words: Sequence[str] | None = None) -> NoReturn:
    name, *rest = (sys.argv[1:] if words is None else words) or ["--help"]
    if name in ("-h", "--help"):
        listing = "".join(f"\n  {name:<15}{command.__doc__}" for name, command in COMMANDS.items())
        print(f"usage: megastyle COMMAND [--help] ...\n\nContinue any text in the style of an example.\n{listing}")
        sys.exit(0)
    if name not in COMMANDS:
        _fail(f"There is no command '{name}'. {suggest(name, COMMANDS)}")
    run_command(COMMANDS[name], f"megastyle {name}", rest)


def run_command(command: ModuleType, program: str, words: Sequence[str]) -> NoReturn:
    """A command is a module with `add_arguments(parser)` and `run(arguments)`."""
    logging.getLogger("megastyle").propagate = False  # Warnings then go bare to standard error, whatever libraries set.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A cluster's locale may be ASCII.
    parser = _Parser(program, description=command.__doc__, allow_abbrev=False)
    command.add_arguments(parser)
    try:
        command.run(parser.parse_intermixed_args(words))
        sys.stdout.flush()
    except BrokenPipeError:  # As from `| head`. Python would flush once more, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(EXIT_UNREAD)
    except (UsageError, OSError) as error:
        _fail(explain(error))
    except Stopped as stop:
        if announced_rank() == 0:
            print(stop, file=sys.stderr)
        sys.exit(EXIT_STOPPED)
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
    sys.exit(0)


def _fail(message: str) -> NoReturn:
    # If every rank has this error, the leader reports it and its launcher ends the others before they repeat it.
    if announced_rank():
        time.sleep(_LEADER_FIRST_SECONDS)
    print(f"error: {message}", file=sys.stderr, flush=True)
    sys.exit(EXIT_MISTAKE)
