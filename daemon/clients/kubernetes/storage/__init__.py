"""Pods' volumes: where they let a pod go, and claiming those that wait for their first pod."""
