"""One small file of each format, all made up."""

OPENB_NODES = """\
sn,cpu_milli,memory_mib,gpu,model
a,32000,262144,0,
b,96500,1024,8,V100
"""

OPENB_PODS = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,\
scheduled_time
p,2500,3072,1,125,T4|A10|T4,BE,Running,50,950,80
q,1000,0,2,1000,,LS,Pending,20,25,
"""

NODES = """\
node,cpu,memory,gpu,gpu_model,labels,taints,resource.licence.matlab
n1,8,64Gi,2,A100,rack=r1 zone=eu,spot,
n2,0.5,512 MiB,,,,,3
"""

JOBS = """\
job,cpu,memory_gib,gpu,count,priority,time_limit,command,preemptible,submitted,run_time
train,4,1.5,0.25,2,-3,1:30:00,python train.py --name 'a b',no,2026-01-05 09:30,10m
idle,1,,,,,,,,,
"""

SCONTROL = """\
NodeName=g01 Arch=x86_64 CoresPerSocket=16
   CPUAlloc=4 CPUEfctv=62 CPUTot=64 CPULoad=0.01
   AvailableFeatures=ib,fast
   ActiveFeatures=ib
   Gres=gpu:t4:3(S:0,2),gpu:t4:1(S:1),bandwidth:lustre:no_consume:4G
   OS=Linux 6.1.0 #1 SMP Tue Jan 2 10:00:00 UTC 2024
   RealMemory=66560 AllocMem=0 FreeMem=N/A Sockets=2 Boards=1
   MemSpecLimit=1024
   State=MIXED ThreadsPerCore=2 TmpDisk=0 Weight=1
   Partitions=gpu
   CfgTRES=cpu=62,mem=65G,billing=62,gres/gpu=4
   AllocTRES=

NodeName=g02 CPUTot=2 Gres=(null) RealMemory=1024 State=IDLE+DRAIN Reason=fan State=bad [root@x]
"""

SINFO = """\
NODELIST PARTITION CPUS MEMORY GRES STATE
g01 gpu* 64 65536 gpu:t4:4(S:0,2) mixed
g01 long 64 65536 gpu:t4:4(S:0,2) mixed
g02 long 2 1024 (null) drng*
"""

SACCT = """\
JobID|JobName|Partition|State|ExitCode|Submit|Start|End|Elapsed|Timelimit|AllocTRES|NodeList
7_3|"fit|gpu|COMPLETED|0:0|2026-01-05T09:00:00|2026-01-05T09:10:00|2026-01-06T11:10:30|\
1-02:00:30|2-00:00:00|cpu=5,gres/gpu:a100=3,gres/gpu=3,gres/gpumem=9G,mem=62.50G,node=2|g[01-02]
7_3.batch|batch||COMPLETED|0:0|2026-01-05T09:10:00|2026-01-05T09:10:00|2026-01-06T11:10:30|\
1-02:00:30||cpu=3,mem=1G,node=1|g01
8|x|gpu|OUT_OF_MEMORY|0:9|2026-01-05T09:00:00|2026-01-05T09:00:00|2026-01-05T09:01:30|01:30|\
UNLIMITED|cpu=1,mem=1G,node=1|old9
9|x|gpu|CANCELLED by 1000|0:0|2026-01-05T09:00:00|None|2026-01-05T09:05:00|00:00:00|\
Partition_Limit||None assigned
10|x|gpu|RUNNING|0:0|2026-01-05T09:00:00|2026-01-05T09:20:00|Unknown|05:00|10:00|\
cpu=2,mem=2G,node=1|g01
11_[4-9%2]|x|gpu|PENDING|0:0|2026-01-05T09:00:00|Unknown|Unknown|00:00:00|10:00||None assigned
"""

KUBERNETES = """\
apiVersion: v1
items:
- apiVersion: v1
  kind: Node
  metadata:
    name: k1
    labels: {nvidia.com/gpu.product: A10, edge: no}
  spec:
    unschedulable: true
    taints:
    - {key: team, value: ml, effect: NoSchedule}
    - {key: soft, effect: PreferNoSchedule}
  status:
    capacity: {cpu: "8"}
    allocatable:
      cpu: 7500m
      memory: 1024Ki
      nvidia.com/gpu: "2"
      ephemeral-storage: 1e3
      hugepages-2Mi: "0"
      pods: "110"
