"""What the kernel does for tasks: cgroups, device filters, processes and ports."""
