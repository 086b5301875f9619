"""`allotd history`."""

from allotd.api.client.transport import route
from allotd.daemon.clients.cli.brief import brief
from allotd.daemon.clients.cli.display.output import Json, local_time, print_json, say
from allotd.daemon.clients.cli.options.connection import LOCAL, Connection
from allotd.daemon.clients.cli.options.naming import job_id
from allotd.events import codec, limits
from allotd.events.times import describe_duration
from allotd.events.vocabulary import TYPES
from allotd.projections.history.timelines import Kind, StoryLine
from allotd.projections.views import Page

_SCAN_SECONDS = 600
_decode_page = codec.decoder(Page[StoryLine]).decode


@brief
async def history(
    id: str, /, *, kind: Kind | None = None, json: Json = False, connection: Connection = LOCAL
) -> None:
    """Show the history of a job, node or allocation, in the order in which things happened.

    Parameters
    ----------
    id
        The id of a job, node or allocation. It may have been archived.
    kind
        Which of them, where two share the id.
    """
    lines: list[StoryLine] = []
    after: str | int | None = 0
    async with connection.open() as client:
        id = await job_id(client, id) if kind == "job" else id
        while after is not None:
            query = {"kind": kind, "after": after, "limit": limits.PAGE_ITEMS}
            answer = await client.transport.request(
                "GET", route("history", id), query, wait=_SCAN_SECONDS
            )
            page = _decode_page(answer)
            lines += page.items
            after = page.next
    # Clocks differ a little, so what came on time keeps the log's order.
    lines.sort(key=lambda line: line.time if line.late else line.recorded)
    if json:
        print_json(lines)
        return
    width = len(str(max(line.seq for line in lines)))
    for line in lines:
        about = TYPES[line.type].ABOUT if line.type in TYPES else ""
        late = f"  [{describe_duration(line.late)} late]" if line.late else ""
        when = f"{local_time(line.time)}  #{line.seq:<{width}}"
        say(f"{when}  {about} {line.subject} {line.text}{late}")
