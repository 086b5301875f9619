"""What is known of the cluster: its entities, and the totals that follow from them."""