- apiVersion: v1
  kind: Pod
  metadata:
    name: web
    namespace: shop
    uid: u1
    annotations: {kubernetes.io/config.mirror: x}
  spec:
    nodeName: k1
    containers:
    - name: main
      resources:
        requests: {cpu: 250m}
        limits: {cpu: 1, nvidia.com/gpu: 1}
  status: {phase: Pending}
- apiVersion: v1
  kind: Pod
  metadata: {name: unbound, namespace: shop, uid: u2}
  spec:
    containers: [{name: main}]
kind: List
"""

BATCH_JOB = """\
apiVersion: batch/v1
kind: Job
metadata: {name: pi, namespace: maths}
spec:
  parallelism: 3
  completions: 2
  activeDeadlineSeconds: 600
  template:
    spec:
      nodeSelector: {disk: ssd}
      tolerations: [{key: spot, operator: Exists}, {key: team, value: ml}]
      volumes: [{name: scratch}]
      containers:
      - name: main
        image: perl
        command: [perl]
        args: [-e, 1]
        env: [{name: DIGITS, value: "010"}]
        resources:
          limits: {cpu: 2, memory: 1Gi}
"""

YUNIKORN = """\
partitions:
  - name: default
    nodesortpolicy: {type: binpacking}
    preemption: {enabled: false}
    placementrules: [{name: tag, value: namespace}]
    queues:
      - name: root
        submitacl: "*"
        properties: {preemption.delay: 1m30s}
        queues:
          - name: ML
            maxapplications: 5
            resources:
              guaranteed: {vcore: 500m, nvidia.com/gpu: 2}
              max: {vcore: 8, memory: 16G}
            limits: [{users: ["*"], maxresources: {memory: 1Ki}}]
            queues:
              - name: Vision
                properties: {priority.offset: "10"}
                resources:
                  max: {vcore: 0, memory: 0}
"""

VOLCANO = """\
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: mpi}
spec:
  queue: vision
  plugins: {ssh: [-x]}
  tasks:
  - replicas: 1
    template: &pod
      spec:
        containers: [{name: c, resources: {requests: {cpu: 1}}}]
  - {name: worker, replicas: 4, minAvailable: 2, template: *pod}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: vision}
spec:
  parent: research
  reclaimable: false
  guarantee: {resource: {nvidia.com/gpu: 2}}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: research}
spec: {weight: 3, parent: root, capability: {cpu: 100, memory: 1.5Gi}, deserved: {cpu: 10}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: volcano-scheduler-configmap}
data:
  volcano-scheduler.conf: |
    actions: "allocate, shuffle, backfill"
    tiers:
    - plugins:
      - name: gang
        enablePreemptable: false
      - name: sla
      - name: binpack
        arguments: {binpack.cpu: 5}
"""

KUDO = """\
{"certificate": "k1"}
{"id": "k1", "status": "RUNNING", "resource": {"limit": {"cpu": "4000"}, "usage": {"memory": 5}}}
{"id": "i", "name": "web", "uri": "nginx", "environnement": ["A=b=c"], "ports": [{"source": 80}]}
{"id": "i", "status": 6, "statusDescription": "no image"}
"""

EVENTS = """\
[{"type": "node.registered", "subject": "n1", "data": {"capacity": {"cpu": 2}}},
 {"type": "allocation.reported", "subject": "a", "id": "7", "time": "2026-01-05T09:30:00Z",
  "data": {"node": "n1", "resources": {"memory": "1Ki"}}}]
"""

JOB_FILE = """\
id: train
queue: default
time_limit: 2h
tasks:
  - {name: worker, count: 2, resources: {gpu: 1}, command: [python, train.py], env: {N: 1}}
"""

ALL = {name: text for name, text in vars().items() if name.isupper()}
