"""The `cicbench` command."""

import atexit
import gc
import sys
from importlib import import_module
from typing import Any

import click

from cicbench import __version__
from cicbench.errors import CicbenchError, is_out_of_memory
from cicbench.ui.terminal import tolerate_missing_characters

_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000
_COMMANDS = (
    *("demo", "split", "describe", "export", "features", "train", "evaluate", "score"),
    *("leaderboard", "site", "compare", "report", "caption", "sweep", "study"),
)
"""Each is a module of this folder. They are in the order of the work."""


def _skip_last_collection() -> None:
    if "torch" not in sys.modules:  # its extensions would report their objects as leaked
        gc.freeze()


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def main(self, *args: Any, **options: Any) -> Any:
        tolerate_missing_characters()
        # Collecting garbage took a tenth of a short command, mostly in its imports and at its exit.
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
        atexit.register(_skip_last_collection)
        return super().main(*args, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CicbenchError as error:
            raise click.ClickException(str(error)) from error
        except OSError as error:
            if isinstance(error, BrokenPipeError):
                raise  # click ends quietly
            raise click.ClickException(f"{error}. Fix that, and run the command again.") from error
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
        # Leaving that block has let go of the data, which makes room for the message.
        raise click.ClickException(
            f"`cicbench {ctx.invoked_subcommand}` ran out of memory. Give it more, or make its "
            "input smaller."
        )


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="cicbench %(version)s")
def main() -> None:
    """The benchmark for continual image captioning. Start with `cicbench demo`."""


for name in _COMMANDS:
    main.add_command(import_module(f"cicbench.cli.{name}").command)
