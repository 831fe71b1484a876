"""Reads a Parquet export with three libraries, and holds each cell to the CSV export of the same table.

Usage: parquet_reader.py PARQUET CSV
"""

import json
import sys

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

parquet, csv = sys.argv[1:]
table = pq.read_table(parquet)
texts = pl.read_csv(csv, infer_schema=False)
units = json.loads(table.schema.metadata[b"units"])

assert pl.read_parquet(parquet).equals(pl.from_arrow(table))
assert pl.from_arrow(duckdb.read_parquet(parquet).to_arrow_table().cast(table.schema)).equals(pl.from_arrow(table))
assert pd.read_parquet(parquet).shape == table.shape and table.num_rows == texts.height > 0
assert ["start_s" if name == "start_ns" else name for name in table.column_names] == [
    name for name in texts.columns if name != "wall_clock"
]

for name, found in pl.from_arrow(table).to_dict().items():
    if name == "start_ns":
        wanted = texts["start_s"].str.replace(".", "", literal=True).cast(pl.Int64)
    elif name == "at":
        assert pa.types.is_timestamp(table.schema.field(name).type)
        wanted = texts[name].str.to_datetime(time_unit="us", time_zone=found.dtype.time_zone)
    elif found.dtype == pl.Boolean:
        wanted = texts[name] == "true"
    else:
        wanted = texts[name].cast(found.dtype)
    assert found.equals(wanted), f"the column {name} differs"
    assert name in units or not (name.endswith(("_ns", "_s", "bytes")) or "." in name), f"{name} has no unit"
    assert found.dtype.is_numeric() or name not in units, f"{name} has a unit and no numbers"
print(f"ok {table.num_rows} rows of {table.num_columns} columns")
