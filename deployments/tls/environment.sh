# Make every Dask process of this shell, dlong included, use the certificates in a folder,
# and serve no web page.
#
#     source environment.sh FOLDER
dlong_tls=$(cd "$1" && pwd)
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__DEFAULT_SCHEME=tls
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE=$dlong_tls/ca.pem
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$dlong_tls/cert.pem"
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$dlong_tls/key.pem"
done
export DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES='[]' DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'
# Idle workers keep the null model.
export DASK_DISTRIBUTED__SCHEDULER__ACTIVE_MEMORY_MANAGER__START=False
# Dask opens an HTTP port whatever it is told, by default on every interface.
dask_flags=(--protocol tls --no-dashboard --dashboard-address 127.0.0.1:0)
