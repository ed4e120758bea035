params:
  ssh_key: {description: the public key of the account admin}
  image: debian.qcow2

id: shop
spec:
  - type: network/vlan
    name: shop-front
    parameters: {vlan_id: 110}
    subnets: [{cidr: 10.10.0.0/24, dhcp: {gateway: 10.10.0.254}}]
  - type: network/vlan
    name: shop-back
    parameters: {vlan_id: 120}
    subnets: [{cidr: 10.20.0.0/24}]

  - &vm
    type: vm/kvm
    name: web
    labels: {tier: web}
    vcpus: 1
    memory: 512MiB
    volumes: [{size: 4GiB, image: "${{ params.image }}"}]
    nics: [{network: shop-front, ip_addresses: [10.10.0.10]}]
    cloud_init: {user: admin, ssh_authorized_keys: ["${{ params.ssh_key }}"]}
  - <<: *vm
    name: app
    labels: {tier: app}
    nics: [{network: shop-front}, {network: shop-back}]
  - <<: *vm
    name: db
    labels: {tier: db}
    nics: [{network: shop-back}]
