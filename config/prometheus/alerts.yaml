# Each alert on a stack starts from undrift_stack_info, and so carries the stack's labels.
# Its annotation `dashboard` leads to the stack's page, at --external-url or else where it is scraped.
groups:
  - name: undrift
    rules:
      - alert: UndriftDrifted
        expr: |
          undrift_stack_info * on (job, instance, stack) group_left ()
            (undrift_drifted_resources > 0)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.stack }} has {{ $value }} drifted resources"
          description: "See what differs with: undrift diff {{ $labels.stack }}"
          runbook: docs/runbook.md#undriftdrifted
          dashboard: &dashboard |-
            {{ with printf "undrift_info{job=%q, instance=%q, url!=''}" $labels.job $labels.instance | query -}}
              {{ . | first | label "url" }}
            {{- else -}}
              http://{{ $labels.instance }}
            {{- end }}/stacks/{{ $labels.stack | urlquery | reReplaceAll "[+]" "%20" }}

      - alert: UndriftDriftCorrected
        expr: |
          undrift_stack_info and on (job, instance, stack)
            increase(undrift_changes_applied_total{cause="drift"}[15m]) > 0
        labels:
          severity: info
        annotations:
          summary: "Something changed {{ $labels.stack }}, and undrift put it back"
          description: "See what with: undrift events {{ $labels.stack }}"
          runbook: docs/runbook.md#undriftdriftcorrected
          dashboard: *dashboard

      - alert: UndriftApprovalWaiting
        expr: |
          undrift_stack_info and on (job, instance, stack)
            undrift_stack_phase{phase="AwaitingApproval"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Changes to {{ $labels.stack }} wait for approval"
          description: "Review them with: undrift diff {{ $labels.stack }}"
          runbook: docs/runbook.md#undriftapprovalwaiting
          dashboard: *dashboard

      # A stack whose apply keeps failing passes through Applying, which must not restart the clock.
      - alert: UndriftFailing
        expr: |
          undrift_stack_info and on (job, instance, stack)
            max_over_time(undrift_stack_phase{phase="Failed"}[1h]) == 1
          and on (job, instance, stack)
            undrift_stack_phase{phase=~"Failed|Applying"} == 1
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.stack }} keeps failing"
          description: "See why with: undrift status {{ $labels.stack }}"
          runbook: docs/runbook.md#undriftfailing
          dashboard: *dashboard

      # An approved apply that fails leaves its stack waiting for approval again, and not Failed.
      - alert: UndriftApplyFailed
        expr: |
          undrift_stack_info and on (job, instance, stack) undrift_apply_failed == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "An apply of {{ $labels.stack }} has failed, and may be half done"
          description: "See what was done with: undrift events {{ $labels.stack }}"
          runbook: docs/runbook.md#undriftapplyfailed
          dashboard: *dashboard

      - alert: UndriftSourceDown
        expr: |
          undrift_stack_info and on (job, instance, stack) undrift_source_up == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The source of {{ $labels.stack }} cannot be fetched, so merges are not deployed"
          description: "See why with: undrift status {{ $labels.stack }}"
          runbook: docs/runbook.md#undriftsourcedown
          dashboard: *dashboard

      - alert: UndriftForgeDown
        expr: |
          undrift_stack_info and on (job, instance, stack) undrift_forge_up == 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "The pull requests of {{ $labels.stack }} get no previews, and merges approve nothing"
          description: "The stack's page and the daemon's log say why."
          runbook: docs/runbook.md#undriftforgedown
          dashboard: *dashboard

      - alert: UndriftSuspended
        expr: |
          undrift_stack_info and on (job, instance, stack)
            undrift_stack_phase{phase="Suspended"} == 1
        for: 24h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.stack }} has been suspended for a day, so its drift goes unseen"
          description: "See since when with: undrift events {{ $labels.stack }}"
          runbook: docs/runbook.md#undriftsuspended
          dashboard: *dashboard

      - alert: UndriftNotConverging
        expr: |
          undrift_stack_info * on (job, instance, stack) group_left ()
            (undrift_not_converging_resources > 0)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Corrections to {{ $value }} resources of {{ $labels.stack }} do not last"
          description: "See which attributes with: undrift events {{ $labels.stack }}"
          runbook: docs/runbook.md#undriftnotconverging
          dashboard: *dashboard

      - alert: UndriftWatchedChange
        expr: |
          undrift_stack_info * on (job, instance, stack) group_left ()
            (undrift_watched_changes > 0)
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} watched resources of {{ $labels.stack }} were changed outside of undrift"
          description: "See which with: undrift status {{ $labels.stack }}"
          runbook: docs/runbook.md#undriftwatchedchange
          dashboard: *dashboard

      - alert: UndriftCheckFailing
        expr: |
          undrift_stack_info * on (job, instance, stack) group_left ()
            (undrift_failed_checks > 0)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} check blocks of {{ $labels.stack }} fail"
          description: "See which with: undrift status {{ $labels.stack }}"
          runbook: docs/runbook.md#undriftcheckfailing
          dashboard: *dashboard

      - alert: UndriftUnmanagedObjects
        expr: |
          undrift_stack_info * on (job, instance, stack) group_left ()
            (sum by (job, instance, stack) (undrift_unmanaged_resources) > 0)
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.stack }} finds {{ $value }} objects that no state holds"
          description: "See which with: undrift unmanaged {{ $labels.stack }}"
          runbook: docs/runbook.md#undriftunmanagedobjects
          dashboard: *dashboard

      - alert: UndriftUnmanagedPartial
        expr: |
          undrift_stack_info * on (job, instance, stack) group_left ()
            (undrift_unmanaged_partial > 0)
        for: 3h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.stack }} cannot tell which objects no state holds"
          description: "See why with: undrift unmanaged {{ $labels.stack }}"
          runbook: docs/runbook.md#undriftunmanagedpartial
          dashboard: *dashboard

      # A stack that has never succeeded has no timestamp, and so counts as stale.
      - alert: UndriftChecksStale
        expr: |
          undrift_stack_info unless on (job, instance, stack)
            time() - undrift_last_success_timestamp_seconds < 3 * undrift_interval_seconds
          unless on (job, instance, stack)
            undrift_stack_phase{phase=~"Failed|Suspended"} == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.stack }} is not being checked"
          description: "See what holds it up with: undrift status {{ $labels.stack }}"
          runbook: docs/runbook.md#undriftchecksstale
          dashboard: *dashboard

      - alert: UndriftDiscoveryFailing
        expr: undrift_discovery_errors > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Some directories may have no stack, so their drift goes unseen"
          description: "See why with: undrift status, or kubectl get stacksets -A -o wide"
          runbook: docs/runbook.md#undriftdiscoveryfailing

      - alert: UndriftHistoryDown
        expr: undrift_history_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The history's store takes no runs, so they pile up in the data directory"
          description: "See why with: undrift status"
          runbook: docs/runbook.md#undrifthistorydown

      - alert: UndriftCloudQueueDown
        expr: undrift_cloud_queues_down > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Audit records cannot be taken from SQS, so only periodic checks find drift"
          description: "The daemon's log says why."
          runbook: docs/runbook.md#undriftcloudqueuedown

      - alert: UndriftReloadFailed
        expr: undrift_config_last_reload_successful == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "undrift.yaml is not valid, so the last good one is still in force"
          description: "See why with: undrift status"
          runbook: docs/runbook.md#undriftreloadfailed

      - alert: UndriftCertificateStale
        expr: undrift_certificate_stale == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The TLS files cannot be used, so the last good certificate is served until it expires"
          description: "See why with: undrift status"
          runbook: docs/runbook.md#undriftcertificatestale

      - alert: UndriftDown
        expr: up{job=~".*undrift.*"} == 0 or absent(up{job=~".*undrift.*"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "undrift is down, so drift goes unseen"
          description: "Prometheus cannot scrape it, or has no job with undrift in its name."
          runbook: docs/runbook.md#undriftdown
