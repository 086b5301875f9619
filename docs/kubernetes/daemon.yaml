# One daemon, with its log on a volume. Apply rbac.yaml first, for the namespace.
apiVersion: v1
kind: Service
metadata: {name: allotd, namespace: allotd}
spec:
  selector: {app: allotd}
  ports:
    - {name: https, port: 7480}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: allotd, namespace: allotd}
spec:
  serviceName: allotd
  selector:
    matchLabels: {app: allotd}
  template:
    metadata:
      labels: {app: allotd}
    spec:
      automountServiceAccountToken: false
      # Or the Service would set ALLOTD_PORT and the like.
      enableServiceLinks: false
      priorityClassName: system-cluster-critical
      securityContext:
        runAsNonRoot: true
        fsGroup: 10000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: daemon
          image: allotd
          args: [serve, --listen, "0.0.0.0:7480"]
          env:
            - {name: ALLOTD_DATA, value: /data/allotd}
          ports:
            - {name: https, containerPort: 7480}
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 1Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
