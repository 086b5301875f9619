"""The bridge that makes allotd a scheduler of Kubernetes. It keeps nothing, and decides nothing."""
