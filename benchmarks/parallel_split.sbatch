#!/bin/bash
#SBATCH --job-name=acoll-parallel-split
#SBATCH --nodes=1
#SBATCH --ntasks=192
#SBATCH --exclusive
#SBATCH --time=01:00:00

# Parallel-split alltoall against Open MPI's `tuned` component, on 96 and 192 cores of one node.
# Submit it from the repository's root, in an environment whose mpi4py runs on Open MPI:
#
#     sbatch --partition=YOURS benchmarks/parallel_split.sbatch

set -euo pipefail

# Without this, another component (han, ucc, hcoll or Open MPI's own acoll) may serve mpi4py's alltoall.
export OMPI_MCA_coll=tuned,basic,libnbc,self

# Parallel-split exchanges among adjacent ranks, so those should sit on adjacent cores. A C program gets the thread
# level `single`, at which the library is at its fastest.
python benchmarks/sweep.py \
    --launcher "srun --mpi=pmix --cpu-bind=cores --distribution=block:block" \
    --ranks 96 192 --collectives alltoall --timeout 1500 --output "results/parallel-split-$SLURM_JOB_ID" \
    -- -m 1:64K --thread-level single --algorithm auto \
    --algorithm parallel_split:factor=2 --algorithm parallel_split:factor=4 --algorithm parallel_split:factor=8
