"""Kubernetes' objects in allotd's terms. The importer and the bridge both use this mapping."""
