#!/usr/bin/env bash
# A Cloud TPU pod (v4 to v6e), through queued resources.
#   launch/tpu.sh [--dry-run] create | setup | run ARGS | logs | stop | resume ARGS | delete
# ARGS are jaxlesion's, with --workdir=gs://..., since a pod's disks go when it does.
# TPU_NAME, ZONE and PROJECT name the pod. ACCELERATOR_TYPE, RUNTIME_VERSION and SPOT=1 describe a new one.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

action=${1:-}
[[ $action =~ ^(create|setup|run|logs|stop|resume|delete)$ ]] ||
  fail "the commands are create, setup, run, logs, stop, resume and delete."
shift
if [ -z "${TPU_NAME:-}" ] || [ -z "${ZONE:-}" ] || [ -z "${PROJECT:-}" ]; then
  fail "set TPU_NAME, ZONE and PROJECT."
fi
place=("--zone=$ZONE" "--project=$PROJECT")

on_all() { run gcloud compute tpus tpu-vm ssh "$TPU_NAME" "${place[@]}" --worker=all "--command=$1"; }

# Empty if there is no such resource. A failure to ask is an error, so it never passes for a preemption.
state() {
  gcloud compute tpus queued-resources list "${place[@]}" "--format=value(name.basename(),state.state)" |
    awk -v name="$TPU_NAME" '$1 == name { print $2 }'
}

need_description() {
  if [ -z "${ACCELERATOR_TYPE:-}" ] || [ -z "${RUNTIME_VERSION:-}" ]; then
    fail "set ACCELERATOR_TYPE and RUNTIME_VERSION, such as v5litepod-16 and v2-alpha-tpuv5-lite."
  fi
}

need_bucket() {
  [[ " $* " =~ \ --workdir[=\ ]gs:// ]] || fail "give --workdir=gs://BUCKET/FOLDER, or a preemption loses the run."
}

pause() {
  echo "$TPU_NAME is $1" >&2
  sleep "${POLL_SECONDS:-30}"
}

await() {
  is_dry && return
  local now
  while now=$(state) || exit; [ "$now" != ACTIVE ]; do
    [[ $now =~ ^(|FAILED|SUSPEND.*|DELETING)$ ]] && fail "$TPU_NAME is ${now:-gone}. Try resume."
    pause "$now"
  done
}

create() {
  local spot=()
  [ "${SPOT:-0}" = 0 ] || spot=(--spot)
  run gcloud compute tpus queued-resources create "$TPU_NAME" "${place[@]}" "--node-id=$TPU_NAME" \
    "--accelerator-type=$ACCELERATOR_TYPE" "--runtime-version=$RUNTIME_VERSION" ${spot[@]+"${spot[@]}"}
  await
}

setup() {
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  run tar -czf "$scratch/jaxlesion.tgz" -C "$root" --exclude=__pycache__ \
    jaxlesion configs launch .python-version pyproject.toml README.md LICENSE
  run gcloud compute tpus tpu-vm scp "$scratch/jaxlesion.tgz" "$TPU_NAME:" "${place[@]}" --worker=all
  on_all "mkdir -p jaxlesion && tar -xzf jaxlesion.tgz -C jaxlesion && jaxlesion/launch/host.sh setup"
}

# The lock is held for as long as the run lives, so a second start changes nothing.
start() {
  local job
  job=$(quoted sh -c 'echo $$ >run.pid && exec launch/host.sh run "$@"' sh "$@")
  on_all "cd jaxlesion && exec 9>run.lock && if flock -n 9; then nohup $job >>run.log 2>&1 </dev/null & else echo A run is already going.; fi"
}

# The API refuses while a resource is between states. --force is what lets an ACTIVE one go.
is_deletable() { [[ $1 =~ ^(ACCEPTED|WAITING_FOR_RESOURCES|ACTIVE|SUSPENDED|FAILED)$ ]]; }

delete() {
  local now=ACTIVE tried=""
  while is_dry || now=$(state) || exit; [ -n "$now" ]; do
    if is_deletable "$now"; then
      # A refusal is worth another try only if the state had moved on since it was read.
      [ "$now" != "$tried" ] || fail "$TPU_NAME could not be deleted, and may still cost money."
      tried=$now
      if run gcloud compute tpus queued-resources delete "$TPU_NAME" "${place[@]}" --force --quiet; then
        return
      fi
    else
      tried=""
      pause "$now, and cannot be deleted yet"
    fi
  done
}

case $action in
  create) need_description; create ;;
  setup) setup ;;
  run) need_bucket "$@"; start "$@" ;;
  logs) on_all "tail -n 50 -F jaxlesion/run.log" ;;
  stop) on_all "cd jaxlesion && { flock -n run.lock true || xargs kill -TERM <run.pid; }" ;;
  delete) delete ;;
  resume)
    need_bucket "$@"
    now=SUSPENDED
    is_dry || now=$(state)
    if [[ $now =~ ^(|FAILED|SUSPEND.*|DELETING)$ ]]; then
      need_description
      delete
      create
      setup
    elif [ "$now" != ACTIVE ]; then
      await
      setup
    fi
    start "$@"
    ;;
esac
