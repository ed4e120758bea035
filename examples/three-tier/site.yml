# Each tier asks the next one over HTTP, so the web page shows that both networks work.
- name: Set up the shop
  hosts: request_shop
  gather_facts: false
  become: true
  vars:
    upstream:
      web: "{{ hostvars[groups.tier_app[0]].hostler_networks['shop-front'] }}"
      app: "{{ hostvars[groups.tier_db[0]].hostler_networks['shop-back'] }}"
  tasks:
    - name: Wait for cloud-init and sshd
      ansible.builtin.wait_for_connection:
        timeout: 900

    - name: Install the service
      ansible.builtin.copy:
        dest: /usr/local/bin/tier
        src: tier.py
        mode: "0755"
      register: program

    - name: Install its unit
      ansible.builtin.copy:
        dest: /etc/systemd/system/tier.service
        mode: "0644"
        content: |
          [Service]
          ExecStart=/usr/local/bin/tier {{ upstream[hostler_labels.tier] | default('') }}
          DynamicUser=yes
          AmbientCapabilities=CAP_NET_BIND_SERVICE
          [Install]
          WantedBy=multi-user.target
      register: unit

    - name: Start it
      ansible.builtin.systemd:
        name: tier
        enabled: true
        daemon_reload: "{{ unit.changed }}"
        state: "{{ 'restarted' if program.changed or unit.changed else 'started' }}"
