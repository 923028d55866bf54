---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: decisions.purlin.dev
spec:
  group: purlin.dev
  names:
    categories:
    - purlin
    kind: Decision
    listKind: DecisionList
    plural: decisions
    singular: decision
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Decision records what Purlin decided, and why. Purlin alone writes
          it.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: DecisionSpec is the record.
            properties:
              kind:
                description: DecisionKind says what sort of thing was decided.
                type: string
              summary:
                description: Summary is one plain sentence.
                type: string
            required:
            - kind
            - summary
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
