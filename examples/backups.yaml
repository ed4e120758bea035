# Nightly backups of every VM, to a folder that all nodes have mounted. An admin applies this:
#   hostler apply -f backups.yaml --set-file password=vault.password --wait
id: backups
params:
  password: {secret: true}
spec:
  - {type: repository, name: vault, path: /mnt/backups, password: "${{ params.password }}"}
  - type: backup_policy
    name: nightly
    repository: vault
    selector: {}
    schedule: "0 2 * * *"
    keep: {last: 3, daily: 7, weekly: 4, monthly: 6}
    verify: "0 12 * * sun"
