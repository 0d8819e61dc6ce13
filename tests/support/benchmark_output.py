"""Output of OSU and IMB, with numbers that tell the columns apart."""

OSU = """
# OSU MPI All-to-All Personalized Exchange Latency Test v7.2
# Datatype: MPI_INT.
# Size       Avg Latency(us)   Min Latency(us)   Max Latency(us)  Iterations
4                      12.50             11.25             13.75        1000
8                      22.50             21.25             23.75        1000
"""
IMB = """#    Intel(R) MPI Benchmarks 2021.7, MPI-1 part
# MPI_Datatype                   :   MPI_BYTE
# MPI_Datatype for reductions    :   MPI_FLOAT
# Benchmarking PingPong
# #processes = 2
       #bytes #repetitions      t[usec]   Mbytes/sec
            1         1000         0.30         3.33
# Benchmarking Reduce_scatter_block
# #processes = 4
# ( 4 additional processes waiting in MPI_Barrier)
       #bytes #repetitions  t_min[usec]  t_max[usec]  t_avg[usec]
           16          500         1.00         3.00         2.00
# Benchmarking Barrier
# #processes = 8
 #repetitions  t_min[usec]  t_max[usec]  t_avg[usec]
         1000         4.00         6.00         5.00
"""
