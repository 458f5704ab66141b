# The API group of the kind Database.
group: example.com
# The text that the operator reads from its ConfigMap. By default it names the version.
settings: ""
leaderElection: true
# Deployment or StatefulSet.
kind: Deployment
# Leaves the passwords to a second workload, which has its own image and lease.
separatePasswords: false
# Serves the admission webhooks. Each upgrade replaces their certificate, and its authority.
webhooks: false
