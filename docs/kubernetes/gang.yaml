apiVersion: batch/v1
kind: Job
metadata:
  name: train
  annotations: {allotd/min-available: "4"}
spec:
  completions: 4
  parallelism: 4
  completionMode: Indexed
  template:
    spec:
      schedulerName: allotd
      restartPolicy: Never
      containers:
        - name: worker
          image: busybox
          command: [sh, -c, "echo rank $JOB_COMPLETION_INDEX; sleep 30"]
          resources:
            requests: {cpu: 500m, memory: 64Mi}
