"""Jobs, nodes and partitions as `scontrol show` prints them: lines of `Name=value`."""

from allotd.daemon.clients.slurm import amounts, times
from allotd.daemon.clients.slurm.answers import Node
from allotd.daemon.clients.slurm.display import job_fields, node_fields
from allotd.daemon.clients.slurm.display.formats import Fields
from allotd.daemon.clients.slurm.jobs.records import Record
from allotd.daemon.clients.slurm.partitions import Partition
from allotd.events import hostlists

Block = list[dict[str, object]]


def job_block(record: Record, fields: Fields[Record]) -> Block:
    def of(name: str) -> str:
        return fields[name].text(record) or job_fields.NULL

    array: dict[str, object] = (
        {} if record.array is None else {"ArrayJobId": record.array, "ArrayTaskId": of("K")}
    )
    if array and record.job["max_running"]:
        array["ArrayTaskThrottle"] = record.job["max_running"]
    gres = {"TresPerNode": of("b")} if of("b") != "N/A" else {}
    is_batch = record.is_batch
    memory = "MinMemoryCPU" if record.note("mem-per-cpu") else "MinMemoryNode"
    return [
        {"JobId": record.number, **array, "JobName": of("j")},
        {"UserId": f"{of('u')}({of('U')})", "GroupId": f"{of('g')}({of('G')})"},
        {"Priority": of("Q"), "Nice": of("y"), "Account": of("a"), "QOS": of("q")},
        {"JobState": of("T"), "Reason": of("r"), "Dependency": of("E")},
        {
            **{"Requeue": of("requeue"), "Restarts": record.restarts, "BatchFlag": int(is_batch)},
            **{"Reboot": 0, "ExitCode": "{}:{}".format(*record.exit)},
        },
        {"DerivedExitCode": "{}:{}".format(*record.derived_exit)},
        {"RunTime": times.duration(record.elapsed), "TimeLimit": times.duration(record.time_limit)},
        {"SubmitTime": of("V"), "EligibleTime": of("eligibletime")},
        {
            "StartTime": times.stamp(record.expected_start),
            "EndTime": times.stamp(record.expected_end),
        },
        {"Partition": of("P")},
        {"ReqNodeList": of("n"), "ExcNodeList": of("x")},
        {"NodeList": of("N")},
        {"BatchHost": of("B")} if record.nodes else {},
        {
            **{"NumNodes": of("D"), "NumCPUs": of("C")},
            **{"NumTasks": of("numtasks"), "CPUs/Task": of("cpus-per-task")},
        },
        {"TRES": of("tres")},
        {"MinCPUsNode": of("c"), memory: of("m"), "MinTmpDiskNode": of("d")},
        {"Features": of("f")},
        {"Command": of("o")},
        {"WorkDir": of("Z")},
        {"Comment": of("k")} if record.note("comment") else {},
        {"SystemComment": record.message} if record.message else {},
        {"StdErr": of("stderr")} if is_batch else {},
        {"StdOut": of("stdout")} if is_batch else {},
        dict(gres),
    ]


def node_block(node: Node, partitions: list[str]) -> Block:
    cpus, used, features = (
        node_fields.cpus_of(node),
        node_fields.used(node),
        node_fields.features_of(node),
    )
    state, reason = node_fields.load_of(node).upper(), node_fields.reason_of(node)
    flags = {"drained": "+DRAIN", "draining": "+DRAIN"}.get(node_fields.state_of(node), "")
    memory, disk = (node_fields.mebibytes(node["capacity"].get(n, 0)) for n in ("memory", "disk"))
    return [
        {"NodeName": node["id"], "CoresPerSocket": cpus},
        {
            **{"CPUAlloc": node_fields.used_cpus(node), "CPUEfctv": cpus, "CPUTot": cpus},
            **{"CPULoad": f"{node['usage'].get('cpu', 0):.2f}"},
        },
        {"AvailableFeatures": features},
        {"ActiveFeatures": features},
        {"Gres": node_fields.gres_of(node)},
        {"NodeAddr": node["address"] or node["id"], "NodeHostName": node["id"]},
        {
            **{"RealMemory": memory, "AllocMem": node_fields.mebibytes(used.get("memory", 0))},
            **{"FreeMem": node_fields.free_memory(node), "Sockets": 1, "Boards": 1},
        },
        {
            "State": "DOWN+NOT_RESPONDING" if node["status"] == "lost" else state + flags,
            **{"ThreadsPerCore": 1, "TmpDisk": disk, "Weight": 1},
        },
        {"Partitions": ",".join(partitions)},
        {"CfgTRES": ",".join(amounts.tres(node["capacity"]))},
        {"AllocTRES": ",".join(amounts.tres(used, billed=False))},
        {"Reason": reason} if reason != "none" else {},
    ]


def partition_block(partition: Partition) -> Block:
    name, nodes, default, most, accounts, is_default = partition
    total = {
        resource: sum(node["capacity"].get(resource, 0) for node in nodes)
        for resource in {resource for node in nodes for resource in node["capacity"]}
    }
    return [
        {"PartitionName": name},
        {"AllowGroups": "ALL", "AllowAccounts": ",".join(accounts or ["ALL"]), "AllowQos": "ALL"},
        {"AllocNodes": "ALL", "Default": "YES" if is_default else "NO"},
        {"DefaultTime": times.duration(default) if default else "NONE"},
        {"MaxNodes": "UNLIMITED", "MaxTime": times.duration(most), "MaxCPUsPerNode": "UNLIMITED"},
        {"Nodes": hostlists.compress(node["id"] for node in nodes)},
        {"State": "UP", "TotalCPUs": int(total.get("cpu", 0)), "TotalNodes": len(nodes)},
        {"DefMemPerNode": "UNLIMITED", "MaxMemPerNode": "UNLIMITED"},
        {"TRES": ",".join(amounts.tres(total, len(nodes)))},
    ]
