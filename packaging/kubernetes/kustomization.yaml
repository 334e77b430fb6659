# Two hosts, of which one leads. docs/guides/containers.md says what to set before `kubectl apply -k`.
resources: [deployment.yaml]
configMapGenerator:
  - name: moontail
    files: [moontail.yaml]
images:
  - name: moontail
    newName: moontail # where you pushed the image
    newTag: latest
