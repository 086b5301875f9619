"""Kubernetes' objects, in few words."""

GPU = "nvidia.com/gpu"
DRIVER = "gpu.nvidia.com"
HOST = "kubernetes.io/hostname"


def node(name, cpu=4, gpu=0, labels=None, pods=110, **spec):
    size = {"cpu": str(cpu), "memory": "64Gi", "pods": str(pods), GPU: str(gpu)}
    return {
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOST: name, **(labels or {})}},
        "spec": spec,
        "status": {"capacity": size, "conditions": [{"type": "Ready", "status": "True"}]},
    }


def pod(
    name,
    cpu=1,
    gpu=0,
    labels=None,
    annotations=None,
    namespace="default",
    ports=(),
    owner=None,
    **spec,
):
    gpus = {GPU: str(gpu)} if gpu else {}
    resources = {"requests": {"cpu": str(cpu), **gpus}, "limits": gpus}
    container = {"name": "main", "image": "none", "resources": resources, "ports": [*ports]}
    return {
        "kind": "Pod",
        "metadata": {
            **{"name": name, "namespace": namespace},
            **{"labels": labels or {}, "annotations": annotations or {}},
            "ownerReferences": [owner] if owner else [],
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


def batch_job(name, count, template, labels=None, annotations=None):
    """`template` is a pod."""
    about = {key: template["metadata"][key] for key in ("labels", "annotations")}
    pods = {"metadata": about, "spec": template["spec"] | {"restartPolicy": "Never"}}
    spec = {"parallelism": count, "completions": count, "template": pods}
    return named("Job", name, labels, annotations, spec=spec)


def queue(name, **spec):
    return {
        "apiVersion": "allotd.io/v1alpha1",
        "kind": "Queue",
        "metadata": {"name": name},
        "spec": spec,
    }


def storage_class(name, provisioner="kubernetes.io/no-provisioner", **more):
    return named(
        "StorageClass",
        name,
        provisioner=provisioner,
        volumeBindingMode="WaitForFirstConsumer",
        **more,
    )


def fresh_claim(name, kind, size=1, namespace="default", **more):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": f"{size}Gi"}}}
    return named(
        "PersistentVolumeClaim",
        name,
        namespace=namespace,
        spec=spec | {"storageClassName": kind, **more},
    )


def volume(name, kind, where, size=1, label=HOST, labels=None, **more):
    near = {
        "nodeSelectorTerms": [
            {"matchExpressions": [{"key": label, "operator": "In", "values": [where]}]}
        ]
    }
    spec = {
        "capacity": {"storage": f"{size}Gi"},
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": kind,
    }
    spec |= {"local": {"path": "/none"}, "nodeAffinity": {"required": near}, **more}
    return named("PersistentVolume", name, labels, spec=spec)


def device_class(name="gpu", driver=DRIVER, **more):
    return named(
        "DeviceClass", name, spec={"selectors": selectors(f"device.driver == '{driver}'"), **more}
    )


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def gpus_on(node, *sizes):
    """A slice, with a GPU of each size in GiB."""
    devices = [
        {
            "name": f"gpu-{n}",
            "attributes": {
                "uuid": {"string": f"{node}-{n}"},
                "driverVersion": {"version": "570.1.0"},
            },
            "capacity": {"memory": {"value": f"{size}Gi"}},
        }
        for n, size in enumerate(sizes)
    ]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    return named(
        "ResourceSlice",
        node,
        spec={"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices},
    )


def devices(count=1, *expressions, **more):
    """The spec of a resource claim."""
    exactly = {
        "deviceClassName": "gpu",
        "count": count,
        "selectors": selectors(*expressions),
        **more,
    }
    return {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}


def at_least(gibibytes):
    return f"device.capacity['{DRIVER}'].memory.compareTo(quantity('{gibibytes}Gi')) >= 0"
