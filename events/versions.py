"""Editions of the API. A caller says which it reads, and is sent nothing newer."""

API_VERSION = 2
"""0.1.0 is edition 1, and says none."""

VERSION_HEADER = "Allotd-Version"
WRITTEN = "Allotd-Written"
"""The header that gives the `seq` of the caller's latest write, for a read to show."""
AGENT_HEADER = "Allotd-Agent"
"""Tells two agents under one node's name apart. It lasts as long as an agent's data folder."""
UPGRADED_AGENT = "upgraded-"
"""The id of an agent starts so if it took over the data folder of a 0.1.0 agent, which had none."""
