"""What-if replay: a workload, through the real state and scheduler, on a virtual clock."""
