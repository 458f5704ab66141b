apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/node/containerd.sock
volumePluginDir: /var/lib/kubelet/volume-plugins
maxPods: 250
# An edit of a ConfigMap reaches its mounts in seconds, and not in a minute.
syncFrequency: 5s

# Only the node's own network can reach the kubelet.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}

# The kubelet may not change the host's cgroups or kernel settings.
featureGates: {KubeletInUserNamespace: true}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
failCgroupV1: false
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
resolvConf: ""

# The host's disk and memory are no reason to evict a Pod, or to delete an image that cannot be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {}
