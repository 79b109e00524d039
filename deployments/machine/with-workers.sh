#!/usr/bin/env bash
# Run a dlong command on one large machine, with a worker process for each core.
# Processes do not share Python's lock, and one that runs out of memory is replaced.
#
#     [WORKERS=64] with-workers.sh run --geno cohort.vcz --pheno visits.tsv ... -o out
#
# Everything listens on loopback, with TLS, since other users can reach loopback too.
set -euo pipefail
tls=$(dirname "$0")/../tls
folder=$(mktemp -d)
trap 'kill $(jobs -p) 2> /dev/null || true; wait; rm -rf "$folder"' EXIT

"$tls/make-certificates.sh" "$folder/tls"
source "$tls/environment.sh" "$folder/tls"
export DASK_LOGGING__DISTRIBUTED=error
dask_flags+=(--host 127.0.0.1 --scheduler-file "$folder/scheduler.json")

# nproc would obey these, which are often set to 1.
cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
if [[ ! ${WORKERS:=$cores} =~ ^[1-9][0-9]*$ ]]; then
    echo "WORKERS must be a number of processes, not $WORKERS." >&2
    exit 2
fi

dask scheduler "${dask_flags[@]}" --port 0 &
dask worker "${dask_flags[@]}" --nworkers "$WORKERS" --nthreads 1 \
    --local-directory "$folder" --death-timeout 60 &
dlong "$@" --scheduler-file "$folder/scheduler.json"
