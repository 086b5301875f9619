"""The real writer, projections, scheduler and agent logic under faults, on a virtual clock.

`world` is time, chance and the network; `server` and `machines` put the real code in it; `referee`
judges every step; and `simulation` plays one seed. Run more seeds with `python -m tests.faults`.
"""
