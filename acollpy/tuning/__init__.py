"""Tuning tables: which algorithm serves which call."""

from acollpy.tuning.native import to_json
from acollpy.tuning.reader import load, loads
from acollpy.tuning.shipped import builtin
from acollpy.tuning.store import add, saved, saved_path
from acollpy.tuning.table import Rule, Table

__all__ = ["Rule", "Table", "add", "builtin", "load", "loads", "saved", "saved_path", "to_json"]
