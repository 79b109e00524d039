# A cluster that stays until it is deleted, for notebooks. Apply base.yaml first.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: dlong
  labels: {app.kubernetes.io/name: dlong}  # The operator copies it to every pod.
spec:
  scheduler:
    spec:
      <<: &pod
        serviceAccountName: dlong
        securityContext:
          runAsNonRoot: true
          runAsUser: 1000
          fsGroup: 1000
          seccompProfile: {type: RuntimeDefault}
        volumes:
          - {name: tls, secret: {secretName: dlong-tls, defaultMode: 0440}}
      containers:
        - <<: &container
            image: registry.invalid/dlong:TAG  # Built from deployments/Dockerfile.
            envFrom: [{configMapRef: {name: dlong-dask}}]
            volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
            securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          name: scheduler
          args: [dask, scheduler, --protocol=tls, --no-dashboard, "--dashboard-address=127.0.0.1:0"]
          ports: [{name: tcp-comm, containerPort: 8786, protocol: TCP}]
          resources: {requests: {cpu: "1", memory: 4Gi}, limits: {memory: 4Gi}}
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: dlong, dask.org/component: scheduler}
      ports: [{name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}]
  worker:
    replicas: 8
    spec:
      <<: *pod
      containers:
        - <<: *container
          name: worker
          args:
            - dask
            - worker
            - tls://dlong-scheduler:8786  # The address that the operator supplies is tcp://.
            - --name=$(DASK_WORKER_NAME)
            - --nworkers=1
            - --nthreads=2
            - --memory-limit=8GiB
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          resources: {requests: {cpu: "2", memory: 8Gi}, limits: {memory: 8Gi}}
