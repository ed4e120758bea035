# Two small guests on one VLAN. `scripts/demo` runs this with the image that `scripts/build-guest` makes.
id: demo
spec:
  - type: network/vlan
    name: front
    parameters: {vlan_id: 100}
    subnets:
      - cidr: 192.168.50.0/24
        dhcp: {range: 192.168.50.10-192.168.50.99, gateway: 192.168.50.254}
  - type: vm/kvm
    name: web
    count: 2
    labels: {tier: web}
    vcpus: 1
    memory: 256MiB
    volumes:
      - {size: 1GiB, image: guest.qcow2}
      - {name: data, type: volume/nfs, size: 10GiB}
    nics:
      - {network: front}
