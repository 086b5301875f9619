apiVersion: allotd.io/v1alpha1
kind: Queue
metadata: {name: research}
spec:
  max: {nvidia.com/gpu: 64}
---
apiVersion: allotd.io/v1alpha1
kind: Queue
metadata: {name: vision}
spec:
  parent: research
  weight: 2
  guarantee: {nvidia.com/gpu: 16}
  namespaces: [vision]
