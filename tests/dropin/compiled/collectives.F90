! Collectives by each of Fortran's three bindings. It stops with a code if a result is wrong.
program collectives
#if BINDING == 2008
  use mpi_f08
#elif BINDING == 90
  use mpi
#endif
  implicit none
#if BINDING == 77
  include 'mpif.h'
#endif
#if BINDING == 2008
  type(MPI_Request) :: request
#else
  integer :: request
#endif
  interface
    integer function served() bind(C)
    end function
  end interface
  integer :: rank, level, e, one(1), both(2), swapped(2)
  double precision :: total(3)
  complex :: z(1)
  logical :: flag(1)
  real, asynchronous :: late(2)
  character(len=5) :: word

  call MPI_Init_thread(MPI_THREAD_MULTIPLE, level, e)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPI_Barrier(MPI_COMM_WORLD, e)
  total = rank + 1
  call MPI_Allreduce(MPI_IN_PLACE, total, 3, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, e)
  if (any(total /= 3)) stop 11
  one = rank + 5
  call MPI_Allgatherv(one, 1, MPI_INTEGER, both, [1, 1], [1, 0], MPI_INTEGER, MPI_COMM_WORLD, e)
  if (any(both /= [6, 5])) stop 12
  call MPI_Alltoallw(both, [1, 1], [0, 4], [MPI_INTEGER, MPI_INTEGER], swapped, [1, 1], [0, 4], &
                     [MPI_INTEGER, MPI_INTEGER], MPI_COMM_WORLD, e)
  if (any(swapped /= 6 - rank)) stop 13
  z = cmplx(0, rank + 1)
  call MPI_Allreduce(MPI_IN_PLACE, z, 1, MPI_COMPLEX, MPI_PROD, MPI_COMM_WORLD, e)
  if (z(1) /= -2) stop 14
  call MPI_Allreduce(MPI_IN_PLACE, one, 1, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD, e)
  if (one(1) /= 6) stop 15
  word = merge('hello', 'other', rank == 1)
  call MPI_Bcast(word, 5, MPI_CHARACTER, 1, MPI_COMM_WORLD, e)
  if (word /= 'hello') stop 16
  late = rank + 1
  call MPI_Iallreduce(MPI_IN_PLACE, late, 2, MPI_REAL, MPI_MIN, MPI_COMM_WORLD, request, e)
  call MPI_Wait(request, MPI_STATUS_IGNORE, e)
  if (any(late /= 1)) stop 17
  print '(a, i0, a)', '<', served(), ' served>'

  ! Compilers differ on the bits of .true., which only the library knows.
  flag = rank == 1
  call MPI_Allreduce(MPI_IN_PLACE, flag, 1, MPI_LOGICAL, MPI_LOR, MPI_COMM_WORLD, e)
  if (.not. flag(1)) stop 18
  call MPI_Finalize(e)
end program
