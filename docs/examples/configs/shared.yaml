# A first config for a cluster that several people use.
queues:
  - name: default
    # How much work that can't be evicted it holds, of all users together. Raise these to allow
    # some, and name any other resource that your nodes have.
    non_preemptible_max: {cpu: 0, memory: 0, gpu: 0}
