import pytest

from allotd.events.codec import to_plain
from allotd.events.parser import ParseError, read_config, read_jobs


@pytest.fixture
def saved(tmp_path):
    def save(content, name="f.yaml"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


CONFIG = "actions: [allocate]\nqueues:\n  - name: no\n    weight: 2\n    max: {memory: 1.5Gi}\n"


@pytest.mark.parametrize(
    "content",
    [
        CONFIG,
        CONFIG.replace("\n", "\r\n").encode("utf-8-sig"),
        CONFIG.encode("utf-16"),
        CONFIG.replace("2", '"2"').replace("allocate", "Allocate"),
        '{"actions": ["ALLOCATE"], "placement": null, "queues": '
        '[{"name": "no", "weight": "2", "max": {"memory": "1.5Gi"}}]}',
        f"# ours\n---\n{CONFIG}placement:\n",
        '{\n\t"actions": ["allocate"],\n\t"queues": '
        '[{"name": "no", "weight": 2, "max": {"memory": "1.5Gi"}}]}',
    ],
)
def test_a_config_reads_the_same_however_it_is_saved(saved, content):
    queue = {"name": "no", "weight": 2, "max": {"memory": 1_610_612_736}}
    assert to_plain(read_config(saved(content))) == {"actions": ["allocate"], "queues": [queue]}


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("placement: spread\nnode_timeout: 1:30", 2, "'1:30' is not a duration"),
        ("\nnode_timeout: 010", 2, "octal or decimal"),
        ("queues:\n- name: a\n  max:\n    cpu: 010", 4, "octal or decimal"),
        ("queues:\n- name: a\n  max:\n    cpu: 1\n    memory: 4GB", 5, "unknown unit 'GB'"),
        ("placement: spread\nplacement: binpack", 2, "already set on line 1"),
        ('{"placement": "spread",\n"placement": "binpack"}', 2, "set twice"),
        ("queues:\n- name: a\n  wieght: 2", 3, "did you mean `weight`?"),
        ('{"queues": [\n{"name": "a",\n"wieght": 2}]}', 3, "did you mean `weight`?"),
        ("\nplacement: pack", 2, "not one of binpack, lookahead, spread"),
        ("queues:\n- name: a\n- name: b c", 3, "a `name` is 1 to 64"),
        ("queues:\n- name:\xa0a", 2, "no-break spaces"),
        ("queues:\n- name: a\n\xa0\xa0weight: 2", 3, "no-break spaces"),
        ('{"placement": "spread",\n}', 1, "remove the comma"),
        ('{"actions": [\n"allocate",\n]}', 2, "remove the comma"),
        ("queues:\n\t- name: a", 2, "not tabs"),
        ("placement: spread\n---\nactions: []", 3, "one document"),
        ("placement: !!python/name:os.system x", 1, "not supported"),
        ("a: &a [*a]", 1, "no finished anchor"),
        ("a: " + "[" * 100_000, 1, "nesting"),
        ('{"a": ' + "[" * 100_000, 1, "nested too deeply"),
        (b"\nplacement: caf\xe9", 2, "UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_config_names_its_line_and_cause(saved, content, line, cause):
    with pytest.raises(ParseError) as caught:
        read_config(saved(content))
    assert f"f.yaml, line {line}: " in caught.value.detail
    assert cause in caught.value.detail


def test_an_empty_file_does_not_wipe_the_config(saved):
    with pytest.raises(ParseError, match="it is empty"):
        read_config(saved(" \n"))
    assert to_plain(read_config(saved("{}"))) == to_plain(read_config(saved("# none yet"))) == {}


@pytest.mark.parametrize(
    ("read", "content", "warning"),
    [
        (read_config, "queues:\n- name: a\n  max:\n    gpus: 4", "line 4: `gpus` is a resource of"),
        (read_config, "queues:\n- name: a\n  max: {memory: 64}", "line 3: `memory` is only 64 B"),
        (read_jobs, "id: a\nresources:\n  memory: 512m", "line 3: `memory` is only 1 B"),
        (read_jobs, "tasks:\n- resources: {}\n- resources: {Mem: 1Gi}", "line 3: `Mem` is a"),
        (read_jobs, "resources: {}\ncommand: [python x.py]", "line 2: `command` is one program"),
        (read_jobs, "resources: {memory: 1Mi}\ncommand: [./my tool]", None),
    ],
)
def test_what_is_legal_but_seldom_meant_is_warned_of(saved, read, content, warning):
    warnings = []
    read(saved(content), warn=warnings.append)
    assert [warning in each for each in warnings] == ([True] if warning else [])


def test_an_alias_bomb_is_refused(saved):
    levels = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(12)]
    with pytest.raises(ParseError, match="aliases"):
        read_config(saved("\n".join(["a0: &a0 [x]", *levels])))


def test_a_missing_file_is_a_parse_error(tmp_path):
    with pytest.raises(ParseError, match="No such file"):
        read_config(tmp_path / "absent.yaml")


def test_text_in_a_job_stays_as_it_was_typed(saved):
    [event] = read_jobs(
        saved(
            "id: 007\npreemptible: no\ncount: 2\nmin_available: 2\nresources: {cpu: 0.5}\n"
            "command: [sleep, 010, 1:30, no]\nenv: {V: 1.10, DAY: 2027-01-05, ON: on}"
        )
    )
    task = {
        "resources": {"cpu": 0.5},
        "count": 2,
        "command": ["sleep", "010", "1:30", "no"],
        "env": {"V": "1.10", "DAY": "2027-01-05", "ON": "on"},
    }
    assert event.subject == "007"
    assert to_plain(event.data) == {"tasks": [task], "min_available": 2, "preemptible": False}


@pytest.mark.parametrize("count", ['"2"', "2.0"])
@pytest.mark.parametrize("form", ['{"count": N, "resources": {}}', "count: N\nresources: {}"])
def test_a_whole_number_may_be_quoted_or_have_a_point(saved, form, count):
    [event] = read_jobs(saved(form.replace("N", count)))
    assert event.data.tasks[0].count == 2
    with pytest.raises(ParseError, match="expected `int`"):
        read_jobs(saved(form.replace("N", "2.5")))


def test_jobs_share_settings_through_anchors_and_get_ids(saved):
    first, second = read_jobs(
        saved("jobs:\n- &a {priority: 1, queue: q, resources: {}}\n- {priority: 2, <<: *a}")
    )
    assert (second.data.priority, second.data.queue) == (2, "q")
    assert first.subject.startswith("f-")
    assert first.subject != second.subject
