"""The HTTP headers that allotd adds."""

WRITTEN = "Allotd-Written"
"""It gives the `seq` of the caller's latest write, for a read to show."""
AGENT_HEADER = "Allotd-Agent"
"""It tells two agents under one node's name apart, and lasts as long as an agent's data folder."""
COMPACT_HEADER = "Allotd-Version"
"""With the value 2, it asks for the compact form of a node's assignments."""
