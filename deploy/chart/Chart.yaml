apiVersion: v2
name: shardgate
description: Lets several versions of an unmodified Kubernetes operator share a cluster
type: application
# `make dist` stamps both versions.
version: 0.0.0-dev
appVersion: dev
# The proxy is a native sidecar.
kubeVersion: ">=1.29.0-0"
keywords: [operator, canary, sharding]
