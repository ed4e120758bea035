params:
  api: http://127.0.0.1:8642
  token: {secret: true, description: the token that api.py was started with}
  image: debian.qcow2

steps:
  # The API tells the private key only this once.
  - id: key
    http:
      method: POST
      url: ${{ params.api }}/keypairs
      headers: {X-Auth-Token: "${{ params.token }}"}
      json: {keypair: {name: shop}}
    capture:
      public: {json: $.keypair.public_key}
      private: {json: $.keypair.private_key, secret: true}
    once: true

  - id: keyfile
    file: {path: id_shop, content: "${{ key.private }}"}

  - id: infra
    apply:
      file: shop.yaml
      set: {ssh_key: "${{ key.public }}", image: "${{ params.image }}"}

  - id: zone
    http:
      url: ${{ params.api }}/zones
      headers: {X-Auth-Token: "${{ params.token }}"}
    capture:
      id: {xml: "//d:zone[d:name='shop.example']/@id", namespaces: &dns {d: "urn:example:dns"}}
      state: {xml: "//d:zone[d:name='shop.example']/d:state", namespaces: *dns}
    retry: {every: 1s, timeout: 1m, until: {state: active}}

  - id: dns
    http:
      method: PUT
      url: ${{ params.api }}/zones/${{ zone.id }}/records/www
      headers: {X-Auth-Token: "${{ params.token }}"}
      xml: <a xmlns="urn:example:dns">${{ infra.vms.web.addresses[0] }}</a>

  - id: hosts
    file: {path: hosts.json, content: "${{ infra.inventory }}"}

  - id: setup
    run: [ansible-playbook, -i, hosts.json, --private-key, "${{ keyfile.path }}", site.yml]

outputs:
  url: http://${{ infra.vms.web.addresses[0] }}/
