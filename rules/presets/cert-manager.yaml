# The cert-manager controller, without its webhook and cainjector. Checked against the source of v1.21.1.
# It ignores KUBECONFIG: inject it with --in-cluster.
#
# Nothing is ever busy: an issuance keeps its state in objects, and may wait for ever on an issuer.
#
# Issuers and ClusterIssuers are inputs to any number of Certificates, so they are shared.
# cert-manager.io/certificate-name is an annotation, not a label: all links are ownerReferences.
roots:
- group: cert-manager.io
  kind: Certificate
  # Two Certificates that name one Secret both write it.
  groupBy: spec.secretName

# A root, so that a request without a Certificate (csi-driver, istio-csr) is signed by one shard.
- group: cert-manager.io
  kind: CertificateRequest
  # Failed requests are kept as history. The Certificate says whether issuing works.
  healthy: "true"

owners:
- {group: acme.cert-manager.io, kind: Order}
- {group: acme.cert-manager.io, kind: Challenge}

leases: [cert-manager-controller]
