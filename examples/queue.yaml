# For the Python, Node and shell examples, which take their work from the queue `greetings`.
allowWrites: true
queues:
  - name: greetings
    # With this predicate, a change to status alone is no trigger.
    for: {resource: example.com/v1/greetings, predicate: generation}
    children:
      - {resource: v1/configmaps, labelSelector: app.kubernetes.io/managed-by=greeter}
