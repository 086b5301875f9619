"""`allotd slurm`."""

import shlex
from pathlib import Path

from cyclopts import App

from allotd.daemon.clients.cli.display.output import note, say
from allotd.daemon.slurm import linking

app = App(name="slurm", help="Use the cluster through Slurm's commands.")


@app.command
def link(folder: Path, /) -> None:
    """Put sbatch, srun, squeue and the rest in a folder, for you to add to your PATH.

    Jobs call them too, so each node needs them at the same path.

    Parameters
    ----------
    folder
        It is made if it is missing. No other program in it is replaced.
    """
    names = ", ".join(path.name for path in linking.link(folder))
    note(f"Wrote {names}. To use them:")
    say(f'export PATH={shlex.quote(str(folder.absolute()))}:"$PATH"')
