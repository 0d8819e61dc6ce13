"""Runs mpi4py's tests in the working directory, and writes each one's outcome to the file PREFIX-RANK.

Usage: mpi4py_outcomes.py PREFIX [MODULE ...]
"""

import os
import sys
import unittest

from mpi4py import MPI


class Outcomes(unittest.TextTestResult):
    def startTest(self, test):
        super().startTest(test)
        self._before = self._counts()

    def stopTest(self, test):
        super().stopTest(test)
        changed = [kind for kind, count in self._counts().items() if count > self._before[kind]]
        with open(f"{sys.argv[1]}-{MPI.COMM_WORLD.rank}", "a", encoding="utf-8") as file:
            print(test.id(), ",".join(changed) or "passed", file=file)

    def _counts(self):
        kinds = ("failures", "errors", "skipped", "expectedFailures", "unexpectedSuccesses")
        return {kind: len(getattr(self, kind)) for kind in kinds}


if __name__ == "__main__":
    sys.modules.update(cupy=None, numba=None)  # As mpi4py's own runner does.
    sys.path.insert(0, os.getcwd())
    loader = unittest.defaultTestLoader
    suite = loader.loadTestsFromNames(sys.argv[2:]) if sys.argv[2:] else loader.discover(os.getcwd())
    unittest.TextTestRunner(resultclass=Outcomes).run(suite)
