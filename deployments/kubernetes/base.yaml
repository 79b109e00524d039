# What cluster.yaml and job.yaml need, besides the Secret dlong-tls. See docs/clusters.md.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: dlong  # Bind it to a cloud role that may read the genotypes and write the results.
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: dlong-dask
data:
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__DEFAULT_SCHEME: tls
  DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT: 300s  # Pods start in any order.
  DASK_DISTRIBUTED__SCHEDULER__ACTIVE_MEMORY_MANAGER__START: "False"  # Idle workers keep the null model.
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /tls/ca.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /tls/cert.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY: /tls/key.pem
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /tls/cert.pem
  DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY: /tls/key.pem
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /tls/cert.pem
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY: /tls/key.pem
---
# dlong's pods accept connections from each other only. `kubectl port-forward` still works.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dlong
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: dlong}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: dlong}
