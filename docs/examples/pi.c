/* Estimates pi as the area under 4 / (1 + x^2), with each rank taking every size-th strip. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
  const int strips = 1000000;
  int rank, size;
  double area = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (int i = rank; i < strips; i += size) {
    double x = (i + 0.5) / strips;
    area += 4 / (1 + x * x) / strips;
  }
  MPI_Allreduce(MPI_IN_PLACE, &area, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  if (rank == 0) printf("pi is about %.9f, say %d ranks\n", area, size);
  return MPI_Finalize();
}
