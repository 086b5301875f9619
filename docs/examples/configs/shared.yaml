# A first config for a cluster that several people use. Neither limit on a queue's submitters is set
# by default, so any one of them could evict all the others, and never be evicted in turn.
queues:
  - name: default
    # Submitters may lower their jobs' priority, but only an admin may raise one above the rest.
    max_priority: 0
    # How much work that can't be evicted it holds, of all users together. Raise these to allow
    # some, and name any other resource that your nodes have.
    non_preemptible_max: {cpu: 0, memory: 0, gpu: 0}
