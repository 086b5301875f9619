"""Whatever a file holds, reading it succeeds or raises the one parse error."""

import contextlib
import json
import os
import random
import re

import pytest
import yaml

from allotd.events.parser import ParseError
from allotd.events.parser.conversion import convert
from allotd.events.parser.entries import Reading
from allotd.events.parser.text.source import Source
from tests.events.parser import samples
from tests.events.parser.reading import Read

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 150))
TEXT = [
    *("", "0", "-1", "1e999", "9" * 30, "9" * 5000, "0.5", "1,5", "nan", "inf", "null", "~", "no"),
    *("[]", "{}", "[[1]]", "{a: 1}", "*a", "&a ", "!!int ", "<<: ", "---\n", '"', "'", "\\ud800"),
    *("\n", "\t", " ", ",", ";", "|", ":", "=", "%", "#", "-", "[", "{", "\0", "\x1b", "²", "٣"),
    *("0001-01-01T00:00:00", "9999-12-31T23:59:59", "999999-99:00", "n[1-3]", "items", "root"),
]
VALUES = [
    None,
    True,
    -1,
    0,
    0.5,
    2**70,
    1e300,
    "",
    "x" * 300,
    "\0",
    [],
    [None],
    [[]],
    {},
    {"a": {}},
]


def garbled(text, chance):
    tokens = re.findall(r"[\w.]+|\W", text)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(tokens))
        put = chance.choice([chance.choice(TEXT), chance.choice(TEXT), chance.choice(tokens)])
        tokens[at : at + chance.choice([0, 1, 1, 4])] = [put]
    return "".join(tokens)[: chance.choice([None] * 9 + [chance.randrange(len(text))])]


def places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def reshaped(documents, chance):
    """Well-formed JSON or YAML, with one value of another type."""
    documents = json.loads(json.dumps(documents))
    holder, key = chance.choice(list(places(documents)))
    holder[key] = chance.choice(VALUES)
    if chance.random() < 0.5:
        return yaml.dump_all(documents, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper))
    return "\n".join(map(json.dumps, documents))


def read_every_way(text, name):
    with contextlib.suppress(ParseError):
        Read(text)
    if name in ("KUDO", "EVENTS", "JOB_FILE"):
        with contextlib.suppress(ParseError):
            format = "kudo-scheduler" if name == "KUDO" else "allotd"
            convert(Source.of(text), Reading(), format, "kudo-controller")
        with contextlib.suppress(ParseError):
            Read(text, format, is_live=True)


@pytest.mark.parametrize("name", samples.ALL)
def test_garbled_text(name):
    chance = random.Random(name)
    for _ in range(ROUNDS):
        read_every_way(garbled(samples.ALL[name], chance), name)


@pytest.mark.parametrize(
    "name", ["KUBERNETES", "BATCH_JOB", "YUNIKORN", "VOLCANO", "KUDO", "EVENTS", "JOB_FILE"]
)
def test_values_of_the_wrong_type(name):
    chance = random.Random(name)
    documents = list(yaml.safe_load_all(samples.ALL[name].replace("}\n{", "}\n---\n{")))
    for _ in range(ROUNDS):
        read_every_way(reshaped(documents, chance), name)
