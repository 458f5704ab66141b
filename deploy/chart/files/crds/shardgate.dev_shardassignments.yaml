---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: shardassignments.shardgate.dev
spec:
  group: shardgate.dev
  names:
    categories:
    - shardgate
    kind: ShardAssignment
    listKind: ShardAssignmentList
    plural: shardassignments
    singular: shardassignment
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.labels.shardgate\.dev/rules
      name: Rules
      type: string
    - jsonPath: .spec.root.kind
      name: Kind
      type: string
    - jsonPath: .spec.root.namespace
      name: Namespace
      type: string
    - jsonPath: .spec.root.name
      name: Root
      type: string
    - jsonPath: .spec.shard
      name: Shard
      type: string
    - jsonPath: .spec.draining
      name: Draining
      type: boolean
    - jsonPath: .spec.reason
      name: Reason
      type: string
    - jsonPath: .spec.unit.lead.name
      name: Lead
      priority: 1
      type: string
    - jsonPath: .spec.deleted
      name: Deleted
      priority: 1
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: ShardAssignment records which shard has one root. Only the controller
          writes it.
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
            description: ShardAssignmentSpec is the controller's decision about one
              root.
            properties:
              deleted:
                description: Deleted is when the root was found gone. Its children
                  are orphans, and Shard may clean them up.
                format: date-time
                type: string
              draining:
                description: Draining tells Shard's proxies to stop writing, hide
                  the root, and acknowledge.
                type: boolean
              finding:
                description: Finding is what the root was when first seen without
                  the version annotation.
                enum:
                - New
                - Old
                type: string
              grant:
                description: |-
                  Grant is 1 at first, and rises each time a drain ends or a held root gets a shard.
                  It tells a proxy that missed events that the root was away.
                format: int64
                type: integer
              previous:
                description: |-
                  Previous names the last few shards that gave the root up, the latest first.
                  It is empty only if none ever has.
                items:
                  type: string
                type: array
              reason:
                description: Reason says why the root is where it is.
                type: string
              rollouts:
                description: Rollouts holds the UIDs of the rollouts that took the
                  root's unit, the earliest first.
                items:
                  type: string
                type: array
              root:
                description: Root is the root that was judged.
                properties:
                  group:
                    description: Group is the API group, empty for the core group.
                    type: string
                  kind:
                    description: Kind is the kind, such as Elasticsearch.
                    minLength: 1
                    type: string
                  name:
                    description: Name is the root's name.
                    type: string
                  namespace:
                    description: Namespace is empty for a cluster-scoped root.
                    type: string
                required:
                - kind
                - name
                type: object
              rule:
                description: Rule names the rule that put the root there. It is empty
                  for the default shard.
                type: string
              shard:
                description: Shard has the root, or is giving it up while Draining.
                  It is empty for a held root.
                type: string
              since:
                description: Since is when the drain began or, if there is none, when
                  the root was last granted or held.
                format: date-time
                type: string
              uid:
                description: UID is that root's UID. A root of the same name and another
                  UID is hidden and fenced.
                type: string
              unit:
                description: Unit identifies the roots that stay together. It is absent
                  for a root that stands alone.
                properties:
                  digest:
                    description: Digest is a hash of the roots' names and UIDs.
                    type: string
                  lead:
                    description: Lead is the root that rules are matched against.
                    properties:
                      group:
                        description: Group is the API group, empty for the core group.
                        type: string
                      kind:
                        description: Kind is the kind, such as Elasticsearch.
                        minLength: 1
                        type: string
                      name:
                        description: Name is the root's name.
                        type: string
                      namespace:
                        description: Namespace is empty for a cluster-scoped root.
                        type: string
                    required:
                    - kind
                    - name
                    type: object
                  size:
                    description: Size counts the roots.
                    format: int32
                    type: integer
                required:
                - digest
                - lead
                - size
                type: object
            required:
            - grant
            - root
            - uid
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources: {}
