"""As with_mpi.c, and each rank also counts those that share its node."""

import sys

from mpi4py import MPI

world = MPI.COMM_WORLD
if sys.argv[1:] == [str(world.rank)]:
    world.Abort(7)
total = world.allreduce(world.rank)
sys.stdout.write(f"result {world.rank} {world.Split_type(MPI.COMM_TYPE_SHARED).size} {total}\n")
