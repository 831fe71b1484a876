#!/usr/bin/env bash
# Has other tools read the exports: pandas, Polars and DuckDB the Parquet files, with the recipes of docs/exports.md, and
# the reference MCAP reader and a JSON Schema validator the files for Foxglove.
# Needs Python with pandas, pyarrow, polars, duckdb, mcap and jsonschema. Usage: exports.sh [BINARIES]
# shellcheck source=tests/system/lib/common.sh
source "$(dirname "$0")/../lib/common.sh"
cd "$work"
export PATH=$bin:$PATH TZ=Asia/Tokyo
data=$repository/tests/data

cp "$repository/gui/assets/demo.mcap" run.mcap
python3 "$repository/tests/system/files/recipes.py" "$repository/docs/exports.md"

# Usage: same_as_csv FILE TABLE…
same_as_csv() {
    for table in "${@:2}"; do
        for format in csv parquet; do
            tegralens export "$1" --format $format --table "$table" --output "table.$format" --force 2>/dev/null
        done
        echo -n "${1##*/}, $table: "
        python3 "$repository/tests/system/files/parquet_reader.py" table.parquet table.csv
    done
}
same_as_csv run.mcap metrics kernels frames layers processes
same_as_csv "$data/fixtures/loops/llama-cpp.mcap" requests
same_as_csv "$data/golden/1/black-box/0000000003500-a39be6c6782e82af.mcap" kernels
same_as_csv "$data/fixtures/traces/stalled.json.gz" kernels
same_as_csv "$data/jtop/4.3.2.csv" metrics

for file in run.mcap "$data"/fixtures/traces/{stalled,detector}.sqlite.gz "$data/jtop/4.3.2.csv"; do
    tegralens export "$file" --format foxglove --output - 2>/dev/null | cat >foxglove.mcap
    tegralens report "$file" --json >report.json
    echo -n "${file##*/}: "
    python3 "$repository/tests/system/files/foxglove_reader.py" foxglove.mcap report.json
done
fails_with "needs Unix times" tegralens export "$data/tegrastats/tx1.log" --format foxglove --output undated.mcap
