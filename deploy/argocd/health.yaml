# Health checks for Argo CD. Merge them into its ConfigMap:
#   kubectl -n argocd patch configmap argocd-cm --type merge --patch-file health.yaml
# They read the same conditions as Flux does, and need none of Lua's optional libraries.
data:
  resource.customizations.health.shardgate.dev_ShardRules: |
    if obj.status == nil or obj.status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for the controller to see the latest spec"}
    end
    local conditions = {Ready = {}, Stalled = {}}
    for _, condition in ipairs(obj.status.conditions or {}) do
      conditions[condition.type] = condition
    end
    if conditions.Stalled.status == "True" then
      return {status = "Degraded", message = conditions.Stalled.message}
    elseif conditions.Ready.status == "True" then
      return {status = "Healthy", message = conditions.Ready.message}
    end
    return {status = "Progressing", message = conditions.Ready.message}

  resource.customizations.health.shardgate.dev_ShardRollout: |
    if obj.status == nil or obj.status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for the controller to see the latest spec"}
    end
    local conditions = {Ready = {}, Stalled = {}}
    for _, condition in ipairs(obj.status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local status = "Progressing"
    if conditions.Stalled.status == "True" then
      status = "Degraded"
    elseif conditions.Ready.status == "True" then
      status = "Healthy"
    elseif obj.status.phase == "Paused" or obj.status.phase == "AwaitingPromotion" then
      status = "Suspended"
    end
    return {status = status, message = conditions.Ready.message}
