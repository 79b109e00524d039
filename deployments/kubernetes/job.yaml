# One run, on a cluster that ends with it. Apply base.yaml first.
# To resume, delete the job and apply it again.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: dlong-run
  labels: {app.kubernetes.io/name: dlong}  # The operator copies it to every pod.
spec:
  cluster:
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
          selector: {dask.org/cluster-name: dlong-run, dask.org/component: scheduler}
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
                - tls://dlong-run-scheduler:8786  # The address that the operator supplies is tcp://.
                - --name=$(DASK_WORKER_NAME)
                - --nworkers=1
                - --nthreads=2
                - --memory-limit=8GiB
                - --no-dashboard
                - --dashboard-address=127.0.0.1:0
              resources: {requests: {cpu: "2", memory: 8Gi}, limits: {memory: 8Gi}}
  job:
    spec:
      <<: *pod
      restartPolicy: Never
      containers:
        - <<: *container
          name: driver
          args:
            - dlong
            - run
            - --scheduler=tls://dlong-run-scheduler:8786
            - --geno=s3://YOUR_BUCKET/cohort.vcz
            - --pheno=s3://YOUR_BUCKET/visits.tsv
            - --regions=s3://YOUR_BUCKET/genes.tsv
            - --trait=ldl
            - --out=s3://YOUR_BUCKET/ldl
          resources: {requests: {cpu: "2", memory: 16Gi}, limits: {memory: 16Gi}}
