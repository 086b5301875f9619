apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: queues.allotd.io}
spec:
  group: allotd.io
  scope: Cluster
  names: {kind: Queue, plural: queues, singular: queue, shortNames: [aq]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: ".status.conditions[0].status"}
        - {name: Parent, type: string, jsonPath: .spec.parent}
        - {name: GPUs, type: string, jsonPath: .status.allocated.gpu}
        - {name: CPUs, type: string, jsonPath: .status.allocated.cpu}
        - {name: Share, type: string, jsonPath: .status.share}
        - {name: Fair, type: string, jsonPath: .status.fairShare}
        - {name: Waiting, type: integer, jsonPath: .status.waiting}
        - {name: Problem, type: string, jsonPath: ".status.conditions[0].message"}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            # allotd checks these, and writes what is wrong in the status. So no key is dropped unseen.
            spec:
              description: The keys of a queue in allotd's config, such as weight, guarantee, max, namespaces and budget.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                parent: {type: string, description: The name of the Queue above it.}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
