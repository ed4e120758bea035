# Two web servers on different nodes, and a database that would like a large node near one of them.
id: shop
annotations:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: zone, operator: In, values: [a, b]}
spec:
  - {type: network/nat, name: private, subnets: [{cidr: 10.77.0.0/24}]}
  - type: vm/kvm
    name: web
    count: 2
    labels: {app: web}
    vcpus: 2
    memory: 4GiB
    nics: [{network: private}]
    ports: [{host: 8080, guest: 80}]
    annotations:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - labelSelector: {matchLabels: {app: web}}
              topologyKey: kubernetes.io/hostname
  - type: vm/kvm
    name: db
    vcpus: 8
    memory: 32GiB
    volumes: [{size: 200GiB}]
    annotations:
      tolerations: [{key: dedicated, value: db, effect: NoSchedule}]
      affinity:
        nodeAffinity:
          preferred:
            - weight: 50
              preference: {matchExpressions: [{key: cores, operator: Gt, values: [16]}]}
        vmAffinity:
          preferred:
            - weight: 20
              vmAffinityTerm: {labelSelector: {matchLabels: {app: web}}, topologyKey: zone}
