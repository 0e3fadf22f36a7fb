#!/usr/bin/env bash
# Builds the wheel, installs it in a new environment outside the checkout, and runs the tests, ruff and mypy.
# OFFHEAP_PROFILE=dev builds sooner, and tests more slowly.
set -euo pipefail
cd "$(dirname "$0")"
package=$PWD
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT
export PYTHONDONTWRITEBYTECODE=1

python3 -m venv "$outside/env"
export PATH=$outside/env/bin:$PATH
MATURIN_PEP517_ARGS="--profile ${OFFHEAP_PROFILE:-release}" pip wheel --quiet --no-deps --wheel-dir "$outside" .
cd "$outside"
pip install --quiet --no-index offheap-*-abi3-*.whl
python -c 'import offheap; store = offheap.Store("1MiB"); store.put("key", b"value"); assert store.get("key") == b"value"'

pip install --quiet --no-compile cloudpickle 'duckdb~=2.0.1' 'mypy~=2.5.0' 'pandas~=3.1.2' 'polars~=2.2.0' 'pyarrow~=27.0' \
    pytest pytest-timeout 'ruff~=0.17.8'
pytest --quiet -p no:cacheprovider --timeout 600 "$package/tests" "$@"
ruff check --no-cache "$package"
ruff format --no-cache --check "$package"
mypy --config-file "$package/pyproject.toml" "$package/python/offheap" "$package/bench.py"
python -m mypy.stubtest --mypy-config-file "$package/pyproject.toml" offheap._native
