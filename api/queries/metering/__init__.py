"""Usage is summed in a child process, so that it takes neither the writer's time nor its memory."""
