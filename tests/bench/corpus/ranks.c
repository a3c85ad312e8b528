/* An MPI program that runs for the seconds in its second argument, in the way that its first names.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CELLS 2000000

static double cells[CELLS], halo[CELLS];

static void compute(long turns)
{
    volatile double x = 1;
    while (turns-- > 0)
        x = x * 0.999 + 1;
}

static void work(const char *way, int rank, int size, double progress)
{
    if (strcmp(way, "uneven") == 0) {
        compute(rank == size - 1 ? 4000000 : 800000);
    } else if (strcmp(way, "serial") == 0) {
        compute(rank == 0 || progress > 0.5 ? 2000000 : 0);
    } else if (strcmp(way, "chatty") == 0) {
        for (int i = 0; i < 1000; i++) {
            compute(20);
            MPI_Allreduce(cells, halo, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        }
    } else if (strcmp(way, "exchange") == 0) {
        double start = MPI_Wtime();
        MPI_Sendrecv(cells, CELLS, MPI_DOUBLE, (rank + 1) % size, 0, halo, CELLS, MPI_DOUBLE,
                     MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        /* A third of the time, on any machine. */
        for (double end = MPI_Wtime() + 2 * (MPI_Wtime() - start); MPI_Wtime() < end;)
            compute(100000);
    } else if (strcmp(way, "deadlock") == 0 && progress > 0.3) {
        MPI_Recv(halo, 1, MPI_DOUBLE, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        compute(2000000);
    }
}

int main(int argc, char **argv)
{
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    memset(cells, 1, sizeof(cells));
    long steps = 0;
    double start = MPI_Wtime();
    for (double progress = 0; progress < 1; steps++) {
        work(argv[1], rank, size, progress);
        progress = (MPI_Wtime() - start) / strtod(argv[2], NULL);
        MPI_Allreduce(MPI_IN_PLACE, &progress, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    }
    if (rank == 0) /* in LAMMPS's words, for slowdown.py */
        printf("Loop time of %f on %d procs for %ld steps\n", MPI_Wtime() - start, size, steps);
    return MPI_Finalize();
}
