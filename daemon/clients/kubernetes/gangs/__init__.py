"""What makes pods a gang: their labels, their group or their owner."""
