"""What each link runs."""

import gc
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

from allotd.daemon.clients.slurm.messages import Failure, tell
from allotd.events.errors import Refusal
from allotd.events.slurm.options import BadOption

COMMANDS = (
    *("sbatch", "srun", "salloc", "squeue", "sacct", "scancel", "scontrol", "sinfo"),
    *("sacctmgr", "sshare", "sstat", "seff"),
)


def main(command: str) -> NoReturn:
    try:
        gc.disable()  # Loading makes no garbage.
        module = import_module(f"allotd.daemon.clients.slurm.commands.{command}")
        gc.freeze()
        gc.enable()
        code = module.run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader has gone, as `head` does. This keeps the last flush from complaining too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 128 + signal.SIGPIPE
    except (Failure, Refusal, OSError, UnicodeError) as error:
        tell(f"error: {error}")
        code = error.code if isinstance(error, Failure) else 1
        if isinstance(error, BadOption) and command in ("sbatch", "srun", "salloc"):
            code = 255
    sys.exit(code)
