"""A node is in a partition, or has a feature, if the label that starts so and ends in its name is
`true`.
"""

PARTITION, FEATURE = "partition.", "feature."
