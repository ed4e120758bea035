# Nodes to plan on, without a cluster: hostler plan -f examples/placement.yaml --nodes examples/nodes.yaml
spec:
  - {type: node, name: hv1, labels: {zone: a, cores: 16}, capacity: {cpus: 16, memory: 64GiB, disk: 1TiB}}
  - {type: node, name: hv2, labels: {zone: b, cores: 32}, capacity: {cpus: 32, memory: 128GiB, disk: 1TiB}}
  - type: node
    name: hv3
    labels: {zone: a, cores: 64}
    taints: [dedicated=db:NoSchedule]
    capacity: {cpus: 64, memory: 512GiB, disk: 4TiB}
