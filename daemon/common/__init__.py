"""What several of the programs need, and none owns."""
