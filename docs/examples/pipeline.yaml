# Two jobs. The second starts when the first has succeeded.
jobs:
  - id: prepare
    resources: {cpu: 1}
    command: [echo, prepared]
  - id: report
    after: [prepare]
    resources: {cpu: 1, memory: 1Gi}
    image: python:3.12
    command: [python, -c, "print('reported')"]
