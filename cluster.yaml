# The cluster for commands that run in this directory. As written: this machine, with one worker per core.
# docs/clusters.md has a complete example of each kind. For any but a local cluster, run `highband approve` after editing.
#
# workers: 4
# address: tcp://scheduler.example.org:8786
# class: dask_jobqueue.SLURMCluster
# arguments: {cores: 8, processes: 8, memory: 16GB, walltime: "02:00:00"}
# adapt: {minimum: 0, maximum: 64}
# tls: {ca_file: ca.pem, cert: highband.pem, key: highband.key}
class: distributed.LocalCluster
