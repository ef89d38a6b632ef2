# The controllers write through the sidecar too, so that each read shows their earlier writes.
allowWrites: true
defaults:
  # They also read what they watch, and mark the few reads that must be live.
  plainReads: cached
resources:
  - example.com/v1/greetings
  # A LIST or WATCH of ConfigMaps is a hit only if it sends this selector as well.
  - resource: v1/configmaps
    labelSelector: app.kubernetes.io/managed-by=greeter
