import yaml

from allotd.events.envelope import decode_events
from tests.docs.examples import blocks
from tests.docs.generated import pages
from tests.support.builders import config
from tests.support.rig import Rig


def test_each_reference_is_what_the_code_says():
    for page, text in pages().items():
        assert page.read_text("utf-8") == text, "run: python -m tests.docs"


def test_the_example_of_an_event_can_be_posted():
    [event] = decode_events(blocks("docs/events.md", "json")[0].encode())
    assert event.data.resources.numbers == {"cpu": 0.5, "memory": 2 * 2**30}


def test_every_example_of_a_config_is_taken():
    rig = Rig()
    for page in ("people", "fleet", "config"):
        for block in blocks(f"docs/{page}.md", "yaml"):
            rig.step(config(**yaml.safe_load(block)))
    assert "research.speech" in rig.state.queues
    assert rig.state.pools.specs["debug"].dedicated
