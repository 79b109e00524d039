# dlong run ... --cluster slurm --workers 64 --cluster-config jobqueue.yaml
#
# Every setting is optional. For PBS, SGE or LSF, replace `slurm` here and in --cluster.
# dlong adds TLS, and keeps Dask's web pages off the network.
jobqueue:
  slurm:
    cores: 4               # of one job, with a worker process for each
    memory: 16GiB          # of one job
    walltime: "02:00:00"   # a job that reaches it is replaced
    # queue: short
    # account: my-project
    # interface: ib0                    # a network that the driver and the nodes share
    # local-directory: /scratch/local   # for spilled data, which is personal and not encrypted
    # shared-temp-directory: ~/private  # for keys and logs; the nodes must see it
    # job-script-prologue: [module load python]
    # job-extra-directives: [--qos=normal]
