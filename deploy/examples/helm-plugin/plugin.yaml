# Helm 4 takes post-renderers as plugins only. This one runs `shardgate inject` from PATH.
apiVersion: v1
type: postrenderer/v1
name: shardgate
version: 0.1.0
runtime: subprocess
runtimeConfig:
  platformCommand:
  - command: shardgate
    args: [inject]
