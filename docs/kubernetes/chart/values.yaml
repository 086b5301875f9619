# The image that docs/kubernetes/Containerfile builds.
image: ""
imagePullSecrets: []

schedulerName: allotd
lease:
  name: ""  # By default, the scheduler's name.
  namespace: kube-system

# The daemon's config. Queues are better kept as Queue objects.
config: {}

# A Secret with `token`, `ca.crt`, `tls.crt` and `tls.key`, in place of the one that is made.
# Give one where the chart is only rendered, as by Argo CD, which would make another each time.
existingSecret: ""
# Further names for the certificate, by which people reach the daemon.
hostNames: []

# Turn this off if Volcano's own scheduler runs too, so that only one admits its PodGroups.
admitVolcanoGroups: true

daemon:
  storage: 20Gi
  storageClassName: ""
  resources:
    requests: {cpu: "1", memory: 1Gi}
bridge:
  replicas: 2
  resources:
    requests: {cpu: 200m, memory: 512Mi}
nodeSelector: {}
tolerations: []
