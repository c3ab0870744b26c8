# promtool test rules alerts.test.yaml
rule_files:
  - alerts.yaml

tests:
  - name: drift must last, and its alert carries the stack's labels
    interval: 1m
    input_series:
      - series: 'undrift_info{url="https://undrift.example.com"}'
        values: 1x360
      - series: 'undrift_stack_info{stack="web", team="pay"}'
        values: 1x180
      - series: 'undrift_drifted_resources{stack="web"}'
        values: 1x5 0x4 2x29 0x20
    alert_rule_test:
      - eval_time: 5m
        alertname: UndriftDrifted
      - eval_time: 20m
        alertname: UndriftDrifted
      - eval_time: 30m
        alertname: UndriftDrifted
        exp_alerts:
          - exp_labels: {severity: warning, stack: web, team: pay}
            exp_annotations:
              summary: "web has 2 drifted resources"
              description: "See what differs with: undrift diff web"
              runbook: docs/runbook.md#undriftdrifted
              dashboard: https://undrift.example.com/stacks/web
      - eval_time: 45m
        alertname: UndriftDrifted

  - name: without an external URL, the link leads to where the daemon is scraped
    interval: 1m
    input_series:
      - series: 'undrift_info{job="undrift", instance="ops:9488"}'
        values: 1x20
      - series: 'undrift_stack_info{job="undrift", instance="ops:9488", stack="pay/a b+c"}'
        values: 1x20
      - series: 'undrift_drifted_resources{job="undrift", instance="ops:9488", stack="pay/a b+c"}'
        values: 2x20
    alert_rule_test:
      - eval_time: 20m
        alertname: UndriftDrifted
        exp_alerts:
          - exp_labels: {severity: warning, job: undrift, instance: "ops:9488", stack: pay/a b+c}
            exp_annotations:
              summary: "pay/a b+c has 2 drifted resources"
              description: "See what differs with: undrift diff pay/a b+c"
              runbook: docs/runbook.md#undriftdrifted
              dashboard: http://ops:9488/stacks/pay%2Fa%20b%2Bc

  - name: one correction is enough, and an applied edit is none
    interval: 1m
    input_series:
      - series: 'undrift_info{url="https://undrift.example.com"}'
        values: 1x360
      - series: 'undrift_stack_info{stack="web", team="pay"}'
        values: 1x180
      - series: 'undrift_changes_applied_total{stack="web", action="update", cause="drift"}'
        values: 0x19 1x40
      - series: 'undrift_changes_applied_total{stack="web", action="update", cause="config"}'
        values: 0+1x60
    alert_rule_test:
      - eval_time: 15m
        alertname: UndriftDriftCorrected
      - eval_time: 21m
        alertname: UndriftDriftCorrected
        exp_alerts:
          - exp_labels: {severity: info, stack: web, team: pay}
            exp_annotations:
              summary: "Something changed web, and undrift put it back"
              description: "See what with: undrift events web"
              runbook: docs/runbook.md#undriftdriftcorrected
              dashboard: https://undrift.example.com/stacks/web
      - eval_time: 40m
        alertname: UndriftDriftCorrected

  - name: an approval that nobody gives
    interval: 1m
    input_series:
      - series: 'undrift_info{url="https://undrift.example.com"}'
        values: 1x360
      - series: 'undrift_stack_info{stack="web", team="pay"}'
        values: 1x180
      - series: 'undrift_stack_phase{stack="web", phase="AwaitingApproval"}'
        values: 1x29 0x20
    alert_rule_test:
      - eval_time: 10m
        alertname: UndriftApprovalWaiting
      - eval_time: 20m
        alertname: UndriftApprovalWaiting
        exp_alerts:
          - exp_labels: {severity: warning, stack: web, team: pay}
            exp_annotations:
              summary: "Changes to web wait for approval"
              description: "Review them with: undrift diff web"
              runbook: docs/runbook.md#undriftapprovalwaiting
              dashboard: https://undrift.example.com/stacks/web
      - eval_time: 31m
        alertname: UndriftApprovalWaiting

  - name: failing goes on through its retries, and a long apply is not failing
    interval: 1m
    input_series:
      - series: 'undrift_info{url="https://undrift.example.com"}'
        values: 1x360
      - series: 'undrift_stack_info{stack="web", team="pay"}'
        values: 1x180
      - series: 'undrift_stack_phase{stack="web", phase="Failed"}'
        values: 1x9 0x1 1x17 0x20
      - series: 'undrift_stack_phase{stack="web", phase="Applying"}'
        values: 0x9 1x1 0x40
      - series: 'undrift_stack_info{stack="db", team="pay"}'
        values: 1x180
      - series: 'undrift_stack_phase{stack="db", phase="Failed"}'
        values: 0x60
      - series: 'undrift_stack_phase{stack="db", phase="Applying"}'
        values: 1x60
    alert_rule_test:
      - eval_time: 10m
        alertname: UndriftFailing
      - eval_time: 20m
        alertname: UndriftFailing
        exp_alerts:
          - exp_labels: {severity: critical, stack: web, team: pay}
            exp_annotations:
              summary: "web keeps failing"
              description: "See why with: undrift status web"
              runbook: docs/runbook.md#undriftfailing
              dashboard: https://undrift.example.com/stacks/web
      - eval_time: 31m
        alertname: UndriftFailing

  - name: corrections that do not last
    interval: 1m
    input_series:
      - series: 'undrift_info{url="https://undrift.example.com"}'
        values: 1x360
      - series: 'undrift_stack_info{stack="web", team="pay"}'
        values: 1x180
      - series: 'undrift_not_converging_resources{stack="web"}'
        values: 0x9 2x9 0x9
    alert_rule_test:
      - eval_time: 9m
        alertname: UndriftNotConverging
      - eval_time: 16m
        alertname: UndriftNotConverging
        exp_alerts:
          - exp_labels: {severity: warning, stack: web, team: pay}
            exp_annotations:
              summary: "Corrections to 2 resources of web do not last"
              description: "See which attributes with: undrift events web"
              runbook: docs/runbook.md#undriftnotconverging
              dashboard: https://undrift.example.com/stacks/web
      - eval_time: 21m
        alertname: UndriftNotConverging

  - name: checks stop and resume, while a slow stack and a suspended one are left alone
    interval: 1m
    input_series:
      - series: 'undrift_info{url="https://undrift.example.com"}'
        values: 1x360
      - series: 'undrift_stack_info{stack="web", team="pay"}'
        values: 1x180
      - series: 'undrift_interval_seconds{stack="web"}'
        values: 60x180
      - series: 'undrift_last_success_timestamp_seconds{stack="web"}'
        values: 0+60x10 600x48 3600+60x20
      - series: 'undrift_stack_info{stack="slow", team="pay"}'
        values: 1x180
      - series: 'undrift_interval_seconds{stack="slow"}'
        values: 3600x180
      - series: 'undrift_last_success_timestamp_seconds{stack="slow"}'
        values: 0x180
      - series: 'undrift_stack_info{stack="off", team="pay"}'
        values: 1x180
      - series: 'undrift_stack_phase{stack="off", phase="Suspended"}'
        values: 1x180
    alert_rule_test:
      - eval_time: 35m
        alertname: UndriftChecksStale
      - eval_time: 50m
        alertname: UndriftChecksStale
        exp_alerts:
          - exp_labels: {severity: warning, stack: web, team: pay}
            exp_annotations:
              summary: "web is not being checked"
              description: "See what holds it up with: undrift status web"
              runbook: docs/runbook.md#undriftchecksstale
              dashboard: https://undrift.example.com/stacks/web
      - eval_time: 65m
        alertname: UndriftChecksStale

  - name: a stack that has never been checked
    interval: 1m
    input_series:
      - series: 'undrift_info{url="https://undrift.example.com"}'
        values: 1x360
      - series: 'undrift_stack_info{stack="web", team="pay"}'
        values: 1x180
      - series: 'undrift_interval_seconds{stack="web"}'
        values: 60x180
      - series: 'undrift_stack_phase{stack="web", phase="Pending"}'
        values: 1x180
    alert_rule_test:
      - eval_time: 31m
        alertname: UndriftChecksStale
        exp_alerts:
          - exp_labels: {severity: warning, stack: web, team: pay}
            exp_annotations:
              summary: "web is not being checked"
              description: "See what holds it up with: undrift status web"
              runbook: docs/runbook.md#undriftchecksstale
              dashboard: https://undrift.example.com/stacks/web

  - name: a failed apply, a source that is down and a long suspension alert in any phase
    interval: 1m
    input_series:
      - series: 'undrift_info{url="https://undrift.example.com"}'
        values: 1x1500
      - series: 'undrift_stack_info{stack="web"}'
        values: 1x1500
      - series: 'undrift_apply_failed{stack="web"}'
        values: 1 0x3 1x9 0x9
      - series: 'undrift_source_up{stack="web"}'
        values: 0x3 1x3 0x19 1x9
      - series: 'undrift_stack_phase{stack="web", phase="Suspended"}'
        values: 1x1500
    alert_rule_test:
      - eval_time: 3m
        alertname: UndriftApplyFailed
      - eval_time: 9m
        alertname: UndriftApplyFailed
        exp_alerts:
          - exp_labels: {severity: critical, stack: web}
            exp_annotations:
              summary: "An apply of web has failed, and may be half done"
              description: "See what was done with: undrift events web"
              runbook: docs/runbook.md#undriftapplyfailed
              dashboard: https://undrift.example.com/stacks/web
      - eval_time: 12m
        alertname: UndriftSourceDown
      - eval_time: 20m
        alertname: UndriftSourceDown
        exp_alerts:
          - exp_labels: {severity: warning, stack: web}
            exp_annotations:
              summary: "The source of web cannot be fetched, so merges are not deployed"
              description: "See why with: undrift status web"
              runbook: docs/runbook.md#undriftsourcedown
              dashboard: https://undrift.example.com/stacks/web
      - eval_time: 30m
        alertname: UndriftSourceDown
      - eval_time: 23h
        alertname: UndriftSuspended
      - eval_time: 24h10m
        alertname: UndriftSuspended
        exp_alerts:
          - exp_labels: {severity: warning, stack: web}
            exp_annotations:
              summary: "web has been suspended for a day, so its drift goes unseen"
              description: "See since when with: undrift events web"
              runbook: docs/runbook.md#undriftsuspended
              dashboard: https://undrift.example.com/stacks/web

  - name: a forge that stays down
    interval: 1m
    input_series:
      - series: 'undrift_info{url="https://undrift.example.com"}'
        values: 1x60
      - series: 'undrift_stack_info{stack="web"}'
        values: 1x60
      - series: 'undrift_forge_up{stack="web"}'
        values: 0x39 1x20
    alert_rule_test:
      - eval_time: 20m
        alertname: UndriftForgeDown
      - eval_time: 35m
        alertname: UndriftForgeDown
        exp_alerts:
          - exp_labels: {severity: warning, stack: web}
            exp_annotations:
              summary: "The pull requests of web get no previews, and merges approve nothing"
              description: "The stack's page and the daemon's log say why."
              runbook: docs/runbook.md#undriftforgedown
              dashboard: https://undrift.example.com/stacks/web
      - eval_time: 45m
        alertname: UndriftForgeDown

  - name: a bad undrift.yaml
    interval: 1m
    input_series:
      - series: 'undrift_config_last_reload_successful{job="undrift"}'
        values: 1x4 0x9 1x9
    alert_rule_test:
      - eval_time: 4m
        alertname: UndriftReloadFailed
      - eval_time: 11m
        alertname: UndriftReloadFailed
        exp_alerts:
          - exp_labels: {severity: warning, job: undrift}
            exp_annotations:
              summary: "undrift.yaml is not valid, so the last good one is still in force"
              description: "See why with: undrift status"
              runbook: docs/runbook.md#undriftreloadfailed
      - eval_time: 16m
        alertname: UndriftReloadFailed

  - name: a renewal that cannot be served
    interval: 1m
    input_series:
      - series: 'undrift_certificate_stale{job="undrift"}'
        values: 0x4 1x9 0x9
    alert_rule_test:
      - eval_time: 7m
        alertname: UndriftCertificateStale
      - eval_time: 11m
        alertname: UndriftCertificateStale
        exp_alerts:
          - exp_labels: {severity: warning, job: undrift}
            exp_annotations:
              summary: "The TLS files cannot be used, so the last good certificate is served until it expires"
              description: "See why with: undrift status"
              runbook: docs/runbook.md#undriftcertificatestale
      - eval_time: 16m
        alertname: UndriftCertificateStale

  - name: a watched change alerts at once
    interval: 1m
    input_series:
      - series: 'undrift_info{url="https://undrift.example.com"}'
        values: 1x60
      - series: 'undrift_stack_info{stack="web"}'
        values: 1x60
      - series: 'undrift_watched_changes{stack="web"}'
        values: 0x4 2x29 0x20
    alert_rule_test:
      - eval_time: 3m
        alertname: UndriftWatchedChange
      - eval_time: 6m
        alertname: UndriftWatchedChange
        exp_alerts:
          - exp_labels: {severity: warning, stack: web}
            exp_annotations:
              summary: "2 watched resources of web were changed outside of undrift"
              description: "See which with: undrift status web"
              runbook: docs/runbook.md#undriftwatchedchange
              dashboard: https://undrift.example.com/stacks/web
      - eval_time: 40m
        alertname: UndriftWatchedChange

  - name: a failing check must last
    interval: 1m
    input_series:
      - series: 'undrift_info{url="https://undrift.example.com"}'
        values: 1x60
      - series: 'undrift_stack_info{stack="web"}'
        values: 1x60
      - series: 'undrift_failed_checks{stack="web"}'
        values: 0x4 2x29 0x20
    alert_rule_test:
      - eval_time: 15m
        alertname: UndriftCheckFailing
      - eval_time: 25m
        alertname: UndriftCheckFailing
        exp_alerts:
          - exp_labels: {severity: warning, stack: web}
            exp_annotations:
              summary: "2 check blocks of web fail"
              description: "See which with: undrift status web"
              runbook: docs/runbook.md#undriftcheckfailing
              dashboard: https://undrift.example.com/stacks/web
      - eval_time: 40m
        alertname: UndriftCheckFailing

  - name: unmanaged objects are found and then adopted, and the listing stays partial
    interval: 1m
    input_series:
      - series: 'undrift_info{url="https://undrift.example.com"}'
        values: 1x240
      - series: 'undrift_stack_info{stack="web"}'
        values: 1x240
      - series: 'undrift_unmanaged_resources{stack="web", type="aws_s3_bucket"}'
        values: 2x49 0x190
      - series: 'undrift_unmanaged_resources{stack="web", type="aws_iam_role"}'
        values: 1x49 0x190
      - series: 'undrift_unmanaged_partial{stack="web"}'
        values: 1x240
    alert_rule_test:
      - eval_time: 20m
        alertname: UndriftUnmanagedObjects
      - eval_time: 40m
        alertname: UndriftUnmanagedObjects
        exp_alerts:
          - exp_labels: {severity: warning, stack: web}
            exp_annotations:
              summary: "web finds 3 objects that no state holds"
              description: "See which with: undrift unmanaged web"
              runbook: docs/runbook.md#undriftunmanagedobjects
              dashboard: https://undrift.example.com/stacks/web
      - eval_time: 60m
        alertname: UndriftUnmanagedObjects
      - eval_time: 170m
        alertname: UndriftUnmanagedPartial
      - eval_time: 190m
        alertname: UndriftUnmanagedPartial
        exp_alerts:
          - exp_labels: {severity: warning, stack: web}
            exp_annotations:
              summary: "web cannot tell which objects no state holds"
              description: "See why with: undrift unmanaged web"
              runbook: docs/runbook.md#undriftunmanagedpartial
              dashboard: https://undrift.example.com/stacks/web

  - name: the daemon does not answer, comes back, and then vanishes from discovery
    interval: 1m
    input_series:
      - series: 'up{job="undrift"}'
        values: 1x9 0x9 1x9 stale
      - series: 'up{job="other"}'
        values: 0x60
    alert_rule_test:
      - eval_time: 12m
        alertname: UndriftDown
      - eval_time: 16m
        alertname: UndriftDown
        exp_alerts:
          - exp_labels: {severity: critical, job: undrift}
            exp_annotations:
              summary: "undrift is down, so drift goes unseen"
              description: "Prometheus cannot scrape it, or has no job with undrift in its name."
              runbook: docs/runbook.md#undriftdown
      - eval_time: 25m
        alertname: UndriftDown
      - eval_time: 40m
        alertname: UndriftDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "undrift is down, so drift goes unseen"
              description: "Prometheus cannot scrape it, or has no job with undrift in its name."
              runbook: docs/runbook.md#undriftdown

  - name: the history's store is down for a moment, and then for a while
    interval: 1m
    input_series:
      - series: undrift_history_up
        values: 0x2 1x6 0x9 1x9
    alert_rule_test:
      - eval_time: 8m
        alertname: UndriftHistoryDown
      - eval_time: 17m
        alertname: UndriftHistoryDown
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The history's store takes no runs, so they pile up in the data directory"
              description: "See why with: undrift status"
              runbook: docs/runbook.md#undrifthistorydown
      - eval_time: 25m
        alertname: UndriftHistoryDown

  - name: a queue of audit records fails for a moment, and then for a while
    interval: 1m
    input_series:
      - series: undrift_cloud_queues_down
        values: 1x2 0x6 1x14
    alert_rule_test:
      - eval_time: 12m
        alertname: UndriftCloudQueueDown
      - eval_time: 22m
        alertname: UndriftCloudQueueDown
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Audit records cannot be taken from SQS, so only periodic checks find drift"
              description: "The daemon's log says why."
              runbook: docs/runbook.md#undriftcloudqueuedown

  - name: discovery has a conflict that lasts
    interval: 1m
    input_series:
      - series: undrift_discovery_errors
        values: 0x4 1x30
    alert_rule_test:
      - eval_time: 10m
        alertname: UndriftDiscoveryFailing
      - eval_time: 25m
        alertname: UndriftDiscoveryFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Some directories may have no stack, so their drift goes unseen"
              description: "See why with: undrift status, or kubectl get stacksets -A -o wide"
              runbook: docs/runbook.md#undriftdiscoveryfailing
