"""What `kubectl get` prints: nodes, pods and batch Jobs, as lists or as watch streams."""
