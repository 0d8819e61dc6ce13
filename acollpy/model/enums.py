"""Names whose numbers C and Python share. The extension's build makes C's enums of them."""

# "other" travels as bytes, and has no reduction kernels.
ELEMENTS = (
    *("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "longdouble", "complex64", "complex128", "clongdouble"),
    "other",
)
# "other" is any operation that only the MPI library can apply.
OPERATIONS = ("SUM", "PROD", "MIN", "MAX", "LAND", "LOR", "LXOR", "BAND", "BOR", "BXOR", "AVG", "other")
# A lower-case call has mpi4py's other builtin ones too.
OBJECT_OPERATIONS = (*OPERATIONS, "MAXLOC", "MINLOC", "REPLACE", "NO_OP")
# A call that used several counts under the last.
TRANSPORTS = ("local", "segment", "mapped", "xpmem", "cma", "mpi")
# The steps and the buffers of a lowered schedule.
VERBS = ("send", "receive", "wait", "copy", "reduce")
BUFFERS = ("input", "output", "scratch")
# How the engine runs an algorithm.
METHODS = ("library", "shm", "direct", "linear", "schedule", "node_aware", "neighbors")
# What is known of a rule, a bit for each: see runtime/rules.py.
RULE_FLAGS = ("host", "cuda", "forced", "given", "adapts", "avoids_cma")
# The kinds of the engine's errors. With "host", Python has raised already.
ERRORS = ("none", "other", "mismatch", "peer_lost", "timeout", "value", "table", "memory", "host")
