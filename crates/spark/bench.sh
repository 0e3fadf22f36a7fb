#!/usr/bin/env bash
# Caches TPC-H lineitem with Spark's own serializer, compressed and not, and with this one. The argument is the scale.
set -euo pipefail
cd "$(dirname "$0")/../.."
crates/spark/build.sh
source crates/spark/common.sh
build_checks

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
python3 -m pip install --quiet --upgrade --target "$out/tpchgen" tpchgen-cli
"$out/tpchgen/bin/tpchgen-cli" parquet --scale-factor "${1:-1}" --tables lineitem --output-dir "$folder"
submit Benchmark --master 'local[2]' --driver-memory 4g --conf spark.log.level=WARN \
    --conf spark.sql.cache.offheap.budget=16g -- "$folder/lineitem.parquet" 2>"$out/bench.log" ||
    { tail -n 100 "$out/bench.log" && false; }
