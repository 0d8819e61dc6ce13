"""Builds the extension, which needs 64-bit Linux. Elsewhere the package hands every call to the MPI library."""

import sys

from setuptools import setup

if sys.platform == "linux" and sys.maxsize > 2**32:
    setup(cffi_modules=["cext/build_ffi.py:ffibuilder"], options={"bdist_wheel": {"py_limited_api": "cp311"}})
else:
    setup()
