apiVersion: v2
name: database-operator
description: The sample operator, which knows nothing of Shardgate.
# `helm package --version V --app-version V` makes the chart of another version.
version: 1.0.0
appVersion: 1.0.0
