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
        description: |-
          ShardAssignment records which shard has one root. The controller writes it and the proxies obey it. Do not edit it,
          because that could give a unit two writers.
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
            description: Spec is the controller's decision.
            properties:
              arrived:
                description: Arrived is when the root came to this shard, or was held.
                  Unlike since, a drain does not change it.
                format: date-time
                type: string
              deleted:
                description: |-
                  Deleted is when the controller found that the root no longer exists. Its children are then orphans, which this
                  shard may clean up.
                format: date-time
                type: string
              draining:
                description: |-
                  Draining tells the shard's proxies to stop writing the root's unit, to hide it, and to acknowledge that in their
                  Leases.
                type: boolean
              failedOverFrom:
                description: FailedOverFrom is the shard that the rules give the unit
                  to, while it is kept out of it by a failover.
                type: string
              finding:
                description: Finding records whether the root was old or new when
                  it was first seen without the annotation of spec.versioning.
                enum:
                - New
                - Old
                type: string
              grant:
                description: |-
                  Grant starts at 1, and rises each time a drain ends or a held root gets a shard. A proxy that has missed some
                  events can tell from it that the root left its shard and came back.
                format: int64
                type: integer
              moves:
                description: Moves are the root's last five moves, the latest first.
                items:
                  description: Move records that a root changed its shard.
                  properties:
                    from:
                      description: From is the shard that had the root. It is empty
                        if the root was held.
                      type: string
                    reason:
                      description: Reason says in words why it moved.
                      type: string
                    time:
                      description: Time is when the move ended.
                      format: date-time
                      type: string
                    to:
                      description: To is the shard that got the root. It is empty
                        if the root became held.
                      type: string
                  required:
                  - time
                  type: object
                type: array
              pinned:
                description: Pinned is true if a pin keeps the root's unit in this
                  shard.
                type: boolean
              previous:
                description: Previous names the last few shards that gave the root
                  up, the latest first. It is empty only if no shard ever has.
                items:
                  type: string
                type: array
              reason:
                description: Reason says in words why the root is in this shard, or
                  is held.
                type: string
              rollouts:
                description: Rollouts lists the UIDs of the rollouts that have moved
                  the root's unit, the earliest first.
                items:
                  type: string
                type: array
              root:
                description: Root is the root that this assignment is for.
                properties:
                  group:
                    description: Group is the API group, such as apps. It is empty
                      for the core group.
                    type: string
                  kind:
                    description: Kind is the name of the kind, such as Elasticsearch.
                    minLength: 1
                    type: string
                  name:
                    description: Name is the root's name.
                    type: string
                  namespace:
                    description: Namespace is the root's namespace. It is empty for
                      a cluster-scoped root.
                    type: string
                required:
                - kind
                - name
                type: object
              rule:
                description: Rule names the rule that placed the root. It is empty
                  if the default shard took it.
                type: string
              shard:
                description: Shard is the shard that has the root, or that is giving
                  it up if draining is true. It is empty for a held root.
                type: string
              since:
                description: Since is when the drain began or, if there is no drain,
                  when the root was last given to a shard or held.
                format: date-time
                type: string
              uid:
                description: |-
                  UID is that root's UID. If the root is created again with another UID, no shard can see or write it until the
                  controller has updated the assignment.
                type: string
              unit:
                description: Unit identifies the unit that the root is part of. It
                  is absent if the root is the only one in its unit.
                properties:
                  checksum:
                    description: |-
                      Checksum is a hash of the UIDs that the roots have now. Only the lead of a large unit has it.
                      A unit becomes large at 17 roots, unless one of its shard's proxies is too old for that.
                    type: string
                  digest:
                    description: |-
                      Digest is a hash of the roots' names and UIDs. A large unit keeps its digest while roots join and leave,
                      until it moves or gets another lead.
                    type: string
                  lead:
                    description: Lead is the root that rules are matched against.
                    properties:
                      group:
                        description: Group is the API group, such as apps. It is empty
                          for the core group.
                        type: string
                      kind:
                        description: Kind is the name of the kind, such as Elasticsearch.
                        minLength: 1
                        type: string
                      name:
                        description: Name is the root's name.
                        type: string
                      namespace:
                        description: Namespace is the root's namespace. It is empty
                          for a cluster-scoped root.
                        type: string
                    required:
                    - kind
                    - name
                    type: object
                  size:
                    description: |-
                      Size is the number of roots, and so of assignments. In a large unit the lead has it with a minus sign, which keeps
                      the fences of an old proxy shut, and the other roots have 0.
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
