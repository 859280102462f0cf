// An all-reduce between hosts' main memory, which prints the table of nccl-tests from its own measurements.
// It tests a cluster's MPI and network without a GPU:
//   mpicc -O2 examples/mpi/all_reduce.c -o build/all_reduce_perf
//   mpi-launch -H 'node[01-04]:1' build/all_reduce_perf -b 1K -e 64M -f 4
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int rank, ranks;

static long bytes(const char *text) {
    char *unit;
    long number = strtol(text, &unit, 10);
    return number << (*unit == 'K' ? 10 : *unit == 'M' ? 20 : *unit == 'G' ? 30 : 0);
}

static void list_ranks(void) {
    struct { int pid; char host[256]; } own = {getpid(), ""}, *all = calloc(ranks, sizeof own);
    gethostname(own.host, sizeof own.host - 1);
    MPI_Gather(&own, sizeof own, MPI_BYTE, all, sizeof own, MPI_BYTE, 0, MPI_COMM_WORLD);
    for (int other = 0; rank == 0 && other < ranks; other++)
        printf("#  Rank %2d Group  0 Pid %6d on %10s device  0 [cpu] main memory\n", other, all[other].pid, all[other].host);
    free(all);
}

// Prints one half of a row, and returns its bus bandwidth. The values are small whole numbers, whose sums are exact.
static double measure(float *sent, float *sums, long count, int iterations, long *all_wrong) {
    double seconds = 0;
    long wrong = 0;
    for (int iteration = -1; iteration < iterations; iteration++) {
        for (long at = 0; at < count; at++) sums[at] = -1, sent[at] = at % 7 + rank % 2;
        MPI_Barrier(MPI_COMM_WORLD);
        double began = MPI_Wtime();
        MPI_Allreduce(sent == sums ? MPI_IN_PLACE : sent, sums, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        if (iteration >= 0) seconds += (MPI_Wtime() - began) / iterations;
        for (long at = 0; at < count; at++) wrong += sums[at] != at % 7 * ranks + ranks / 2;
    }
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    double algbw = count * sizeof *sent / seconds / 1e9, busbw = algbw * 2 * (ranks - 1) / ranks;
    if (rank == 0) printf("  %9.1f  %9.4g  %9.4g  %6ld", seconds * 1e6, algbw, busbw, wrong);
    *all_wrong += wrong;
    return busbw;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    setvbuf(stdout, NULL, _IOLBF, 4096);
    long least = 1 << 20, most = 1 << 20, factor = 2, iterations = 5, wrong = 0, measures = 0;
    for (int option; (option = getopt(argc, argv, "b:e:f:n:")) != -1;) {
        if (option == '?') least = 0;
        else *(option == 'b' ? &least : option == 'e' ? &most : option == 'f' ? &factor : &iterations) = bytes(optarg);
    }
    float *sent = malloc(most), *sums = malloc(most);
    if (least < 4 || most < least || most > 1L << 32 || factor < 2 || iterations < 1 || !sent || !sums) {
        fprintf(stderr, "usage: %s [-b LEAST_BYTES] [-e MOST_BYTES, up to 4G] [-f FACTOR] [-n ITERATIONS]\n", argv[0]);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    if (rank == 0) printf("# nThread 1 nGpus 1 minBytes %ld maxBytes %ld step: %ld(factor) iters: %ld\n#\n", least, most, factor, iterations);
    list_ranks();
    if (rank == 0) {
        printf("#\n#%72s%41s\n# %10s  %12s  %8s  %6s  %6s", "out-of-place", "in-place", "size", "count", "type", "redop", "root");
        for (int half = 0; half < 2; half++) printf("  %9s  %9s  %9s  %6s", "time", "algbw", "busbw", "#wrong");
        printf("\n");
    }
    double total = 0;
    for (long size = least; size <= most; size *= factor, measures += 2) {
        long count = size / sizeof *sent;
        if (rank == 0) printf("%12ld  %12ld  %8s  %6s  %6d", count * sizeof *sent, count, "float", "sum", -1);
        total += measure(sent, sums, count, iterations, &wrong);
        total += measure(sums, sums, count, iterations, &wrong);
        if (rank == 0) printf("\n");
    }
    if (rank == 0) printf("# Out of bounds values : %ld %s\n# Avg bus bandwidth    : %g\n", wrong, wrong ? "FAILED" : "OK", total / measures);
    MPI_Finalize();
    return wrong != 0;
}
