from tests.support.builders import node


async def role(daemon):
    return (await daemon.request("GET", "/readyz")).headers["Allotd-Role"]


async def takes_a_write(daemon):
    return (await daemon.try_post(node("probe"))).status == 200
