"""Measures offheap against Vortex, Polars and DuckDB on TPC-H lineitem. Each row is against the peer's best set-up.

It needs: pip install ./crates/python duckdb polars pyarrow tpchgen-cli vortex-data
"""

import argparse
import collections
import datetime
import functools
import itertools
import json
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeAlias

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import vortex
import vortex.expr as vx

import offheap

Setups: TypeAlias = dict[str, Callable[[], Any]]

AIMS = {
    "size_vortex": 1.05,
    "size_duckdb": 1.2,
    "fill_vortex": 2,
    "read_vortex": 1.5,
    "q6_vortex": 2,
    "polars_q6_parquet": 3,
    "duckdb_q6_parquet": 2,
}
FIRST_DAY, END_DAY = datetime.date(1994, 1, 1), datetime.date(1995, 1, 1)
LEAST, MOST, QUANTITY = Decimal("0.05"), Decimal("0.07"), Decimal("24.00")
Q6_COLUMNS = ["l_extendedprice", "l_discount"]
Q6_TESTS = [
    ("l_shipdate", ">=", FIRST_DAY),
    ("l_shipdate", "<", END_DAY),
    ("l_discount", ">=", LEAST),
    ("l_discount", "<=", MOST),
    ("l_quantity", "<", QUANTITY),
]
Q6_SQL = f"""SELECT sum(l_extendedprice * l_discount) FROM {{}} WHERE l_shipdate >= DATE '{FIRST_DAY}'
    AND l_shipdate < DATE '{END_DAY}' AND l_discount BETWEEN {LEAST} AND {MOST} AND l_quantity < {QUANTITY}"""


class Results:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        if not as_json:
            print(f"{'name':20}{'ours':>10}{'peer':>10}  unit{'ratio':>8}  {'aim':14}the peer's best set-up")

    def add(self, name: str, ours: float, peers: dict[str, float], unit: str) -> None:
        best = min(peers, key=peers.__getitem__)
        peer, ratio = peers[best], peers[best] / ours
        if self._as_json:
            print(json.dumps({"name": name, "ours": ours, "peer": peer, "unit": unit, "ratio": ratio}), flush=True)
        else:
            aim = "" if name not in AIMS else f"{AIMS[name]}{', missed' if ratio < AIMS[name] else ''}"
            print(f"{name:20}{ours:10.1f}{peer:10.1f}  {unit:4}{ratio:8.2f}  {aim:14}{best}", flush=True)

    def race(
        self,
        name: str,
        ours: Callable[[], Any],
        peers: Setups,
        rounds: int,
        is_right: Callable[..., bool],
        runs_a_turn: int = 1,
    ) -> None:
        """They take turns, for one round whose answers are checked and then for those that count.

        The last run of a turn is the one that counts. If a turn has several, its first gets a row too.
        """
        times: dict[tuple[str, int], list[float]] = collections.defaultdict(list)
        for round, (setup, run), turn in itertools.product(
            range(rounds + 1), {"ours": ours, **peers}.items(), range(runs_a_turn)
        ):
            started = time.perf_counter()
            answer = run()
            times[setup, turn].append(1000 * (time.perf_counter() - started))
            if round == turn == 0 and not is_right(answer):
                sys.exit(f"{name}: {setup} gave a wrong answer")
            del answer
        for turn, row in ({0: f"{name}/first"} | {runs_a_turn - 1: name}).items():
            medians = {setup: statistics.median(times[setup, turn][1:]) for setup in ["ours", *peers]}
            self.add(row, medians.pop("ours"), medians, "ms")


def equals(expected: pa.Table) -> Callable[[pa.Table], bool]:
    return lambda found: bool(found.cast(expected.schema).equals(expected))


def against_vortex(results: Results, source: pa.Table, store: offheap.Store, folder: Path, threads: int) -> None:
    # The caller's thread works too.
    vortex.set_worker_threads(max(threads - 1, 1))
    path, pool = str(folder / "lineitem.vortex"), ThreadPoolExecutor(threads)
    kept: dict[str, Any] = {}

    def compress() -> None:
        kept["arrays"] = list(
            pool.map(lambda batch: vortex.compress(vortex.array(pa.table(batch))), source.to_batches())
        )

    fills: Setups = {"a file": lambda: vortex.io.write(source, path), "arrays in memory": compress}
    results.race("fill_vortex", lambda: store.cache(source, name="lineitem"), fills, 3, lambda _: True)
    table, arrays = store.table("lineitem"), kept["arrays"]
    sizes = {"a file": os.path.getsize(path) / 1e6, "arrays in memory": sum(array.nbytes for array in arrays) / 1e6}
    results.add("size_vortex", megabytes(store), sizes, "MB")

    def reads(columns: list[str] | None, filter: Any) -> Setups:
        def from_array(array: Any) -> pa.Table:
            selected = array if columns is None else array.apply(vx.select(columns)).filter(array.apply(filter))
            return selected.to_arrow_table()

        file, mapped = vortex.open(path), vortex.open(path, memory_map=True)
        return {
            "a file": lambda: file.to_arrow(columns, expr=filter).read_all(),
            "a mapped file": lambda: mapped.to_arrow(columns, expr=filter).read_all(),
            "arrays in memory": lambda: pa.concat_tables(pool.map(from_array, arrays)),
        }

    # Two thirds of a read can go to page faults, unless its allocator still has the pages of the one before.
    results.race("read_vortex", lambda: pa.table(table), reads(None, None), 7, equals(source), runs_a_turn=3)
    day, discount = vx.column("l_shipdate"), vx.column("l_discount")
    least, most, quantity = (vx.literal(vortex.decimal(precision=15, scale=2), n) for n in (LEAST, MOST, QUANTITY))
    tests = [day >= FIRST_DAY, day < END_DAY, discount >= least, discount <= most, vx.column("l_quantity") < quantity]
    expected = source.select([*Q6_COLUMNS, "l_shipdate", "l_quantity"]).filter(pq.filters_to_expression(Q6_TESTS))
    peers, is_right = reads(Q6_COLUMNS, vx.and_collect(tests)), equals(expected.select(Q6_COLUMNS))
    results.race("q6_vortex", lambda: pa.table(table.scan(Q6_COLUMNS, Q6_TESTS)), peers, 41, is_right)


