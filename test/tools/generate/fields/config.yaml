# Settings of crd-ref-docs, which writes docs/reference/fields.md from the types in rules/.
processor:
  ignoreTypes: ["Facts$", "resource.Quantity$"] # They are too deep for the tool, and are not shown.
  ignoreFields: ["TypeMeta$", "metadata$"]
render:
  kubernetesVersion: "1.37"
