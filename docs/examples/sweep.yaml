# Twenty tasks, each of which starts when a quarter of a GPU is free.
retries: 2
time_limit: 30m
tasks:
  - count: 20
    resources: {cpu: 2, memory: 8Gi, gpu: 0.25}
    # No shell reads a command, so ask for one to use a variable.
    command: [sh, -c, 'exec python3 train.py --seed "$ALLOTD_TASK_INDEX"']
    workdir: /shared/project
    output: sweep-%j-%a.out
