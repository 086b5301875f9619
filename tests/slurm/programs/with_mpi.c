/* Each process prints its rank, its node and the sum of all ranks. With an argument, one aborts. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank, total;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc > 1 && rank == atoi(argv[1])) MPI_Abort(MPI_COMM_WORLD, 7);
    MPI_Allreduce(&rank, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("result %d %s %d\n", rank, getenv("SLURMD_NODENAME"), total);
    return MPI_Finalize();
}
