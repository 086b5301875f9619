# All that the bridge may do. The tests run it under exactly this.
apiVersion: v1
kind: Namespace
metadata:
  name: allotd
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: allotd-bridge, namespace: allotd}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: allotd-bridge}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes, namespaces, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [list, watch]
  - apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/binding, pods/eviction, events]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: allotd-bridge}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: allotd-bridge}
subjects:
  - {kind: ServiceAccount, name: allotd-bridge, namespace: allotd}
---
# The Lease is made here, since a right to create one can't be kept to one name.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: allotd, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: allotd-bridge, namespace: kube-system}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [allotd]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: allotd-bridge, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: allotd-bridge}
subjects:
  - {kind: ServiceAccount, name: allotd-bridge, namespace: allotd}
