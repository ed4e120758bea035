groups:
  - name: hostler
    rules:
      - alert: HostlerSchedulerDown
        expr: up{job="hostler"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "A scheduler does not answer. VMs run on, but without any, nothing fails over."}
      - alert: HostlerNoLeader
        expr: max(hostler_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No scheduler leads. Check etcd."}
      - alert: HostlerMemberDown
        expr: hostler_node_scheduler_up == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The scheduler or the etcd on {{ $labels.node }} is down, so fewer hosts can be lost."}
      - alert: HostlerStoreFailing
        expr: increase(hostler_store_errors_total[5m]) > 0
        labels: {severity: critical}
        annotations: {summary: "The scheduler cannot store changes. Check its disk."}
      - alert: HostlerFailoverPaused
        expr: hostler_failover_paused == 1
        labels: {severity: critical}
        annotations: {summary: "Over half of the nodes are silent."}
      - alert: HostlerSecondHost
        expr: hostler_node_second_hosts > 0
        labels: {severity: warning}
        annotations: {summary: "A second host has a copy of the state folder of {{ $labels.node }}."}
      - alert: HostlerNodeNotReady
        expr: hostler_node_ready == 0 unless hostler_node_cordoned == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Node {{ $labels.node }} is not ready."}
      - alert: HostlerVmDown
        expr: hostler_vm_phase{phase=~"Failed|Unknown|Paused"} == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "VM {{ $labels.vm }} is {{ $labels.phase }}."}
      - alert: HostlerGuestPanicked
        expr: increase(hostler_vm_panics_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "The guest of VM {{ $labels.vm }} has panicked, and was restarted."}
      - alert: HostlerResourceFailed
        expr: hostler_resources_failed > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A {{ $labels.kind }} has failed."}
      - alert: HostlerBackupMissing
        expr: hostler_vm_backup_overdue + hostler_vm_backup_failed > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The backup of {{ $labels.vm }} to {{ $labels.repository }} is overdue, or has failed."}
      - alert: HostlerRepositoryInTrouble
        expr: hostler_repository_damaged_backups + hostler_repository_upkeep_failed > 0
        labels: {severity: warning}
        annotations: {summary: "See `hostler describe repository {{ $labels.repository }}`."}
      - alert: HostlerDiskNearlyFull
        expr: hostler_node_disk_nearly_full > 0
        labels: {severity: critical}
        annotations: {summary: "Guests on {{ $labels.node }} pause once its disk is full. See `hostler get volumes -A`."}
      - alert: HostlerShareNearlyFull
        expr: hostler_share_nearly_full > 0
        labels: {severity: critical}
        annotations: {summary: "Guests on {{ $labels.share }} pause once it is full. See `hostler get volumes -A`."}
      - alert: HostlerRequestsWaiting
        expr: hostler_requests_waiting > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A request does not fit. See `hostler get requests`."}
      - alert: HostlerNodeKeepsFailing
        expr: increase(hostler_node_reconcile_errors_total[10m]) > 10
        labels: {severity: warning}
        annotations: {summary: "Steps keep failing on {{ $labels.node }}."}
      - alert: HostlerMigrationsFailing
        expr: increase(hostler_migrations_total{outcome="stayed"}[30m]) > 2
        labels: {severity: warning}
        annotations: {summary: "Moves are being called off. See `hostler events vm`."}
      - alert: HostlerMemoryAlmostReserved
        expr: sum(hostler_node_reserved_memory_bytes) / sum(hostler_node_capacity_memory_bytes) > 0.85
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Little room is left to fail over. See `hostler plan --lose-any`."}
      - alert: HostlerCertificateExpiring
        expr: hostler_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "The certificate of {{ $labels.kind }} {{ $labels.name }} ends within two weeks."}
