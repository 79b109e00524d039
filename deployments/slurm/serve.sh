#!/usr/bin/env bash
# Keep a cluster for a notebook: a scheduler on this machine, and one-core workers as a job array.
# Ctrl-C ends both.
#
#     [WORKERS=16] [MEMORY=4G] [PORT=8786] [INTERFACE=ib0] serve.sh CERTIFICATES
#
# CERTIFICATES is a folder from tls/make-certificates.sh that the nodes can see. The workers' logs
# and scheduler.json go there too. sbatch reads SBATCH_PARTITION, SBATCH_ACCOUNT and
# SBATCH_TIMELIMIT from the environment.
set -euo pipefail
source "$(dirname "$0")/../tls/environment.sh" "${1:?Give the folder of certificates.}"
dask_flags+=(--scheduler-file "$dlong_tls/scheduler.json" ${INTERFACE:+--interface "$INTERFACE"})
rm -f "$dlong_tls/scheduler.json"

workers=$(sbatch --parsable --job-name dlong-worker --array "1-${WORKERS:-16}" --cpus-per-task 1 \
    --mem "${MEMORY:-4G}" --output "$dlong_tls/worker-%a.log" /dev/stdin "${dask_flags[@]}" << 'JOB'
#!/usr/bin/env bash
exec dask worker "$@" --nthreads 1 --memory-limit "${SLURM_MEM_PER_NODE}MiB" --death-timeout 60
JOB
)
trap 'scancel "${workers%%;*}"; kill $(jobs -p) 2> /dev/null || true; wait' EXIT
dask scheduler "${dask_flags[@]}" --port "${PORT:-8786}" &
wait
