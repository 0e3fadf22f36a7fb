import os
import pathlib
import random
import subprocess
import sys
import tempfile
import textwrap

import numpy as np
import pyarrow as pa

MIB = 1 << 20


def noise(rows, seed=0):
    """16 bytes a row, of which 8 cannot be compressed."""
    values = np.random.default_rng(seed).integers(0, 2**63, rows)
    return pa.table({"id": np.arange(seed * rows, (seed + 1) * rows), "noise": values})


def figures(store, name="table"):
    [found] = [table for table in store.report().to_dict()["datasets"] if name in (table["id"] or "").split("#")[0]]
    return found


def is_empty(store):
    report = store.report().to_dict()
    return report["datasets"] == [] and report["disk_bytes"] == 0


def in_batches(table, sizes, seed=0):
    """The table as a stream that is not a pyarrow reader, cut at random."""
    choose, start, batches = random.Random(seed).choice, 0, []
    while start < len(table):
        size = choose(sizes)
        batches += table.slice(start, size).to_batches()
        start += size
    return pa.Table.from_batches(batches, table.schema)


def resident(name):
    with open("/proc/self/status") as lines:
        [line] = [line for line in lines if line.startswith(name)]
    return int(line.split()[1]) * 1024


def damage(folder):
    for file in folder.rglob("*"):
        if file.suffix in (".spill", ".region") and file.stat().st_size:
            file.write_bytes(bytes(file.stat().st_size))


def run(program, *arguments, returncode=0):
    """Runs a program in an interpreter of its own, and gives what it printed."""
    environment = os.environ | {"PYTHONPATH": os.path.dirname(__file__)}
    # DuckDB takes `python -c` for a person at a prompt, and prints a progress bar during a slow query.
    with tempfile.TemporaryDirectory() as folder:
        script = pathlib.Path(folder, "program.py")
        script.write_text(textwrap.dedent(program))
        command = [sys.executable, script, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)
    assert done.returncode == returncode, done.stdout + done.stderr
    return done.stdout + done.stderr
