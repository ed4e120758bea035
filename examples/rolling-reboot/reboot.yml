# Drains, reboots and uncordons each host in turn, and then evens out the load. README.md says how to run it.
- name: Reboot the nodes one at a time
  hosts: all
  serial: 1
  any_errors_fatal: true
  gather_facts: false
  vars:
    hostler_node: "{{ inventory_hostname }}"
    drain_flags: []
    own: "{{ nodes.stdout | from_json | selectattr('name', 'equalto', hostler_node) | first }}"
    schedulers: "{{ nodes.stdout | from_json | selectattr('scheduler', 'defined') | map(attribute='scheduler.state') | list }}"
    is_well: >-
      {{ nodes.rc == 0 and own.phase == 'Ready' and own.current
         and schedulers | difference(['Only', 'Leader', 'Standby']) | length == 0 }}
  tasks:
    - name: Wait until the node is ready, and every scheduler is up
      ansible.builtin.command: hostler get nodes -o json
      delegate_to: localhost
      register: nodes
      until: is_well
      retries: 120
      delay: 5
      changed_when: false

    - name: Note whether it was cordoned already
      ansible.builtin.set_fact:
        was_cordoned: "{{ own.unschedulable }}"

    - name: Drain it
      ansible.builtin.command:
        argv: "{{ ['hostler', 'drain', hostler_node] + drain_flags }}"
      delegate_to: localhost
      changed_when: true

    - name: Reboot it
      when: reboot_command is not defined
      become: true
      block:
        - name: Reboot it over SSH
          ansible.builtin.reboot:
            reboot_timeout: 1800

        - name: Wait for its agent
          ansible.builtin.service:
            name: hostler-agent
            state: started

    - name: Reboot it with the given command
      ansible.builtin.shell: "{{ reboot_command }}"
      delegate_to: localhost
      when: reboot_command is defined
      changed_when: true

    - name: Wait until it is back, with its scheduler
      ansible.builtin.command: hostler get nodes -o json
      delegate_to: localhost
      register: nodes
      until: is_well
      retries: 120
      delay: 5
      changed_when: false

    - name: Uncordon it
      ansible.builtin.command:
        argv: [hostler, uncordon, "{{ hostler_node }}"]
      delegate_to: localhost
      when: not was_cordoned
      changed_when: true

- name: Even out the load
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Rebalance
      ansible.builtin.command: hostler rebalance
      register: rebalanced
      changed_when: "'moved to' in rebalanced.stdout"
