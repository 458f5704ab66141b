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
        description: ShardRollout moves the units that a ShardRules gives to one shard
          to another, in gated steps.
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
            description: ShardRolloutSpec says what moves where, how fast, and on
              what evidence.
            properties:
              abort:
                description: Abort returns the moved units. It cannot be undone, and
                  does nothing to a completed rollout.
                type: boolean
              analysis:
                description: Analysis lists checks, each of which must pass before
                  a step does.
                items:
                  description: Analysis is a check by exactly one of prometheus, webhook
                    and kayenta.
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
                          description: Address is the server's base URL.
                          maxLength: 2048
                          type: string
                        canaryConfigId:
                          description: CanaryConfigID names a canary config stored
                            in Kayenta.
                          maxLength: 256
                          minLength: 1
                          type: string
                        lifetimeMinutes:
                          description: 'LifetimeMinutes is how long Kayenta gathers
                            metrics. Default: 5.'
                          format: int32
                          maximum: 10080
                          minimum: 1
                          type: integer
                        metricsAccount:
                          description: 'MetricsAccount is Kayenta''s metricsAccountName.
                            Default: Kayenta''s choice.'
                          type: string
                        passScore:
                          description: 'PassScore is the least score that passes.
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
                      description: Name identifies the analysis in the status.
                      maxLength: 63
                      minLength: 1
                      type: string
                    prometheus:
                      description: Prometheus judges the result of an instant query.
                      properties:
                        address:
                          description: Address is the server's base URL.
                          maxLength: 2048
                          type: string
                        pass:
                          description: Pass is CEL over a sample's value, called result,
                            such as "result < 0.01".
                          maxLength: 1024
                          type: string
                        query:
                          description: Query is PromQL, in which ${rules}, ${from},
                            ${to} and ${rollout} stand for those names.
                          maxLength: 16384
                          minLength: 1
                          type: string
                      required:
                      - address
                      - pass
                      - query
                      type: object
                    retries:
                      description: 'Retries is how often an error, an empty result
                        or NaN is retried before the analysis fails. Default: 3.'
                      format: int32
                      maximum: 100
                      minimum: 0
                      type: integer
                    secretName:
                      description: SecretName names a Secret in the system namespace,
                        with token, or username and password, or ca.crt.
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
                      description: Webhook posts the rollout's state. A 2xx answer
                        passes.
                      properties:
                        url:
                          description: URL gets a POST. 2xx passes; 408, 429, 5xx
                            and redirects are retried; any other answer fails.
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
              from:
                description: From is the shard that the rules, or a completed rollout,
                  give the units to.
                maxLength: 63
                minLength: 1
                type: string
              last:
                description: Last keeps a unit for the final step if it matches any
                  of its roots. Each group starts when all before it has moved and
                  is healthy.
                items:
                  description: Match holds for a unit's lead when all of its fields
                    do.
                  properties:
                    expression:
                      description: Expression is CEL over the lead, called self.
                      maxLength: 4096
                      type: string
                    kinds:
                      description: Kinds must include the lead's kind.
                      items:
                        type: string
                      maxItems: 128
                      minItems: 1
                      type: array
                    names:
                      description: Names are globs, one of which must match the lead's
                        name.
                      items:
                        type: string
                      maxItems: 4096
                      minItems: 1
                      type: array
                    namespaceSelector:
                      description: NamespaceSelector selects by the labels of the
                        lead's namespace.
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
                      description: Namespaces are globs, one of which must match the
                        lead's namespace.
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
                      description: 'Percent is a stable share of units: raising it
                        only adds units.'
                      format: int32
                      maximum: 100
                      minimum: 0
                      type: integer
                    version:
                      description: Version is a semver range. It never holds for a
                        new root, which has no version.
                      maxLength: 256
                      type: string
                  type: object
                maxItems: 16
                type: array
              maxInFlight:
                description: 'MaxInFlight limits the units that have moved and not
                  yet been healthy for minHealthy. Default: 1.'
                format: int32
                maximum: 500
                minimum: 1
                type: integer
              minHealthy:
                description: 'MinHealthy is how long a moved unit must stay healthy,
                  while the new shard''s operator has it and runs without a break.
                  Default: 30s.'
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: write a duration such as 30s, 10m or 1h30m
                  rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
              onFailure:
                description: 'OnFailure says what a missed deadline or a failed analysis
                  does. Default: Pause.'
                enum:
                - Pause
                - Abort
                type: string
              paused:
                description: Paused stops new moves. Handovers that have begun finish.
                type: boolean
              progressDeadline:
                description: 'ProgressDeadline is how long one unit may take to become
                  healthy. A restart of the operator does not reset it. Default: 30m.'
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: write a duration such as 30s, 10m or 1h30m
                  rule: self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')
              promote:
                description: Promote is the number of a step, from 1. It opens the
                  manual gate after that step, and no other.
                format: int32
                minimum: 0
                type: integer
              retry:
                description: Retry resumes after a failure when it equals status.failures.
                format: int32
                minimum: 0
                type: integer
              shardRules:
                description: ShardRules names the rules whose units are moved. Their
                  spec is never edited.
                maxLength: 63
                minLength: 1
                type: string
              steps:
                description: 'Steps are cumulative: each includes the units of those
                  before it.'
                items:
                  description: Step names units by exactly one of match, count and
                    percent.
                  properties:
                    count:
                      description: Count brings the number of moved units up to this.
                      format: int32
                      minimum: 1
                      type: integer
                    match:
                      description: Match adds the units whose lead it matches.
                      properties:
                        expression:
                          description: Expression is CEL over the lead, called self.
                          maxLength: 4096
                          type: string
                        kinds:
                          description: Kinds must include the lead's kind.
                          items:
                            type: string
                          maxItems: 128
                          minItems: 1
                          type: array
                        names:
                          description: Names are globs, one of which must match the
                            lead's name.
                          items:
                            type: string
                          maxItems: 4096
                          minItems: 1
                          type: array
                        namespaceSelector:
                          description: NamespaceSelector selects by the labels of
                            the lead's namespace.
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
                          description: Namespaces are globs, one of which must match
                            the lead's namespace.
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
                          description: 'Percent is a stable share of units: raising
                            it only adds units.'
                          format: int32
                          maximum: 100
                          minimum: 0
                          type: integer
                        version:
                          description: Version is a semver range. It never holds for
                            a new root, which has no version.
                          maxLength: 256
                          type: string
                      type: object
                    percent:
                      description: Percent brings the share of moved units up to this,
                        rounded up to a whole unit.
                      format: int32
                      maximum: 100
                      minimum: 1
                      type: integer
                    soak:
                      description: |-
                        Soak is the wait between the step's last unit being healthy and the analysis. It starts again when the new
                        shard's operator restarts. Manual mode ignores it.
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
                description: To is the shard that they move to.
                maxLength: 63
                minLength: 1
                type: string
              validationMode:
                description: 'ValidationMode says what passes a step. Default: the
                  controller''s.'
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
          status:
            description: ShardRolloutStatus is a rollout's progress. Which units it
              has moved is recorded in their ShardAssignments.
            properties:
              aborting:
                description: Aborting is true from the start of an abort on.
                type: boolean
              analysis:
                description: Analysis has the results for the latest step that was
                  analysed.
                items:
                  description: AnalysisResult is where one analysis stands.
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
                      description: Name is the analysis's name.
                      type: string
                    outcome:
                      description: Outcome is that of the latest attempt.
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
              conditions:
                description: Conditions has Ready, Accepted, Reconciling, AwaitingPromotion,
                  Stalled and InForce.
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
                      Competing or Restored.
                    type: string
                required:
                - message
                - reason
                type: object
              failures:
                description: Failures counts the failures so far. Set spec.retry to
                  it to resume.
                format: int32
                type: integer
              gateReached:
                description: GateReached is when the current step's units had all
                  moved and were healthy.
                format: date-time
                type: string
              inFlight:
                description: InFlight lists the units that the rollout is waiting
                  for. A unit is listed before it is moved.
                items:
                  description: UnitInFlight is a unit that a rollout is waiting for.
                  properties:
                    healthySince:
                      description: HealthySince is when the unit's present spell of
                        health under the new shard began.
                      format: date-time
                      type: string
                    lead:
                      description: Lead is the unit's lead.
                      properties:
                        group:
                          description: Group is the API group, empty for the core
                            group.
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
                    since:
                      description: Since is when the state was entered. progressDeadline
                        counts from it.
                      format: date-time
                      type: string
                    state:
                      description: State says what is awaited.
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
                description: KeptApart samples the units that are linked to a root
                  which the rollout has not brought to the same shard.
                items:
                  description: UnitKeptApart is a unit that will be joined with another
                    once both are in one shard.
                  properties:
                    from:
                      description: From is a root of the other unit.
                      properties:
                        group:
                          description: Group is the API group, empty for the core
                            group.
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
                    lead:
                      description: Lead is the unit's lead.
                      properties:
                        group:
                          description: Group is the API group, empty for the core
                            group.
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
                  required:
                  - from
                  - lead
                  type: object
                type: array
              matchedStep:
                description: MatchedStep is the number of the latest step whose match
                  has selected a unit.
                format: int32
                type: integer
              observedGeneration:
                description: ObservedGeneration is the generation that this status
                  describes.
                format: int64
                type: integer
              operator:
                description: Operator is what has been seen of the operator of to.
                properties:
                  restarts:
                    description: Restarts counts the restarts and other interruptions
                      that were seen while the operator had units of the rollout.
                    format: int32
                    type: integer
                  runs:
                    description: Runs identifies the unbroken runs of the operator's
                      working replicas. A restart gives a replica another.
                    items:
                      type: string
                    type: array
                  since:
                    description: Since is when the newest of them was first seen.
                      Health from before does not count.
                    format: date-time
                    type: string
                required:
                - runs
                - since
                type: object
              passedOver:
                description: PassedOver samples the units that are due to move, or
                  to return, and cannot.
                items:
                  description: UnitPassedOver is a unit that stays where it is for
                    now.
                  properties:
                    lead:
                      description: Lead is the unit's lead.
                      properties:
                        group:
                          description: Group is the API group, empty for the core
                            group.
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
                    message:
                      description: Message says the same in words.
                      type: string
                    reason:
                      description: Reason is Unhealthy, NotAccepted, Unwatched or
                        InDoubt.
                      type: string
                  required:
                  - lead
                  - message
                  - reason
                  type: object
                type: array
              phase:
                description: Phase sums up the rollout. A refused one is Paused, and
                  one that is returning its units is Progressing.
                enum:
                - Progressing
                - AwaitingPromotion
                - Paused
                - Completed
                - Aborted
                type: string
              retired:
                description: Retired is true once a finished or deleted rollout no
                  longer overrides the rules. It never turns false again.
                type: boolean
              sequence:
                description: Sequence orders the rollouts of one ShardRules. It is
                  absent until the rollout starts.
                format: int32
                type: integer
              step:
                description: Step is the number of the current step, from 1.
                format: int32
                type: integer
              units:
                description: Units counts the units that the rollout is about.
                properties:
                  inFlight:
                    description: InFlight counts those that the rollout is waiting
                      for.
                    format: int32
                    type: integer
                  moved:
                    description: Moved counts those that are in to, and no longer
                      in flight.
                    format: int32
                    type: integer
                  passedOver:
                    description: PassedOver counts those that are due to move, or
                      to return, and cannot.
                    format: int32
                    type: integer
                  pending:
                    description: Pending counts the rest, which are in from.
                    format: int32
                    type: integer
                  total:
                    description: Total counts the units that would be in from without
                      the rollout.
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
                description: ValidationMode is the mode in use.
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
