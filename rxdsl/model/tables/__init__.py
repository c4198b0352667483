"""Data tables from CSV, TSV and workbook files, as people save them."""

from rxdsl.model.tables.reader import read_table
from rxdsl.model.tables.table import Table

__all__ = ["Table", "read_table"]
