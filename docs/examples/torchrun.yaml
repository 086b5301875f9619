# Four nodes of eight GPUs, which start together or not at all.
min_available: all
time_limit: 12h
tasks:
  - count: 4
    max_per_node: 1
    resources: {cpu: 64, memory: 512Gi, gpu: 8}
    selector: {gpu.model: H100-80GB-HBM3}
    command: [/shared/project/.venv/bin/torchrun, train.py]
    workdir: /shared/project
    env_file: .env
