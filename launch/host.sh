#!/usr/bin/env bash
# What each host of a TPU pod does, on a TPU VM or as a GKE container's command. It needs no gcloud.
#   launch/host.sh [--dry-run] setup              installs jaxlesion and JAX for TPUs in .venv
#   launch/host.sh [--dry-run] run --config=...   joins the other hosts and runs, in the foreground
# PYTHON names an interpreter that already has both, and JAXLESION_CLUSTER how the hosts find each other.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

case ${1:-} in
  setup)
    # A TPU VM's own Python is too old, so uv fetches one.
    run python3 -m pip install --quiet --upgrade --target "$root/.uv" uv
    run "$root/.uv/bin/uv" venv --allow-existing --python "$(cat "$root/.python-version")" "$root/.venv"
    run "$root/.uv/bin/uv" pip install --compile-bytecode --python "$root/.venv/bin/python" --editable "$root" "jax[tpu]"
    ;;
  run)
    shift
    become env "JAXLESION_CLUSTER=${JAXLESION_CLUSTER:-auto}" "${PYTHON:-$root/.venv/bin/python}" -m jaxlesion.main "$@"
    ;;
  *) fail "the commands are setup and run." ;;
esac
