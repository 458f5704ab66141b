---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: shardrollouts.shardgate.dev
spec:
  group: shardgate.dev
  names:
    categories:
    - shardgate
    kind: ShardRollout
    listKind: ShardRolloutList
    plural: shardrollouts
    singular: shardrollout
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.shardRules
      name: Rules
      type: string
    - jsonPath: .spec.from
      name: From
      type: string
    - jsonPath: .spec.to
      name: To
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.step
      name: Step
      type: integer
    - jsonPath: .status.units.moved
      name: Moved
      type: integer
    - jsonPath: .status.units.total
      name: Units
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: ShardRollout moves units from one shard to another in steps,
          and stops if they turn unhealthy.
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
            description: Spec is the plan of the rollout, and the fields that steer
              it.
            properties:
              abort:
                description: Abort returns the moved units to the old shard. It cannot
                  be called off, and does nothing to a completed rollout.
                type: boolean
              analysis:
                description: Analysis lists checks that run at the end of every step.
                  The step passes only if all of them do.
                items:
                  description: Analysis is a check that runs at the end of each step.
                    Set exactly one of prometheus, webhook and kayenta.
                  properties:
                    interval:
                      description: 'Interval is the wait before a retry, and between
                        two polls of Kayenta. Default: 10s.'
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: write a duration such as 30s, 10m or 1h30m
                        rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
                    kayenta:
                      description: Kayenta compares the two shards in a standalone
                        canary analysis.
                      properties:
                        address:
                          description: Address is the base URL of Kayenta.
                          maxLength: 2048
                          type: string
                        canaryConfigId:
                          description: CanaryConfigID names a canary config stored
                            in Kayenta.
                          maxLength: 256
                          minLength: 1
                          type: string
                        lifetimeMinutes:
                          description: |-
                            LifetimeMinutes is how long Kayenta gathers metrics. A run that has not ended 10 minutes after that gives no
                            verdict. Default: 5.
                          format: int32
                          maximum: 10080
                          minimum: 1
                          type: integer
                        metricsAccount:
                          description: 'MetricsAccount is Kayenta''s metricsAccountName.
                            Default: Kayenta''s choice.'
                          type: string
                        passScore:
                          description: 'PassScore is the lowest score that passes.
                            Default: 95.'
                          format: int32
                          maximum: 100
                          minimum: 1
                          type: integer
                        storageAccount:
                          description: 'StorageAccount is Kayenta''s storageAccountName
                            and configurationAccountName. Default: Kayenta''s choice.'
                          type: string
                      required:
                      - address
                      - canaryConfigId
                      type: object
                    name:
                      description: Name identifies the check in the status.
                      maxLength: 63
                      minLength: 1
                      type: string
                    prometheus:
                      description: Prometheus checks the result of an instant query.
                      properties:
                        address:
                          description: Address is the base URL of Prometheus.
                          maxLength: 2048
                          type: string
                        pass:
                          description: Pass is a CEL condition over a sample's value,
                            which is called result. An example is "result < 0.01".
                          maxLength: 1024
                          type: string
                        query:
                          description: |-
                            Query is PromQL. In it, ${rules}, ${from}, ${to} and ${rollout} stand for the names of the ShardRules, the two
                            shards and the rollout.
                          maxLength: 16384
                          minLength: 1
                          type: string
                      required:
                      - address
                      - pass
                      - query
                      type: object
                    retries:
                      description: |-
                        Retries is how many more attempts follow one that gives no verdict, such as an error or an empty result. When they
                        are used up, the rollout fails. Default: 3.
                      format: int32
                      maximum: 100
                      minimum: 0
                      type: integer
                    secretName:
                      description: |-
                        SecretName names a Secret with credentials, in Shardgate's system namespace. Its key token is sent as a bearer
                        token, or username and password as basic authentication. Its key ca.crt replaces the trusted roots.
                      maxLength: 253
                      type: string
                    timeout:
                      description: 'Timeout limits each request. Default: 30s.'
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: write a duration such as 30s, 10m or 1h30m
                        rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
                    webhook:
                      description: Webhook posts the rollout's state to a URL, whose
                        answer decides.
                      properties:
                        url:
                          description: |-
                            URL gets a POST with the rollout's state as JSON. A 2xx answer passes. 408, 429, 5xx and redirects give no
                            verdict, and any other answer fails.
                          maxLength: 2048
                          type: string
                      required:
                      - url
                      type: object
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: an analysis needs exactly one of prometheus, webhook
                      and kayenta
                    rule: '(has(self.prometheus) ? 1 : 0) + (has(self.webhook) ? 1
                      : 0) + (has(self.kayenta) ? 1 : 0) == 1'
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              attempt:
                description: |-
                  Attempt starts the rollout again from step 1 when you raise it above status.attempt, as after an abort or a failure.
                  An abort that is under way ends first. It does nothing to a completed rollout.
                format: int32
                minimum: 0
                type: integer
              from:
                description: |-
                  From is the shard that the units leave. The rollout covers every unit that the rules, or an earlier completed
                  rollout, give to this shard.
                maxLength: 63
                minLength: 1
                type: string
              last:
                description: |-
                  Last keeps important units for the final step. A unit belongs to an entry if the entry matches any of its roots.
                  The units of each entry start to move when all the units before them have moved and are healthy.
                items:
                  description: |-
                    Match selects a unit if every field that is set matches the unit's lead.
                    The lead is the one root of a unit that rules are matched against.
                  properties:
                    expression:
                      description: |-
                        Expression is a CEL expression that must be true of the lead, which it calls self.
                        It has the libraries and the cost limit of Kubernetes' CEL.
                      maxLength: 4096
                      type: string
                    kinds:
                      description: Kinds must include the lead's kind. Each must be
                        a root kind.
                      items:
                        type: string
                      maxItems: 128
                      minItems: 1
                      type: array
                    names:
                      description: Names are globs, one of which must match the lead's
                        name. A glob may use *, ? and [a-z]. An empty list is refused.
                      items:
                        type: string
                      maxItems: 4096
                      minItems: 1
                      type: array
                    namespaceSelector:
                      description: NamespaceSelector selects by the labels of the
                        lead's namespace. It never matches a cluster-scoped lead.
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
                maxItems: 16
                type: array
              maxInFlight:
                description: |-
                  MaxInFlight is how many units may be moving, or waiting to have been healthy for minHealthy, at one time. Default:
                  1.
                format: int32
                maximum: 500
                minimum: 1
                type: integer
              minHealthy:
                description: |-
                  MinHealthy is how long a moved unit must stay healthy while the new operator runs without interruption. Set it
                  above the time that the new version takes to start changing a unit, because until then the unit shows the health
                  that the old version left. Default: 30s.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: write a duration such as 30s, 10m or 1h30m
                  rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
              onFailure:
                description: |-
                  OnFailure says what happens when a unit misses progressDeadline, an analysis fails, or the new shard's breaker
                  trips. Default: Pause.
                enum:
                - Pause
                - Abort
                type: string
              paused:
                description: Paused stops the rollout from starting moves or analysis.
                  Handovers that have begun still finish.
                type: boolean
              preview:
                description: Preview orders the units by what the new version would
                  do to them, and keeps back those that it would destroy.
                properties:
                  allow:
                    description: Allow lets units in destroys move. An entry names
                      any root of its unit.
                    items:
                      description: RootReference names a root.
                      properties:
                        group:
                          description: Group is the API group, such as apps. It is
                            empty for the core group.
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
                    maxItems: 500
                    type: array
                  allowAll:
                    description: AllowAll lets every unit in destroys move.
                    type: boolean
                  changes:
                    description: Changes lists the roots of the units that it would
                      change without a restart.
                    format: byte
                    type: string
                  destroys:
                    description: Destroys lists the roots of the units of which it
                      would destroy a part. They are passed over until they are allowed.
                    format: byte
                    type: string
                  restarts:
                    description: Restarts lists the roots of the units that it would
                      restart.
                    format: byte
                    type: string
                  unchanged:
                    description: Unchanged lists the roots of the units in which the
                      new version would change nothing.
                    format: byte
                    type: string
                type: object
              progressDeadline:
                description: |-
                  ProgressDeadline is how long one unit may take to become healthy before the rollout fails. A restart of the
                  operator does not reset it. Default: 30m.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: write a duration such as 30s, 10m or 1h30m
                  rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
              promote:
                description: Promote opens the manual gate after the step with this
                  number, counting from 1. It opens no other gate.
                format: int32
                minimum: 0
                type: integer
              retry:
                description: Retry resumes a rollout that a failure has paused. Set
                  it to the value of status.failures.
                format: int32
                minimum: 0
                type: integer
              shardRules:
                description: |-
                  ShardRules names the ShardRules whose units are moved. The rollout never edits it. This field, from and to cannot
                  change once the rollout has started.
                maxLength: 63
                minLength: 1
                type: string
              skip:
                description: |-
                  Skip lists units that stay where they are, also in an abort and after completion. No step waits for them. An entry
                  names any root of its unit. One that names no root pauses the rollout until it is corrected or removed.
                items:
                  description: RootReference names a root.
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
                maxItems: 500
                type: array
              steps:
                description: |-
                  Steps say which units move before each gate. They are cumulative, so each includes the units of the steps before
                  it.
                items:
                  description: Step says which units have moved by the end of one
                    step. Set exactly one of match, count and percent.
                  properties:
                    count:
                      description: Count moves units until this many have moved in
                        all.
                      format: int32
                      minimum: 1
                      type: integer
                    match:
                      description: Match moves the units whose lead it matches.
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
                    percent:
                      description: Percent moves units until this share of them has
                        moved, rounded up to a whole unit.
                      format: int32
                      maximum: 100
                      minimum: 1
                      type: integer
                    soak:
                      description: |-
                        Soak is how long to wait once all the step's units are healthy, before the analysis runs and the step passes. It
                        starts again if the new operator restarts. Manual mode ignores it.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: write a duration such as 30s, 10m or 1h30m
                        rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
                  type: object
                  x-kubernetes-validations:
                  - message: a step needs exactly one of match, count and percent
                    rule: '(has(self.match) ? 1 : 0) + (has(self.count) ? 1 : 0) +
                      (has(self.percent) ? 1 : 0) == 1'
                maxItems: 50
                minItems: 1
                type: array
              to:
                description: To is the shard that the units move to.
                maxLength: 63
                minLength: 1
                type: string
              validationMode:
                description: |-
                  ValidationMode says whether a step passes by itself or waits for a promotion. Default: the controller's
                  --default-validation-mode.
                enum:
                - auto
                - manual
                type: string
            required:
            - from
            - shardRules
            - steps
            - to
            type: object
            x-kubernetes-validations:
            - message: from and to must be different shards
              rule: self.from != self.to
            - message: remove abort and promote when you raise attempt, because they
                were meant for the earlier attempt
              rule: '!has(self.attempt) || self.attempt <= (has(oldSelf.attempt) ?
                oldSelf.attempt : 0) || !((has(self.abort) && self.abort) || (has(self.promote)
                && self.promote > 0))'
          status:
            default:
              observedGeneration: -1
            description: Status is the rollout's progress.
            properties:
              aborting:
                description: Aborting turns true when an abort starts, and stays true
                  until another attempt.
                type: boolean
              analysis:
                description: Analysis has the results for the latest step that was
                  analysed.
                items:
                  description: AnalysisResult is the state of one check.
                  properties:
                    errors:
                      description: Errors counts the attempts that gave no verdict.
                      format: int32
                      type: integer
                    execution:
                      description: Execution is the Kayenta run that is being polled.
                      properties:
                        id:
                          description: ID is Kayenta's canaryAnalysisExecutionId.
                          type: string
                        started:
                          description: Started is when the run began.
                          format: date-time
                          type: string
                      required:
                      - id
                      - started
                      type: object
                    message:
                      description: Message gives the value, the score or the error.
                      type: string
                    name:
                      description: Name is the check's name in spec.analysis.
                      type: string
                    outcome:
                      description: Outcome is the result of the latest attempt.
                      enum:
                      - Running
                      - Error
                      - Passed
                      - Failed
                      type: string
                    step:
                      description: Step is the number of the step that was analysed.
                      format: int32
                      type: integer
                    time:
                      description: Time is when the latest attempt ended.
                      format: date-time
                      type: string
                  required:
                  - name
                  - outcome
                  - step
                  - time
                  type: object
                type: array
              attempt:
                description: Attempt is the latest value of spec.attempt that the
                  rollout has acted on.
                format: int32
                type: integer
              conditions:
                description: |-
                  Conditions are Ready, Accepted, Reconciling, AwaitingPromotion, Stalled and InForce. The message of Ready always
                  says where the rollout stands.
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
              failure:
                description: Failure is what paused or aborted the rollout.
                properties:
                  message:
                    description: Message names the unit, the analysis or the other
                      rollout.
                    type: string
                  reason:
                    description: Reason is ProgressDeadlineExceeded, AnalysisFailed,
                      BreakerTripped, Competing or Restored.
                    type: string
                required:
                - message
                - reason
                type: object
              failures:
                description: Failures counts the failures so far. To resume after
                  one, set spec.retry to this value.
                format: int32
                type: integer
              gateReached:
                description: GateReached is when all the units of the current step
                  had moved and were healthy.
                format: date-time
                type: string
              inFlight:
                description: InFlight lists the units that the rollout is waiting
                  for. A unit is listed before it is moved.
                items:
                  description: UnitInFlight is a unit that a rollout is waiting for.
                  properties:
                    healthySince:
                      description: HealthySince is when the unit last turned healthy
                        in the new shard. The wait of minHealthy counts from then.
                      format: date-time
                      type: string
                    lead:
                      description: Lead is the unit's lead.
                      properties:
                        group:
                          description: Group is the API group, such as apps. It is
                            empty for the core group.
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
                    since:
                      description: Since is when the unit entered this state. The
                        progressDeadline counts from then.
                      format: date-time
                      type: string
                    state:
                      description: State says what the rollout is waiting for.
                      enum:
                      - Moving
                      - Verifying
                      - Relapsed
                      - Starting
                      - Returning
                      type: string
                  required:
                  - lead
                  - since
                  - state
                  type: object
                type: array
              keptApart:
                description: |-
                  KeptApart lists the first 20 units that are linked to a root in another shard, because the rollout has moved only
                  one of the two.
                items:
                  description: UnitKeptApart is a unit that is linked to another,
                    and will be joined with it once both are in one shard.
                  properties:
                    from:
                      description: From is a root of the other unit.
                      properties:
                        group:
                          description: Group is the API group, such as apps. It is
                            empty for the core group.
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
                    lead:
                      description: Lead is the unit's lead.
                      properties:
                        group:
                          description: Group is the API group, such as apps. It is
                            empty for the core group.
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
                  required:
                  - from
                  - lead
                  type: object
                type: array
              matchedStep:
                description: |-
                  MatchedStep is the number of the latest step whose match has selected a unit. That step does not count as empty if
                  the new operator later changes the unit so that it no longer matches.
                format: int32
                type: integer
              observedGeneration:
                description: |-
                  ObservedGeneration is the generation that this status describes. It is -1 until the controller has seen the
                  rollout, so that no GitOps tool takes a rollout without conditions for a finished one.
                format: int64
                type: integer
              operator:
                description: Operator records how long the new shard's operator has
                  run without interruption.
                properties:
                  restarts:
                    description: Restarts counts the restarts and other interruptions
                      that were seen while the operator had units of the rollout.
                    format: int32
                    type: integer
                  runs:
                    description: |-
                      Runs has an identifier for each working replica of the operator. A replica gets a new one whenever it restarts or
                      is otherwise interrupted.
                    items:
                      type: string
                    type: array
                  since:
                    description: Since is when the newest of those runs was first
                      seen. A unit's health before then does not count.
                    format: date-time
                    type: string
                required:
                - runs
                - since
                type: object
              passedOver:
                description: |-
                  PassedOver lists the first 20 units that are due to move, or to return, but cannot, and then the first 20 that are
                  skipped or pinned.
                items:
                  description: UnitPassedOver is a unit that a rollout cannot move
                    for now.
                  properties:
                    lead:
                      description: Lead is the unit's lead.
                      properties:
                        group:
                          description: Group is the API group, such as apps. It is
                            empty for the core group.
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
                    message:
                      description: Message explains the reason in words.
                      type: string
                    reason:
                      description: Reason is Unhealthy, NotAccepted, Unwatched, InDoubt,
                        Busy, Destroys, Skipped or Pinned.
                      type: string
                  required:
                  - lead
                  - message
                  - reason
                  type: object
                type: array
              phase:
                description: Phase sums up the rollout in one word.
                enum:
                - Progressing
                - AwaitingPromotion
                - Paused
                - Completed
                - Aborted
                type: string
              retired:
                description: |-
                  Retired is true once a finished or deleted rollout no longer overrides the rules. Only another attempt makes
                  it false again.
                type: boolean
              sequence:
                description: |-
                  Sequence numbers the rollouts of one ShardRules in the order in which they started. It is absent until this one
                  starts.
                format: int32
                type: integer
              step:
                description: Step is the number of the current step, counting from
                  1.
                format: int32
                type: integer
              units:
                description: Units counts the units that the rollout covers.
                properties:
                  inFlight:
                    description: InFlight counts the units that the rollout is waiting
                      for.
                    format: int32
                    type: integer
                  moved:
                    description: Moved counts the units that are in the new shard,
                      and no longer in flight.
                    format: int32
                    type: integer
                  passedOver:
                    description: PassedOver counts the units that are due to move,
                      or to return, but cannot, and those that are skipped or pinned.
                    format: int32
                    type: integer
                  pending:
                    description: Pending counts the remaining units, which are in
                      the old shard.
                    format: int32
                    type: integer
                  total:
                    description: Total counts the units that would be in the old shard
                      without the rollout.
                    format: int32
                    type: integer
                required:
                - inFlight
                - moved
                - passedOver
                - pending
                - total
                type: object
              validationMode:
                description: ValidationMode is the mode in use, from the spec or from
                  the controller's default.
                enum:
                - auto
                - manual
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: 'shardRules, from and to cannot change once the rollout has started:
            create another rollout'
          rule: '!has(oldSelf.status) || !has(oldSelf.status.sequence) || (self.spec.shardRules
            == oldSelf.spec.shardRules && self.spec.from == oldSelf.spec.from && self.spec.to
            == oldSelf.spec.to)'
        - message: 'the steps of a completed rollout cannot change: create another
            rollout'
          rule: '!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase
            != ''Completed'' || self.spec.steps == oldSelf.spec.steps'
    served: true
    storage: true
    subresources:
      status: {}
