"""Under `acoll run`, a program that isn't Python's has its own arguments, streams, signals and exit code."""

import signal
import subprocess

import pytest
from dropin.building import ACOLL, job
from launch import UNDER_ASAN, environment, run


def both_ways(*words, env=None, **options):
    if UNDER_ASAN:
        pytest.skip("a sanitized acoll can't start in a bare environment")
    env = {name: environment()[name] for name in ("PATH", "PYTHONPATH")} | {"LANG": "C"} | (env or {})
    options |= {"capture_output": True, "env": env, "timeout": 60}
    theirs, ours = (subprocess.run([*how, *words], **options) for how in ((), ACOLL))
    assert (ours.returncode, ours.stdout, ours.stderr) == (theirs.returncode, theirs.stdout, theirs.stderr)
    return ours


def test_arguments_streams_and_the_exit_code():
    arguments = ["--profile", "two words", "", "-h", "--", b"\xff"]
    done = both_ways("sh", "-c", 'printf "[%s]" "$@"; cat >&2; exit 7', "sh", *arguments, input=b"given\n")
    assert (done.returncode, done.stdout, done.stderr) == (7, b"[--profile][two words][][-h][--][\xff]", b"given\n")


def test_signals():
    assert b"SigIgn" in both_ways("grep", "^Sig[BI]", "/proc/self/status").stdout
    assert both_ways("sh", "-c", "kill -TERM $$").returncode == -signal.SIGTERM


def test_it_gets_no_file_and_no_variable_of_pythons():
    both_ways("ls", "/proc/self/fd")
    assert (
        b"LANG=C"
        in both_ways("sh", "-c", "unset LD_PRELOAD ASAN_OPTIONS _ACOLL_RULES _ACOLL_RULES1; env | sort").stdout
    )


def test_with_acoll_disable_it_gets_nothing_of_acolls():
    assert b"libacoll" not in both_ways("env", env={"ACOLL_DISABLE": "1"}).stdout


def compiled(folder, source, *flags):
    (folder / "program.c").write_text(source)
    if run(["cc", *flags, "program.c", "-o", "program"], cwd=folder).returncode:
        pytest.skip(f"cc can't link with {flags}")
    return folder / "program"


OWN_MPI = '#include <stdio.h>\nint MPI_Init(void) { return puts("<ran>") < 0; }\nint main(void) { return MPI_Init(); }'


@pytest.mark.parametrize("flags", [[], ["-static"]])
def test_one_with_a_static_mpi_runs_unchanged_after_one_notice(tmp_path, flags):
    output = job(2, *ACOLL, compiled(tmp_path, OWN_MPI, *flags)).stdout
    assert (output.count("<ran>"), output.count("linked in statically")) == (2, 1)


UNKNOWN_MPI = """
#include <stdio.h>
int PMPI_Initialized(int *flag) { return *flag = 1, 0; }
int PMPI_Init(void) { return 0; }
int PMPI_Barrier(long comm) { return printf("<%ld>", comm) < 0; }
int MPI_Init(void) __attribute__((weak, alias("PMPI_Init")));
int MPI_Barrier(long) __attribute__((weak, alias("PMPI_Barrier")));
"""


def test_so_does_one_with_an_unknown_mpi(tmp_path):
    library = compiled(tmp_path, UNKNOWN_MPI, "-shared", "-fPIC").rename(tmp_path / "libothermpi.so")
    source = "int MPI_Init(void), MPI_Barrier(long); int main(void) { return MPI_Init() || MPI_Barrier(5); }"
    output = job(2, *ACOLL, compiled(tmp_path, source, "-Wl,--no-as-needed", library)).stdout
    assert (output.count("<5>"), output.count("can't use this MPI library"), output.count("acoll")) == (2, 1, 1), output


def test_one_with_the_address_sanitizer_starts(tmp_path):
    assert both_ways(compiled(tmp_path, "int main(void) { return 5; }", "-fsanitize=address")).returncode == 5
