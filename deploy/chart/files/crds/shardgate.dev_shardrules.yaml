---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: shardrules.shardgate.dev
spec:
  group: shardgate.dev
  names:
    categories:
    - shardgate
    kind: ShardRules
    listKind: ShardRulesList
    plural: shardrules
    singular: shardrules
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .spec.defaultShard
      name: Default
      type: string
    - jsonPath: .status.moving
      name: Moving
      type: integer
    - jsonPath: .status.held
      name: Held
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    - jsonPath: .status.lastHeartbeatTime
      name: Heartbeat
      priority: 1
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          ShardRules divides an operator's objects between shards, each of which runs one version of the operator.
          What it divides is units: a unit is a resource that the operator reconciles, with all that belongs to it or refers
          to it. Operators that create each other's resources share one ShardRules.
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
            description: ShardRulesSpec names the shards, says which units each gets,
              and describes the operator.
            properties:
              approvedGeneration:
                description: |-
                  ApprovedGeneration lets an edit exceed maxMovesPerEdit. Set it to status.pendingEdit.generation. An edit can also
                  approve itself, by setting this to the metadata.generation that the edit will have.
                format: int64
                minimum: 0
                type: integer
              children:
                description: |-
                  Children says whether a shard can read the children of other shards' roots. It can never write them. Default:
                  Hidden.
                enum:
                - Hidden
                - Visible
                type: string
              configMaps:
                description: |-
                  ConfigMaps are those in its own namespace from which the operator reads its configuration through the API, and
                  which it does not write. The copy that `shardgate upgrade begin` makes sees them as they were at that time.
                items:
                  description: ConfigMapSelector selects ConfigMaps in the operator's
                    namespace. Set one of its fields.
                  properties:
                    matchLabels:
                      additionalProperties:
                        type: string
                      description: MatchLabels selects every ConfigMap that has all
                        these labels.
                      type: object
                    name:
                      description: Name selects the ConfigMap with this name.
                      type: string
                  type: object
                maxItems: 32
                type: array
              defaultShard:
                description: |-
                  DefaultShard gets every unit that no rule matches, including those in new namespaces.
                  It also writes the singletons, and the orphans that have no last shard.
                maxLength: 63
                type: string
              handover:
                description: |-
                  Handover says how a unit is taken from an operator. With Live it gets a DELETED event for each of the unit's objects.
                  With Restart it is restarted instead, and is never told that an object which exists is gone. Default: Live, or the
                  preset's value.
                enum:
                - Live
                - Restart
                type: string
              leases:
                description: |-
                  Leases are the names of the operator's leader leases. Each shard gets its own copy of each, so that every version
                  can lead at once. Write configmaps/NAME or endpoints/NAME for a lock that is kept in such an object.
                items:
                  type: string
                maxItems: 32
                type: array
              maxMovesPerEdit:
                description: |-
                  MaxMovesPerEdit makes an edit of this spec wait if it would move more units than this, until approvedGeneration
                  names it. Units that pins and rollouts move do not count. Default: no limit.
                format: int32
                type: integer
                x-kubernetes-validations:
                - message: write 1 or more, or remove the field to have no limit
                  rule: self > 0
              owners:
                description: |-
                  Owners are kinds that stand between a root and its children in a chain of ownerReferences. The built-in workloads
                  and Services are always followed, and need not be listed.
                items:
                  description: GroupKind names a kind, in any of its API versions.
                  properties:
                    group:
                      description: Group is the API group, such as apps. It is empty
                        for the core group.
                      type: string
                    kind:
                      description: Kind is the name of the kind, such as Elasticsearch.
                      minLength: 1
                      type: string
                  required:
                  - kind
                  type: object
                maxItems: 128
                type: array
              pins:
                description: |-
                  Pins keep single units in a shard, above every rule and rollout. `shardgate move` adds one, and `shardgate unpin`
                  removes it. A pin also moves a unit that is unhealthy or busy.
                items:
                  description: Pin keeps one unit in one shard, whatever the rules
                    and the rollouts say. It can name any root of the unit.
                  properties:
                    group:
                      description: Group is the API group of the root's kind. It is
                        needed only if two root kinds have the same name.
                      maxLength: 253
                      type: string
                    kind:
                      description: Kind is the root's kind, such as Elasticsearch.
                      maxLength: 63
                      minLength: 1
                      type: string
                    name:
                      description: Name is the root's name.
                      maxLength: 253
                      minLength: 1
                      type: string
                    namespace:
                      description: Namespace is the root's namespace. Leave it out
                        for a cluster-scoped root.
                      maxLength: 63
                      type: string
                    shard:
                      description: Shard is the shard that gets the unit, provided
                        that it accepts the unit's version.
                      maxLength: 63
                      type: string
                  required:
                  - kind
                  - name
                  - shard
                  type: object
                maxItems: 512
                type: array
              pods:
                description: |-
                  Pods selects the operator's Pods, with one entry for each of its workloads. The controller's webhook adds the
                  proxy to each of these Pods when it is created. While the webhook is down, they cannot be created.
                  Leave it out if you add the proxy with `shardgate inject`.
                items:
                  description: OperatorPods selects the Pods of one of the operator's
                    workloads, and says how the proxy is added to them.
                  properties:
                    container:
                      description: |-
                        Container names the operator's container. Default: the only container, or else the one that the annotation
                        kubectl.kubernetes.io/default-container names, or else the one called manager.
                      maxLength: 63
                      type: string
                    keepToken:
                      description: |-
                        KeepToken leaves the service account's token in the operator's container, for an operator that also shows it to
                        other systems, such as Vault. Only KUBECONFIG then leads to the proxy, and a client that ignores it sees and
                        writes every unit. By default the container gets a token that only its proxy accepts.
                      type: boolean
                    keepUser:
                      description: |-
                        KeepUser sets no runAsUser, for platforms that give all containers of a Pod the same user. The operator and the
                        proxy must run as one user, so by default both get user 65532 if the Pod names none.
                      type: boolean
                    namespace:
                      description: Namespace is the namespace of the Pods.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    selector:
                      description: |-
                        Selector selects the Pods by their labels. Use labels that stay the same from one version of the operator to
                        the next, such as the selector of its Deployment. A Pod that is not selected runs without a proxy.
                      properties:
                        matchExpressions:
                          description: matchExpressions is a list of label selector
                            requirements. The requirements are ANDed.
                          items:
                            description: |-
                              A label selector requirement is a selector that contains values, a key, and an operator that
                              relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector
                                  applies to.
                                type: string
                              operator:
                                description: |-
                                  operator represents a key's relationship to a set of values.
                                  Valid operators are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: |-
                                  values is an array of string values. If the operator is In or NotIn,
                                  the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                  the values array must be empty. This array is replaced during a strategic
                                  merge patch.
                                items:
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: |-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                            map is equivalent to an element of matchExpressions, whose key field is "key", the
                            operator is "In", and the values array contains only "value". The requirements are ANDed.
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-validations:
                      - message: 'an empty selector would select every Pod of the
                          namespace: name the labels of the operator''s Pods'
                        rule: (has(self.matchLabels) && size(self.matchLabels) > 0)
                          || (has(self.matchExpressions) && size(self.matchExpressions)
                          > 0)
                    sidecar:
                      description: Sidecar adjusts the proxy's container.
                      properties:
                        adminPort:
                          description: 'AdminPort is where the proxy serves its metrics
                            and probes. Default: 6445.'
                          format: int32
                          maximum: 65535
                          minimum: 1
                          type: integer
                        port:
                          description: |-
                            Port is where the proxy serves the operator, on loopback. Default: 443, so that a client that dials
                            kubernetes.default.svc reaches the proxy too, or 6444 if the Pod has keepToken or cannot spare port 443.
                          format: int32
                          maximum: 65535
                          minimum: 1
                          type: integer
                        resources:
                          description: Resources replaces the default, which requests
                            50m of CPU and 64Mi of memory, with limits of 1 CPU and
                            512Mi.
                          properties:
                            claims:
                              description: |-
                                Claims lists the names of resources, defined in spec.resourceClaims,
                                that are used by this container.

                                This field depends on the
                                DynamicResourceAllocation feature gate.

                                This field is immutable. It can only be set for containers.
                              items:
                                description: ResourceClaim references one entry in
                                  PodSpec.ResourceClaims.
                                properties:
                                  name:
                                    description: |-
                                      Name must match the name of one entry in pod.spec.resourceClaims of
                                      the Pod where this field is used. It makes that resource available
                                      inside a container.
                                    type: string
                                  request:
                                    description: |-
                                      Request is the name chosen for a request in the referenced claim.
                                      If empty, everything from the claim is made available, otherwise
                                      only the result of this request.
                                    type: string
                                required:
                                - name
                                type: object
                              type: array
                              x-kubernetes-list-map-keys:
                              - name
                              x-kubernetes-list-type: map
                            limits:
                              additionalProperties:
                                anyOf:
                                - type: integer
                                - type: string
                                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                                x-kubernetes-int-or-string: true
                              description: |-
                                Limits describes the maximum amount of compute resources allowed.
                                More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                              type: object
                            requests:
                              additionalProperties:
                                anyOf:
                                - type: integer
                                - type: string
                                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                                x-kubernetes-int-or-string: true
                              description: |-
                                Requests describes the minimum amount of compute resources required.
                                If Requests is omitted for a container, it defaults to Limits if that is explicitly specified,
                                otherwise to an implementation-defined value. Requests cannot exceed Limits.
                                More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                              type: object
                          type: object
                      type: object
                    webhook:
                      description: Webhook describes this workload's webhook server.
                        Its fields replace those of spec.webhook.
                      properties:
                        certFile:
                          description: |-
                            CertFile is the path of the serving certificate in the operator's container. It must be on a volume. Default:
                            tls.crt in the folder that a flag such as --webhook-cert-dir names, or else in /tmp/k8s-webhook-server/serving-certs.
                          maxLength: 1024
                          type: string
                        keyFile:
                          description: KeyFile is the path of that certificate's key.
                            Set both or neither.
                          maxLength: 1024
                          type: string
                        port:
                          description: |-
                            Port is the port of the Pod that the webhook's Service targets. Default: the container port that is named for
                            a webhook, or else the one in a flag or a variable such as --webhook-port, or else 9443 if the container declares it.
                          format: int32
                          maximum: 65535
                          minimum: 1
                          type: integer
                        portFlag:
                          description: |-
                            PortFlag is the operator's flag for that port, such as --webhook-port. It is added if the container lacks it.
                            Default: the flag or the variable whose value is the port.
                          maxLength: 128
                          type: string
                        routing:
                          description: 'Routing says how the proxy gets the webhook''s
                            port. Default: Auto.'
                          enum:
                          - Auto
                          - Redirect
                          - Disabled
                          type: string
                      type: object
                  required:
                  - namespace
                  - selector
                  type: object
                maxItems: 16
                type: array
              preset:
                description: |-
                  Preset names built-in descriptions of operators, such as eck. The fields beside it add to the presets,
                  and replace their healthy, busy, groupBy, children, handover and settle.
                items:
                  type: string
                maxItems: 32
                type: array
              roots:
                description: |-
                  Roots are the kinds that the operator reconciles. When a unit has roots of several kinds, the order of this list
                  helps to choose its lead.
                items:
                  description: Root describes a kind that the operator reconciles.
                    The controller reads it in the API server's preferred version.
                  properties:
                    busy:
                      description: |-
                        Busy is a CEL condition over the root, which is called self. While it is true of a root, or cannot be evaluated, only
                        a pin moves the root's unit to another shard. Default: a root is never busy.
                      maxLength: 4096
                      type: string
                    childLabels:
                      description: |-
                        ChildLabels are the labels with which the operator marks an object as belonging to a root of this kind. Objects
                        that an ownerReference links to the root need none.
                      items:
                        description: ChildLabel describes a label that makes an object
                          the child of a root.
                        properties:
                          name:
                            description: Name is the key of the label whose value
                              is the root's name.
                            type: string
                          namespace:
                            description: |-
                              Namespace is the key of the label whose value is the root's namespace. Default: the root is in the child's
                              namespace.
                            type: string
                          when:
                            additionalProperties:
                              type: string
                            description: |-
                              When lists other labels that an object must have to count as a child. Use it if objects that the operator does not
                              manage can carry the label too.
                            type: object
                        required:
                        - name
                        type: object
                      type: array
                    group:
                      description: Group is the API group, such as apps. It is empty
                        for the core group.
                      type: string
                    groupBy:
                      description: |-
                        GroupBy is a dotted field path, such as spec.clusterName. Roots of one namespace that have the same value there
                        always share a shard, whatever their kinds.
                      type: string
                    healthy:
                      description: |-
                        Healthy is a CEL condition over the root, which is called self. A root is unhealthy if the condition is false or
                        cannot be evaluated. By default a root is healthy if its Ready condition is true for its current generation, going
                        by the observedGeneration of the condition, or else by that of the status if there is one.
                      maxLength: 4096
                      type: string
                    kind:
                      description: Kind is the name of the kind, such as Elasticsearch.
                      minLength: 1
                      type: string
                    optional:
                      description: Optional lets the ShardRules be Ready while the
                        kind is not installed. A preset's kinds are always optional.
                      type: boolean
                    passive:
                      description: |-
                        Passive says that the operator does not watch this kind, and reads it only on behalf of another root of the unit.
                        Such a root moves with its unit, and nothing waits for the operator to watch or to read it.
                      type: boolean
                    references:
                      description: References are the fields in which a root of this
                        kind names another root. The two then always share a shard.
                      items:
                        description: Reference is a field of a root that names another
                          root.
                        properties:
                          group:
                            description: Group is the API group of that kind. It is
                              needed only if two root kinds have the same name.
                            type: string
                          kind:
                            description: Kind is the kind of the root that the field
                              names. It must be a root kind.
                            type: string
                          path:
                            description: |-
                              Path is a dotted field path, such as spec.clusterRef. It leads to a name, or to an object that has a name and may
                              have a namespace. If it passes through a list, every item is followed.
                            minLength: 1
                            type: string
                        required:
                        - kind
                        - path
                        type: object
                      type: array
                  required:
                  - kind
                  type: object
                maxItems: 128
                type: array
              rules:
                description: Rules are tried in order. A unit is placed by the first
                  rule that matches its lead and whose shard accepts it.
                items:
                  description: Rule places the units that it matches. It has exactly
                    one of shard, spread and hold.
                  properties:
                    failoverAfter:
                      description: |-
                        FailoverAfter is how long a shard of the spread may be without an operator before its units go to the spread's other
                        shards. They return, a few at a time, once it is steady again. From 5s to 24h. Default: they stay.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: write a duration from 5s to 24h, such as 2m, or remove
                          the field to have no failover
                        rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') &&
                          duration(self) >= duration('5s') && duration(self) <= duration('24h')
                    hold:
                      description: Hold gives the matched units to no shard. No operator
                        sees or writes a held unit.
                      type: boolean
                    match:
                      description: Match selects the units. If it is empty, the rule
                        matches all of them.
                      properties:
                        expression:
                          description: |-
                            Expression is a CEL expression that must be true of the lead, which it calls self.
                            It has the libraries and the cost limit of Kubernetes' CEL.
                          maxLength: 4096
                          type: string
                        kinds:
                          description: Kinds must include the lead's kind. Each must
                            be a root kind.
                          items:
                            type: string
                          maxItems: 128
                          minItems: 1
                          type: array
                        names:
                          description: Names are globs, one of which must match the
                            lead's name. A glob may use *, ? and [a-z]. An empty list
                            is refused.
                          items:
                            type: string
                          maxItems: 4096
                          minItems: 1
                          type: array
                        namespaceSelector:
                          description: NamespaceSelector selects by the labels of
                            the lead's namespace. It never matches a cluster-scoped
                            lead.
                          properties:
                            matchExpressions:
                              description: matchExpressions is a list of label selector
                                requirements. The requirements are ANDed.
                              items:
                                description: |-
                                  A label selector requirement is a selector that contains values, a key, and an operator that
                                  relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector
                                      applies to.
                                    type: string
                                  operator:
                                    description: |-
                                      operator represents a key's relationship to a set of values.
                                      Valid operators are In, NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: |-
                                      values is an array of string values. If the operator is In or NotIn,
                                      the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                      the values array must be empty. This array is replaced during a strategic
                                      merge patch.
                                    items:
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                              x-kubernetes-list-type: atomic
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: |-
                                matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                map is equivalent to an element of matchExpressions, whose key field is "key", the
                                operator is "In", and the values array contains only "value". The requirements are ANDed.
                              type: object
                          type: object
                          x-kubernetes-map-type: atomic
                        namespaces:
                          description: |-
                            Namespaces are globs, one of which must match the lead's namespace. A glob may use *, ? and [a-z].
                            An empty list is refused. It never matches a cluster-scoped lead.
                          items:
                            type: string
                          maxItems: 4096
                          minItems: 1
                          type: array
                        objectSelector:
                          description: ObjectSelector selects by the lead's labels.
                          properties:
                            matchExpressions:
                              description: matchExpressions is a list of label selector
                                requirements. The requirements are ANDed.
                              items:
                                description: |-
                                  A label selector requirement is a selector that contains values, a key, and an operator that
                                  relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector
                                      applies to.
                                    type: string
                                  operator:
                                    description: |-
                                      operator represents a key's relationship to a set of values.
                                      Valid operators are In, NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: |-
                                      values is an array of string values. If the operator is In or NotIn,
                                      the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                      the values array must be empty. This array is replaced during a strategic
                                      merge patch.
                                    items:
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                              x-kubernetes-list-type: atomic
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: |-
                                matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                map is equivalent to an element of matchExpressions, whose key field is "key", the
                                operator is "In", and the values array contains only "value". The requirements are ANDed.
                              type: object
                          type: object
                          x-kubernetes-map-type: atomic
                        percent:
                          description: Percent selects about that share of the units,
                            and always the same ones. Raising it only adds units.
                          format: int32
                          maximum: 100
                          minimum: 0
                          type: integer
                        version:
                          description: |-
                            Version is a semver range for the unit's version, and needs spec.versioning.
                            It never matches a new root, which has no version yet.
                          maxLength: 256
                          type: string
                      type: object
                    name:
                      description: Name identifies the rule in the output of `shardgate
                        explain` and `shardgate plan`.
                      maxLength: 63
                      minLength: 1
                      type: string
                    shard:
                      description: Shard names the shard that gets every matched unit.
                      maxLength: 63
                      type: string
                    spread:
                      additionalProperties:
                        format: int32
                        type: integer
                      description: |-
                        Spread divides the matched units between shards, by weight. Only shards that accept the unit take part.
                        Changing one weight moves units only to or from that shard.
                      maxProperties: 32
                      type: object
                      x-kubernetes-validations:
                      - message: weights may not be negative, and one must be above
                          0
                        rule: self.all(name, self[name] >= 0) && self.exists(name,
                          self[name] > 0)
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: a rule needs exactly one of shard, spread and hold
                    rule: '(has(self.shard) ? 1 : 0) + (has(self.spread) ? 1 : 0)
                      + (has(self.hold) && self.hold ? 1 : 0) == 1'
                  - message: failoverAfter needs a spread of two or more shards, among
                      which the units fail over
                    rule: '!has(self.failoverAfter) || (has(self.spread) && size(self.spread)
                      > 1)'
                maxItems: 256
                type: array
                x-kubernetes-validations:
                - message: give each rule a name of its own
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
              settle:
                description: |-
                  Settle gives an operator time to cache the children of a unit that moves to it. The proxy waits this long after
                  the operator has read the children, and only then shows it the roots and lets it write. At most 10m. Default: 1s,
                  or the preset's value.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: write a duration of at most 10m, such as 500ms or 2s
                  rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self)
                    <= duration('10m')
              shards:
                description: Shards are the versions of the operator that share the
                  units.
                items:
                  description: Shard is one version of the operator, with all its
                    replicas.
                  properties:
                    accepts:
                      description: |-
                        Accepts is a semver range, such as ">=1.2 <2". The shard is never given a unit whose version is outside it.
                        It needs spec.versioning.
                      maxLength: 256
                      type: string
                    images:
                      description: |-
                        Images are globs for the image of the operator's container. A Pod of spec.pods joins the first shard that has
                        a matching glob, and is refused if there is none. A Pod with the label shardgate.dev/shard joins that shard instead.
                        In a glob, * stands for any text, slashes included. An image that has both a tag and a digest matches by either.
                      items:
                        maxLength: 512
                        type: string
                      maxItems: 32
                      type: array
                    keepLeases:
                      description: |-
                        KeepLeases lets this shard use the operator's leader leases under their own names, where other shards get renamed
                        copies. Set it on the version that ran before Shardgate, so that its Pods with and without a proxy never lead
                        together. At most one shard may have it.
                      type: boolean
                    limits:
                      description: Limits bounds the rate of the shard's writes, and
                        how much it may delete.
                      properties:
                        destructive:
                          description: |-
                            Destructive sets the shard's breaker, which counts deletes of volume claims, volumes, Secrets, workloads, roots,
                            Namespaces and CRDs.
                          properties:
                            max:
                              description: Max is the number of destructive writes
                                that all the shard's proxies together let through
                                within per. At most 1000.
                              format: int32
                              type: integer
                              x-kubernetes-validations:
                              - message: write 1 to 1000, or remove destructive to
                                  have no limit
                                rule: self > 0 && self <= 1000
                            per:
                              description: Per is the length of the sliding window
                                in which they are counted, from 1s to 24h.
                              maxLength: 32
                              type: string
                              x-kubernetes-validations:
                              - message: write a duration from 1s to 24h, such as
                                  10m
                                rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$')
                                  && duration(self) >= duration('1s') && duration(self)
                                  <= duration('24h')
                          required:
                          - max
                          - per
                          type: object
                        writesPerSecond:
                          description: |-
                            WritesPerSecond delays the writes through each proxy of the shard that exceed this rate. Writes to leader leases are
                            never delayed.
                          format: int32
                          type: integer
                          x-kubernetes-validations:
                          - message: write 1 or more, or remove the field to have
                              no limit
                            rule: self > 0
                      type: object
                    name:
                      description: Name identifies the shard in rules, in rollouts
                        and in a proxy's --shard flag. It must be a DNS label.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 32
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: at most one shard may have keepLeases
                  rule: size(self.filter(s, has(s.keepLeases) && s.keepLeases)) <=
                    1
              singletons:
                description: |-
                  Singletons are objects that every version of the operator rewrites, such as a webhook's certificate. Only the
                  default shard's writes to them are stored. Any other shard reads its own writes back from its proxy.
                items:
                  description: Singleton names an object that all shards see, and
                    that only the default shard may change.
                  properties:
                    group:
                      description: Group is the API group. It is empty for the core
                        group.
                      type: string
                    name:
                      description: Name is the object's name.
                      type: string
                    namespace:
                      description: 'Namespace limits the entry to one namespace. Default:
                        every namespace.'
                      type: string
                    resource:
                      description: Resource is the plural resource name, such as configmaps.
                      type: string
                  required:
                  - name
                  - resource
                  type: object
                maxItems: 128
                type: array
              versioning:
                description: Versioning turns on routing by the version that an operator
                  records on its roots.
                properties:
                  annotation:
                    description: Annotation is the key of the annotation in which
                      the operator records its version on a root.
                    minLength: 1
                    type: string
                  unmarked:
                    description: Unmarked gives a version to roots that an operator
                      managed before it began to write the annotation.
                    properties:
                      assume:
                        description: Assume is the version that an old root is taken
                          to have.
                        minLength: 1
                        type: string
                      withChildren:
                        description: WithChildren lists resources, such as pods. A
                          root is old if it has such children when the controller
                          first sees it.
                        items:
                          type: string
                        maxItems: 16
                        minItems: 1
                        type: array
                    required:
                    - assume
                    - withChildren
                    type: object
                required:
                - annotation
                type: object
              webhook:
                description: Webhook describes the operator's webhook server, for
                  the Pods of spec.pods. Its fields replace those of the presets.
                properties:
                  certFile:
                    description: |-
                      CertFile is the path of the serving certificate in the operator's container. It must be on a volume. Default:
                      tls.crt in the folder that a flag such as --webhook-cert-dir names, or else in /tmp/k8s-webhook-server/serving-certs.
                    maxLength: 1024
                    type: string
                  keyFile:
                    description: KeyFile is the path of that certificate's key. Set
                      both or neither.
                    maxLength: 1024
                    type: string
                  port:
                    description: |-
                      Port is the port of the Pod that the webhook's Service targets. Default: the container port that is named for
                      a webhook, or else the one in a flag or a variable such as --webhook-port, or else 9443 if the container declares it.
                    format: int32
                    maximum: 65535
                    minimum: 1
                    type: integer
                  portFlag:
                    description: |-
                      PortFlag is the operator's flag for that port, such as --webhook-port. It is added if the container lacks it.
                      Default: the flag or the variable whose value is the port.
                    maxLength: 128
                    type: string
                  routing:
                    description: 'Routing says how the proxy gets the webhook''s port.
                      Default: Auto.'
                    enum:
                    - Auto
                    - Redirect
                    - Disabled
                    type: string
                type: object
            required:
            - defaultShard
            - shards
            type: object
            x-kubernetes-validations:
            - fieldPath: .defaultShard
              messageExpression: '''unknown shard '' + self.defaultShard + '': add
                it to spec.shards, or name one that is there'''
              rule: self.shards.exists(s, s.name == self.defaultShard)
            - fieldPath: .rules
              messageExpression: '''unknown shard %s: add it to spec.shards, or name
                one that is there''.format([self.rules.filter(r, has(r.shard) && !self.shards.exists(s,
                s.name == r.shard))[0].shard])'
              rule: '!has(self.rules) || self.rules.all(r, !has(r.shard) || self.shards.exists(s,
                s.name == r.shard))'
            - fieldPath: .rules
              message: 'a spread names an unknown shard: add it to spec.shards, or
                name one that is there'
              rule: '!has(self.rules) || self.rules.all(r, !has(r.spread) || r.spread.all(name,
                self.shards.exists(s, s.name == name)))'
            - fieldPath: .pins
              messageExpression: '''unknown shard %s: add it to spec.shards, name
                one that is there, or remove the pin''.format([self.pins.filter(p,
                !self.shards.exists(s, s.name == p.shard))[0].shard])'
              rule: '!has(self.pins) || self.pins.all(p, self.shards.exists(s, s.name
                == p.shard))'
            - message: 'say what the operator reconciles: set preset or roots'
              rule: (has(self.preset) && size(self.preset) > 0) || (has(self.roots)
                && size(self.roots) > 0)
            - message: accepts and match.version need spec.versioning, which says
                where versions are recorded
              rule: has(self.versioning) || (self.shards.all(s, !has(s.accepts)) &&
                (!has(self.rules) || self.rules.all(r, !has(r.match) || !has(r.match.version))))
          status:
            default:
              observedGeneration: -1
            description: ShardRulesStatus reports how far the fleet is from the spec.
            properties:
              adoption:
                description: Adoption shows whether the shard with keepLeases has
                  taken over from the operator's Pod that had no proxy.
                properties:
                  acquired:
                    description: Acquired names the leases that have been acquired
                      through a proxy so far.
                    items:
                      type: string
                    type: array
                  complete:
                    description: Complete is true once other shards may be given units.
                      It never turns false again.
                    type: boolean
                type: object
              conditions:
                description: |-
                  Conditions has Ready, which is true when every unit is in the shard that this generation gives it, and an operator
                  can write it there. While it is false, either Reconciling or Stalled is true: Stalled if someone has to act.
                  With spec.pods there is also Injecting, which is true when the webhook selects those Pods.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              configuration:
                description: Configuration is what proxies follow. It comes from the
                  last valid spec.
                properties:
                  defaultShard:
                    description: DefaultShard is the shard that may write singletons,
                      and orphans whose root has no assignment any more.
                    type: string
                  draining:
                    description: |-
                      Draining tells the proxies of every shard to refuse writes. The controller sets it before it changes links or
                      defaultShard, so that two proxies never write by different configurations.
                    type: boolean
                  handover:
                    description: Handover is Restart, or empty for Live.
                    enum:
                    - Live
                    - Restart
                    type: string
                  keepLeases:
                    description: KeepLeases names the shard, if any, whose leader
                      leases are not renamed.
                    type: string
                  leases:
                    description: Leases are the names of the operator's leader leases.
                    items:
                      type: string
                    type: array
                  limits:
                    additionalProperties:
                      description: ShardLimits bounds what the operator of one shard
                        may do.
                      properties:
                        destructive:
                          description: |-
                            Destructive sets the shard's breaker, which counts deletes of volume claims, volumes, Secrets, workloads, roots,
                            Namespaces and CRDs.
                          properties:
                            max:
                              description: Max is the number of destructive writes
                                that all the shard's proxies together let through
                                within per. At most 1000.
                              format: int32
                              type: integer
                              x-kubernetes-validations:
                              - message: write 1 to 1000, or remove destructive to
                                  have no limit
                                rule: self > 0 && self <= 1000
                            per:
                              description: Per is the length of the sliding window
                                in which they are counted, from 1s to 24h.
                              maxLength: 32
                              type: string
                              x-kubernetes-validations:
                              - message: write a duration from 1s to 24h, such as
                                  10m
                                rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$')
                                  && duration(self) >= duration('1s') && duration(self)
                                  <= duration('24h')
                          required:
                          - max
                          - per
                          type: object
                        writesPerSecond:
                          description: |-
                            WritesPerSecond delays the writes through each proxy of the shard that exceed this rate. Writes to leader leases are
                            never delayed.
                          format: int32
                          type: integer
                          x-kubernetes-validations:
                          - message: write 1 or more, or remove the field to have
                              no limit
                            rule: self > 0
                      type: object
                    description: Limits has the limits of each shard that has any,
                      under the shard's name.
                    maxProperties: 64
                    type: object
                  links:
                    description: Links says how to find the roots that an object belongs
                      to.
                    properties:
                      children:
                        description: Children says whether a shard can read the children
                          of other shards' roots.
                        enum:
                        - Hidden
                        - Visible
                        type: string
                      owners:
                        description: Owners are the kinds whose ownerReferences are
                          followed, besides the built-in workloads and Services.
                        items:
                          description: GroupKind names a kind, in any of its API versions.
                          properties:
                            group:
                              description: Group is the API group, such as apps. It
                                is empty for the core group.
                              type: string
                            kind:
                              description: Kind is the name of the kind, such as Elasticsearch.
                              minLength: 1
                              type: string
                          required:
                          - kind
                          type: object
                        type: array
                      roots:
                        description: |-
                          Roots lists every root kind, even one that is not installed yet, so that the very first object of that kind is
                          filtered.
                        items:
                          description: RootLinks is a root kind, with the labels that
                            link an object to a root of that kind.
                          properties:
                            childLabels:
                              description: ChildLabels are labels whose value is the
                                name of a root of this kind.
                              items:
                                description: ChildLabel describes a label that makes
                                  an object the child of a root.
                                properties:
                                  name:
                                    description: Name is the key of the label whose
                                      value is the root's name.
                                    type: string
                                  namespace:
                                    description: |-
                                      Namespace is the key of the label whose value is the root's namespace. Default: the root is in the child's
                                      namespace.
                                    type: string
                                  when:
                                    additionalProperties:
                                      type: string
                                    description: |-
                                      When lists other labels that an object must have to count as a child. Use it if objects that the operator does not
                                      manage can carry the label too.
                                    type: object
                                required:
                                - name
                                type: object
                              type: array
                            group:
                              description: Group is the API group, such as apps. It
                                is empty for the core group.
                              type: string
                            kind:
                              description: Kind is the name of the kind, such as Elasticsearch.
                              minLength: 1
                              type: string
                          required:
                          - kind
                          type: object
                        type: array
                    required:
                    - roots
                    type: object
                  revision:
                    description: |-
                      Revision identifies this configuration. It differs whenever another field does, even between two ShardRules that
                      have had the same name.
                    type: string
                  settle:
                    description: Settle is how long a proxy waits between its operator
                      reading a unit's children and being shown the unit's roots.
                    type: string
                  shards:
                    description: Shards names the shards. A shard that was removed
                      from the spec stays here until it has no units.
                    items:
                      type: string
                    type: array
                  singletons:
                    description: Singletons are the objects that only the default
                      shard may change.
                    items:
                      description: Singleton names an object that all shards see,
                        and that only the default shard may change.
                      properties:
                        group:
                          description: Group is the API group. It is empty for the
                            core group.
                          type: string
                        name:
                          description: Name is the object's name.
                          type: string
                        namespace:
                          description: 'Namespace limits the entry to one namespace.
                            Default: every namespace.'
                          type: string
                        resource:
                          description: Resource is the plural resource name, such
                            as configmaps.
                          type: string
                      required:
                      - name
                      - resource
                      type: object
                    type: array
                required:
                - defaultShard
                - links
                - revision
                - settle
                - shards
                type: object
              held:
                description: Held counts the units that no shard has.
                format: int32
                type: integer
              lastGoodSpec:
                description: |-
                  LastGoodSpec is the spec that Configuration came from. It places new roots and Pods while the spec is invalid,
                  and all units while an edit waits for approval.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              lastHeartbeatTime:
                description: |-
                  LastHeartbeatTime is when the controller last found this status to be true. It does so every 10 seconds.
                  After 30 seconds without that, the status is stale.
                format: date-time
                type: string
              moving:
                description: Moving counts the units that are being handed over, or
                  wait to be.
                format: int32
                type: integer
              observedGeneration:
                description: ObservedGeneration is the generation of the spec that
                  this status describes.
                format: int64
                type: integer
              pendingEdit:
                description: PendingEdit is set while an edit waits for approval,
                  because it would move more units than spec.maxMovesPerEdit.
                properties:
                  digest:
                    description: Digest is a hash of the fields that place units.
                      An approval does not cover a later change to those.
                    type: string
                  generation:
                    description: Generation is the value to write in spec.approvedGeneration.
                    format: int64
                    type: integer
                  moves:
                    description: Moves is the number of units that the edit would
                      have moved when it was made.
                    format: int32
                    type: integer
                  summary:
                    description: Summary says between which shards they would move.
                    type: string
                required:
                - digest
                - generation
                - moves
                type: object
              shards:
                description: Shards counts each shard's units and live proxies.
                items:
                  description: ShardStatus is one shard's share of the fleet.
                  properties:
                    admission:
                      description: |-
                        Admission is Routed if the shard's proxies answer the calls to the operator's webhooks, PartlyRouted if only some do,
                        and NoWebhook if they say that this version has no webhook server. It is empty if they take no part.
                      type: string
                    breakerTripped:
                      description: BreakerTripped is true while the shard's destructive
                        writes are refused, because it has exceeded limits.destructive.
                      type: boolean
                    busy:
                      description: Busy counts the shard's units that are in the middle
                        of an operation, and that only a pin can move.
                      format: int32
                      type: integer
                    failedOver:
                      description: FailedOver counts the units that the rules give
                        to this shard, and that others have because it had no operator.
                      format: int32
                      type: integer
                    liveProxies:
                      description: LiveProxies counts the proxies that serve the shard.
                      format: int32
                      type: integer
                    name:
                      description: Name is the shard's name.
                      type: string
                    noClientSince:
                      description: |-
                        NoClientSince is set while the shard has live proxies, and no client lists or watches roots through any of them.
                        Its operator is then starting, is down, or goes around its proxy.
                      format: date-time
                      type: string
                    pinned:
                      description: Pinned counts the shard's units that a pin keeps
                        there.
                      format: int32
                      type: integer
                    unhealthy:
                      description: Unhealthy counts the shard's units that have a
                        root that is not healthy.
                      format: int32
                      type: integer
                    units:
                      description: Units counts the units that the shard has.
                      format: int32
                      type: integer
                    unwatched:
                      description: Unwatched counts the shard's units that have a
                        root in a namespace that its operator does not watch.
                      format: int32
                      type: integer
                  required:
                  - liveProxies
                  - name
                  - units
                  type: object
                type: array
              splits:
                description: |-
                  Splits names up to 10 objects that link to roots in different shards, and that no shard may therefore write.
                  Each comes with its remedy.
                items:
                  type: string
                type: array
              warnings:
                description: Warnings lists what needs attention, each with its remedy.
                  It has at most 10 entries for each reason.
                items:
                  description: Warning is one thing that needs attention.
                  properties:
                    message:
                      description: Message says what is wrong, and what to do.
                      type: string
                    reason:
                      description: Reason names the kind of warning. It is also the
                        reason of the Event that announced it.
                      type: string
                    shard:
                      description: Shard is the shard that it is about, if there is
                        one.
                      type: string
                    subject:
                      description: Subject names the root, rule or object that it
                        is about, if there is one.
                      type: string
                  required:
                  - message
                  - reason
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: 'the name is used as a label value: shorten it to 63 characters'
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
