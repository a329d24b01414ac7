"""The `stillhouse` command. Each subcommand imports its own machinery, so `--help` is quick."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ..base.errors import UserError

app = typer.Typer(
    help="Use the models that `dora run` trains, and run its sweeps locally.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def sample(
    ref: Annotated[str, typer.Argument(help="A run's folder, a checkpoint, a card or //sig/SIG.")],
    prompt: Annotated[list[str], typer.Option(help="A class's name. Repeat it for a grid.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The PNG file to write.")],
    seed: int = 0,
    steps: Annotated[int | None, typer.Option(help="Default: the card's.")] = None,
    guidance: Annotated[float | None, typer.Option(help="Default: the card's.")] = None,
    step: Annotated[int | None, typer.Option(help="A checkpoint other than the best.")] = None,
    device: str = "auto",
) -> None:
    """Write an image for each prompt, at the model's own size, into one PNG."""
    from .sample import write_samples

    write_samples(ref, prompt, output, seed, steps, guidance, step, device)


@app.command()
def grid(
    name: Annotated[str, typer.Argument(help="A shipped grid, or one in $STILLHOUSE_HOME/grids.")],
    local: Annotated[bool, typer.Option("--local", help="Run on this computer.")] = False,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Runs at a time. Default: one a GPU, or one a core.")
    ] = None,
) -> None:
    """Run a sweep to its end without SLURM."""
    if not local:
        raise UserError(f"Add --local to run here, or use `dora grid {name}` for SLURM.")
    from ..launch.local import run_locally

    raise typer.Exit(run_locally(name, jobs))


def main() -> None:
    try:
        app()
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
