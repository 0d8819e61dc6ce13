#!/bin/bash
#SBATCH --job-name=acoll-parallel-split
#SBATCH --nodes=1
#SBATCH --ntasks=192
#SBATCH --exclusive
#SBATCH --time=01:00:00

# Parallel-split alltoall against Open MPI's `tuned` component, on 96 and 192 cores of one node.
# The argument is where OSU is installed, unless that is on PATH. docs/cluster.md says how to submit it.

set -euo pipefail
launcher="srun --mpi=pmix --cpu-bind=cores --distribution=block:block"
output=results/parallel-split-$SLURM_JOB_ID
mkdir -p "$output"

# Without this, another component (han, ucc, hcoll or Open MPI's own acoll) may serve mpi4py's alltoall.
export OMPI_MCA_coll=tuned,basic,libnbc,self

# OSU's own binary, on the library and on acoll's choice.
for ranks in 96 192; do
    acoll osu alltoall --compare --suite osu ${1:+--path "$1"} -n $ranks -m 1:64K --launcher "$launcher" \
        --timeout 140 --json "$output/osu-$ranks.json"
done

# A C program gets the thread level `single`, at which the library is at its fastest.
python benchmarks/sweep.py --launcher "$launcher" \
    --ranks 96 192 --collectives alltoall --timeout 900 --output "$output" \
    -- -m 1:64K --thread-level single --algorithm auto \
    --algorithm parallel_split:factor=2 --algorithm parallel_split:factor=4 --algorithm parallel_split:factor=8

acoll report "$output"/*.json -o "$output/report.html"
