# One task. With no `id`, the job is named after the file.
resources: {cpu: 1, memory: 256Mi}
command: [echo, hello]
