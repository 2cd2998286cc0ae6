#!/usr/bin/env bash
# Runs Python in the project's own virtual environment, which it sets up on first use.
#   launch/local.sh -m jaxlesion.main --config=configs/demo.py
#   launch/local.sh -m pytest
# PYTHON picks the interpreter, VENV the environment's folder, and EXTRAS the extras to install.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${VENV:-$root/.venv}
python=${PYTHON:-python$(cat "$root/.python-version")}
extras=${EXTRAS:-test}
stamp=$venv/installed-$extras.toml

if ! cmp -s "$root/pyproject.toml" "$stamp"; then
  echo "Setting up $venv" >&2
  if [ ! -x "$venv/bin/python" ]; then
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 14) and "jaxlesion needs Python 3.14 or newer. Name one with PYTHON=.")'
    "$python" -m venv "$venv"
  fi
  # uv installs these packages in seconds, where pip takes minutes.
  "$venv/bin/python" -m pip install --quiet uv >&2
  "$venv/bin/python" -m uv pip install --quiet --compile-bytecode --python "$venv/bin/python" --editable "${root}[$extras]" >&2
  if [[ $extras =~ test|onnx ]]; then
    "$venv/bin/python" -m uv pip install --quiet --python "$venv/bin/python" --no-deps jax2onnx >&2
  fi
  cp "$root/pyproject.toml" "$stamp"
fi
exec "$venv/bin/python" "$@"
