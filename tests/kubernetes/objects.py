"""Kubernetes' objects, in few words."""

GPU = "nvidia.com/gpu"
HOST = "kubernetes.io/hostname"


def node(name, cpu=4, gpu=0, labels=None, pods=110, **spec):
    size = {"cpu": str(cpu), "memory": "64Gi", "pods": str(pods), GPU: str(gpu)}
    return {
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOST: name, **(labels or {})}},
        "spec": spec,
        "status": {"capacity": size, "conditions": [{"type": "Ready", "status": "True"}]},
    }


def pod(name, cpu=1, gpu=0, labels=None, annotations=None, namespace="default", ports=(), **spec):
    gpus = {GPU: str(gpu)} if gpu else {}
    resources = {"requests": {"cpu": str(cpu), **gpus}, "limits": gpus}
    container = {"name": "main", "image": "none", "resources": resources, "ports": [*ports]}
    return {
        "kind": "Pod",
        "metadata": {
            **{"name": name, "namespace": namespace},
            **{"labels": labels or {}, "annotations": annotations or {}},
        },
        "spec": {"schedulerName": "allotd", "containers": [container], **spec},
    }


def foreign(name, node, cpu=1, **more):
    return pod(name, cpu, nodeName=node, schedulerName="another", **more)


def gang(name, count, minimum=None, cpu=1, labels=None, **more):
    labels = {"allotd/gang": name, **(labels or {})}
    annotations = {"allotd/min-available": str(minimum or count)}
    return [
        pod(f"{name}-{n}", cpu, labels=labels | {"index": str(n)}, annotations=annotations, **more)
        for n in range(count)
    ]


def named(kind, name, labels=None, annotations=None, namespace="default", **fields):
    about = {"name": name, "labels": labels or {}, "annotations": annotations or {}}
    return {"kind": kind, "metadata": about | {"namespace": namespace}, **fields}


def claimed(name, namespace="default", modes=("ReadWriteMany",), driver="csi.test", **volume):
    """A volume, and a claim that is bound to it."""
    size, labels = {"storage": "1Gi"}, volume.pop("labels", None)
    volume |= {
        "capacity": size,
        "accessModes": modes,
        "csi": {"driver": driver, "volumeHandle": name},
    }
    claim = {"volumeName": name, "accessModes": modes, "resources": {"requests": size}}
    bound = {"pv.kubernetes.io/bind-completed": "yes"}
    return [
        named("PersistentVolume", name, labels, spec=volume),
        named("PersistentVolumeClaim", name, None, bound, namespace, spec=claim),
    ]


def using(*claims):
    return [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]


def required(kind, *terms):
    """`kind` is nodeAffinity, podAffinity or podAntiAffinity."""
    value = {"nodeSelectorTerms": terms} if kind == "nodeAffinity" else terms
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": value}}