def megabytes(store: offheap.Store) -> float:
    """All that is charged to the budget, bookkeeping included."""
    return float(store.report().to_dict()["storage_bytes"] / 1e6)


def parquet_files(source: pa.Table, folder: Path) -> dict[str, Path]:
    frame, files = pl.DataFrame(source), {}
    for codec in "uncompressed", "snappy", "zstd":
        for writer in "Polars", "DuckDB":
            path = files[f"{codec}, written by {writer}"] = folder / f"{writer}-{codec}.parquet"
            if writer == "Polars":
                frame.write_parquet(path, compression=codec)
            else:
                duckdb.execute(f"COPY (FROM source) TO ? (FORMAT parquet, COMPRESSION {codec})", [str(path)])
    return files


def in_polars(results: Results, source: pa.Table, store: offheap.Store, files: dict[str, Path]) -> None:
    def q6(frame: pl.LazyFrame, engine: Any = "auto") -> Any:
        passed = frame.filter(
            pl.col("l_shipdate").is_between(FIRST_DAY, END_DAY, closed="left"),
            pl.col("l_discount").is_between(pl.lit(LEAST), pl.lit(MOST)),
            pl.col("l_quantity") < QUANTITY,
        )
        return passed.select((pl.col("l_extendedprice") * pl.col("l_discount")).sum()).collect(engine=engine).item()

    def on_each_engine(frames: dict[str, pl.LazyFrame]) -> Setups:
        engines = "in-memory", "streaming"
        return {f"{name}, {e}": functools.partial(q6, frame, e) for name, frame in frames.items() for e in engines}

    frame = pl.DataFrame(source)
    ours, expected = functools.partial(q6, store.table("lineitem").to_polars()), q6(frame.lazy())
    on_files = on_each_engine({name: pl.scan_parquet(path) for name, path in files.items()})
    results.race("polars_q6_parquet", ours, on_files, 9, expected.__eq__)
    results.race("polars_q6_memory", ours, on_each_engine({"a DataFrame": frame.lazy()}), 15, expected.__eq__)
    # Polars' estimate of its own size leaves out the views of its strings.
    results.add("polars_size_memory", megabytes(store), {"a DataFrame": pa.table(frame).nbytes / 1e6}, "MB")


def in_duckdb(results: Results, source: pa.Table, store: offheap.Store, files: dict[str, Path], folder: Path) -> None:
    def filled(attach: str) -> Any:
        connection = duckdb.connect(config={"threads": pl.thread_pool_size()})
        connection.register("source", source)
        connection.execute(f"ATTACH {attach}; USE own; CREATE TABLE lineitem AS FROM source; CHECKPOINT own")
        return connection

    def q6(connection: Any, table: str) -> Callable[[], Any]:
        return lambda: connection.sql(Q6_SQL.format(table)).fetchall()

    def quoted(path: Path) -> str:
        return "'" + str(path).replace("'", "''") + "'"

    database = folder / "lineitem.duckdb"
    connection = filled(f"{quoted(database)} AS own (STORAGE_VERSION 'latest')")
    [(size,)] = connection.sql(
        "SELECT used_blocks * block_size FROM pragma_database_size() WHERE used_blocks"
    ).fetchall()
    results.add("size_duckdb", megabytes(store), {"the used blocks of its file": size / 1e6}, "MB")
    connection.execute("SET parquet_metadata_cache = true")
    connection.register("cached", store.table("lineitem").to_pyarrow_dataset())
    ours, expected = q6(connection, "cached"), q6(connection, "source")()
    on_files = {name: q6(connection, quoted(path)) for name, path in files.items()}
    results.race("duckdb_q6_parquet", ours, on_files, 15, expected.__eq__)
    own = filled("':memory:' AS own (COMPRESS)")
    [(size,)] = own.sql("SELECT sum(memory_usage_bytes) FROM duckdb_memory()").fetchall()
    results.race("duckdb_q6_memory", ours, {"a compressed table": q6(own, "lineitem")}, 15, expected.__eq__)
    results.add("duckdb_size_memory", megabytes(store), {"a compressed table": size / 1e6}, "MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--json", action="store_true", help="print each row as a line of JSON")
    arguments = parser.parse_args()
    # Everything gets as many threads as Polars has, which POLARS_MAX_THREADS sets.
    threads = pl.thread_pool_size()
    pa.set_cpu_count(threads)
    with (
        tempfile.TemporaryDirectory() as path,
        offheap.Store(f"{2 * arguments.scale + 1}GiB", threads=threads) as store,
    ):
        folder, generator = Path(path), Path(sysconfig.get_path("scripts")) / "tpchgen-cli"
        options = [f"--scale-factor={arguments.scale}", "--tables=lineitem", f"--output-dir={folder}"]
        subprocess.run([generator, "parquet", *options], check=True, stdout=subprocess.DEVNULL)
        source, results = pq.read_table(folder / "lineitem.parquet"), Results(arguments.json)
        against_vortex(results, source, store, folder, threads)
        files = parquet_files(source, folder)
        in_polars(results, source, store, files)
        in_duckdb(results, source, store, files, folder)


if __name__ == "__main__":
    main()
