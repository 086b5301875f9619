# Apply rbac.yaml first. The Secret holds a token from `allotd token --role bridge`, which pins
# the daemon's authority.
apiVersion: apps/v1
kind: Deployment
metadata: {name: allotd-bridge, namespace: allotd}
spec:
  replicas: 2
  selector:
    matchLabels: {app: allotd-bridge}
  template:
    metadata:
      labels: {app: allotd-bridge}
    spec:
      serviceAccountName: allotd-bridge
      priorityClassName: system-cluster-critical
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: bridge
          image: allotd
          args: [kubernetes]
          env:
            - {name: ALLOTD_URL, value: "https://allotd.allotd.svc:7480"}
            - name: ALLOTD_TOKEN
              valueFrom:
                secretKeyRef: {name: allotd-bridge, key: token}
          resources:
            requests: {cpu: 200m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
