# Alert and recording rules for nvmelag. They need Prometheus 2.40 or VictoriaMetrics, use native histograms
# where those are scraped, and obey `nvmelag silence`. Hosts with different values of the label `cluster` are kept apart.
groups:
  - name: nvmelag.record
    rules:
      - record: device:nvmelag_io_requests:rate5m
        expr: sum by (cluster, job, instance, device) (rate(nvmelag_io_duration_seconds_count_total[5m]) or rate(nvmelag_io_duration_seconds_count[5m]))
      - record: device:nvmelag_io_duration_seconds:p99_5m
        expr: |
          histogram_quantile(0.99, sum by (cluster, job, instance, device) (rate(nvmelag_io_duration_seconds[5m]))) > 0
          or histogram_quantile(0.99, sum by (cluster, job, instance, device, le) (rate(nvmelag_io_duration_seconds_bucket[5m]))) > 0
      - record: priority:nvmelag_pfc_paused:ratio5m
        expr: rate(nvmelag_pfc_paused_seconds_total[5m])
      - record: interface:nvmelag_rdma_congestion_signals:rate5m
        expr: sum by (cluster, job, instance, interface) (rate(nvmelag_rdma_ecn_marked_total[5m]) + rate(nvmelag_rdma_cnp_received_total[5m]))
      # 1 also for a storm that began and ended between two scrapes. A NIC's own count names no priority.
      - record: priority:nvmelag_pfc_storm:seen2m
        expr: |
          max without (state) (nvmelag_pfc_state{state="storm"} == 1)
          or clamp_max(increase(nvmelag_pfc_storms_total[2m]) > 0, 1)
          or label_replace(label_replace(
            clamp_max(increase(nvmelag_pfc_nic_storms_total[2m]) > 0, 1)
            unless on (cluster, job, instance, interface) increase(nvmelag_pfc_storms_total{direction="tx"}[2m]) > 0
            unless on (cluster, job, instance, interface) nvmelag_pfc_state{direction="tx",state="storm"} == 1,
          "priority", "global", "", ""), "direction", "tx", "", "")
      - record: priority:nvmelag_pfc_storm_victim:seen2m
        expr: priority:nvmelag_pfc_storm:seen2m{direction="rx"} unless on (cluster, job, instance, interface) nvmelag_port_silenced_until_timestamp_seconds
      - record: nqn:nvmelag_silenced:info
        expr: label_replace(nvmelag_device_silenced_until_timestamp_seconds, "nqn", "$1", "device", "(.+)")
      # A quarantine hides its storm, so a source stays one until the quarantine ends.
      - record: priority:nvmelag_pfc_storm_source:open
        expr: |
          priority:nvmelag_pfc_storm:seen2m{direction="tx"}
          or (priority:nvmelag_pfc_storm_source:open and ignoring (direction) nvmelag_pfc_quarantined == 1)

  - name: nvmelag.alert
    rules:
      - alert: NvmelagStormSource
        expr: priority:nvmelag_pfc_storm_source:open
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} sends a pause storm on {{ $labels.interface }}, priority {{ $labels.priority }}. Drain this host."

      # One bad NIC makes many victims. While its host is known, they need not page.
      - alert: NvmelagStormVictims
        expr: |
          count by (cluster, priority) (priority:nvmelag_pfc_storm_victim:seen2m)
          and on (cluster, priority) priority:nvmelag_pfc_storm:seen2m{direction="tx"}
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} ports are victims on priority {{ $labels.priority }}. NvmelagStormSource names the likely source."

      - alert: NvmelagStormWithoutSource
        expr: |
          count by (cluster, priority) (priority:nvmelag_pfc_storm_victim:seen2m)
          unless on (cluster, priority) priority:nvmelag_pfc_storm:seen2m{direction="tx"}
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} ports are victims on priority {{ $labels.priority }}, and no host says that it is the source. Look for one that is down, or at the switches."

      # Also a storm that other traffic hides, where a driver counts packets only for the whole port.
      - alert: NvmelagCongested
        expr: avg_over_time(nvmelag_pfc_state{state="congested"}[5m]) > 0.5 unless on (cluster, job, instance, interface) nvmelag_port_silenced_until_timestamp_seconds
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.interface }} of {{ $labels.instance }} stays paused much of the time on priority {{ $labels.priority }}. Run nvmelag pfc there."

      - alert: NvmelagStormSuspected
        expr: nvmelag_pfc_state{state="suspect"} == 1 unless on (cluster, job, instance, interface) nvmelag_port_silenced_until_timestamp_seconds
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has pause without traffic on {{ $labels.interface }}, priority {{ $labels.priority }}."

      - alert: NvmelagQuarantined
        expr: nvmelag_pfc_quarantined == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has PFC off on {{ $labels.interface }}, priority {{ $labels.priority }}."

      - alert: NvmelagQuarantineFailing
        expr: increase(nvmelag_events_total{event="quarantine_failed"}[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} could not change or restore a NIC. Run nvmelag status there."

      # The daemon decides: an old request alone may only be the last of a long queue that moves.
      - alert: NvmelagStalled
        expr: |
          count by (cluster, job, instance) (
            (nvmelag_device_stalled unless on (cluster, job, instance, device) nvmelag_device_silenced_until_timestamp_seconds)
            or (increase(nvmelag_events_total{event="io_stalled"}[2m]) > 0 unless on (cluster, job, instance) nvmelag_device_silenced_until_timestamp_seconds)
          )
        labels: { severity: critical }
        annotations:
          summary: "I/O has stalled on {{ $labels.instance }}. Run nvmelag report --since 10m there."

      # A path that is deleted takes its series with it, but the event has been counted. One that has
      # been unusable all day is most likely a standby.
      - alert: NvmelagPathLost
        expr: |
          count by (cluster, job, instance) (
            (
              max_over_time(nvmelag_device_usable[1m]) == 0 and max_over_time(nvmelag_device_usable[1d]) == 1
              unless on (cluster, job, instance, device) nvmelag_device_silenced_until_timestamp_seconds
            )
            or (increase(nvmelag_events_total{event="path_lost"}[10m]) > 0 unless on (cluster, job, instance) nvmelag_device_silenced_until_timestamp_seconds)
          )
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has lost a path to its storage. Run nvmelag status there."

      - alert: NvmelagRedundancyLost
        expr: |
          nvmelag_redundancy_lost == 1 unless on (cluster, job, instance, namespace_device)
          label_replace(nvmelag_device_silenced_until_timestamp_seconds, "namespace_device", "$1", "device", "(.+)")
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.namespace_device }} of {{ $labels.instance }} has fewer paths than it should. Run nvmelag status there."

      - alert: NvmelagControllerReset
        expr: increase(nvmelag_controller_timeout_resets_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.controller }} of {{ $labels.instance }} was reset after a timeout. Run nvmelag report --since 30m there."

      # Paths are non-optimized for a while when an array is upgraded. A heat alarm is shown for 90 s after each read.
      - alert: NvmelagDegraded
        expr: nvmelag_degraded and nvmelag_degraded offset 30m or max_over_time(nvmelag_degraded{kind="heat_alarm"}[65m])
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.subject }} of {{ $labels.instance }} is degraded ({{ $labels.kind }}). Run nvmelag report there."

      - alert: NvmelagIoErrors
        expr: increase(nvmelag_io_errors_total[10m]) > 0 unless on (cluster, job, instance, device) nvmelag_device_silenced_until_timestamp_seconds
        labels: { severity: warning }
        annotations:
          summary: "Requests fail on {{ $labels.device }} of {{ $labels.instance }}. Run nvmelag report --since 10m there."

      # The counter also has a miss that began and ended between two scrapes.
      - alert: NvmelagObjectiveMissed
        expr: |
          (nvmelag_objective_missed == 1 or increase(nvmelag_objective_missed_seconds_total[5m]) > 0)
          unless on (cluster, job, instance, device) nvmelag_device_silenced_until_timestamp_seconds
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.device }} of {{ $labels.instance }} misses the objective {{ $labels.objective }}. Run nvmelag status there."

      # Storms, lost paths and errors have rules of their own. A tenant at its limit is as it was meant to be.
      # An incident stays ongoing for a while when its disk falls idle, and that must not make a brief one count.
      - alert: NvmelagIncident
        expr: |
          count by (cluster, job, instance, cause, culprit_kind, culprit) (
            nvmelag_incident_ongoing{cause!~"pfc_storm|path_failover|io_errors|throttled",severity!="info"}
            unless (nvmelag_incident_end_timestamp_seconds < time() - 30) - nvmelag_incident_start_timestamp_seconds < 120
            unless on (cluster, job, instance, device) nvmelag_device_silenced_until_timestamp_seconds
          )
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "I/O on {{ $labels.instance }} is slow because of {{ $labels.cause }}{{ with $labels.culprit }} at {{ . }}{{ end }}. Run nvmelag status there, or nvmelag fleet."

      - alert: NvmelagTargetStalled
        expr: |
          max by (cluster, job, instance, nqn) (label_replace(nvmelag_device_stalled, "nqn", "$1", "device", "(.+)"))
          and on (cluster, job, instance, nqn) last_over_time(nvmelag_target_unmeasured_total[10m])
          unless on (cluster, job, instance, nqn) nqn:nvmelag_silenced:info
        labels: { severity: critical }
        annotations:
          summary: "The target {{ $labels.instance }} leaves commands for {{ $labels.nqn }} unanswered. Run nvmelag report --since 10m there."

      # The target's own verdict on a subsystem that it serves.
      - alert: NvmelagTargetSlow
        expr: |
          count by (cluster, job, instance, nqn) (
            label_replace(
              nvmelag_incident_ongoing{cause!~"pfc_.*|io_errors",severity!="info"}
              unless (nvmelag_incident_end_timestamp_seconds < time() - 30) - nvmelag_incident_start_timestamp_seconds < 60,
              "nqn", "$1", "device", "(.+)"
            )
            and on (cluster, job, instance, nqn) (nvmelag_target_unmeasured_total or nvmelag_target_errors_total)
            unless on (cluster, job, instance, nqn) nqn:nvmelag_silenced:info
          )
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The target {{ $labels.instance }} serves {{ $labels.nqn }} slowly. nvmelag fleet lists its initiators."

      - alert: NvmelagTargetErrors
        expr: sum by (cluster, job, instance, nqn) (increase(nvmelag_target_errors_total[10m])) > 0 unless on (cluster, job, instance, nqn) nqn:nvmelag_silenced:info
        labels: { severity: warning }
        annotations:
          summary: "The target {{ $labels.instance }} fails commands for {{ $labels.nqn }}. Run nvmelag report --since 10m there."

      # More load alone can raise a healthy disk's p99 tenfold, so the daemon must see a fault too.
      - alert: NvmelagTailLatency
        expr: |
          device:nvmelag_io_duration_seconds:p99_5m > 10 * quantile_over_time(0.5, device:nvmelag_io_duration_seconds:p99_5m[6h] offset 15m)
          and device:nvmelag_io_duration_seconds:p99_5m > 0.001
          and device:nvmelag_io_requests:rate5m > 10
          and on (cluster, job, instance, device) max_over_time(nvmelag_incident_ongoing{severity!="info"}[2m])
          unless on (cluster, job, instance, device) nvmelag_device_silenced_until_timestamp_seconds
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "p99 on {{ $labels.device }} of {{ $labels.instance }} is over ten times its usual."

      # Under a bond the RDMA counters name the bond, so a port of an RDMA path falls back on the host's sum.
      - alert: NvmelagPauseWithoutEcn
        expr: |
          max by (cluster, instance, interface) (priority:nvmelag_pfc_paused:ratio5m) > 0.01 and on (cluster, instance, interface) (
            interface:nvmelag_rdma_congestion_signals:rate5m == 0
            or (
              (nvmelag_device_port_info and on (cluster, instance, device) nvmelag_device_info{transport="rdma"})
              unless on (cluster, instance, interface) interface:nvmelag_rdma_congestion_signals:rate5m
              and on (cluster, instance) sum by (cluster, instance) (interface:nvmelag_rdma_congestion_signals:rate5m) == 0
            )
          )
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.interface }} of {{ $labels.instance }} is paused while nothing is ECN-marked. Lower K-min on the switch."

      # A value that fewer than half as many ports have as the most common one.
      - alert: NvmelagSettingDiffers
        expr: |
          nvmelag_nic_setting_info and on (cluster, job, setting, value) (
            2 * count by (cluster, job, setting, value) (nvmelag_nic_setting_info)
            <= on (cluster, job, setting) group_left max by (cluster, job, setting) (count by (cluster, job, setting, value) (nvmelag_nic_setting_info))
          )
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.setting }} on {{ $labels.interface }} of {{ $labels.instance }} is {{ $labels.value }}, unlike most of the fleet."

      - alert: NvmelagCheckFails
        expr: nvmelag_check_result{result="failure"} == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.check }} fails for {{ $labels.subject }} of {{ $labels.instance }}. nvmelag check prints the fix."

      # Many healthy hosts lack fentry, the wire's round trip or, under a vendor's drivers, module BTF.
      # A port that has been unknown all day is unplugged, unless its reads fail, which takes down the source
      # `ports`. A dropped event is gone for good, so its window outlasts `for`, and one burst is enough.
      - alert: NvmelagBlind
        expr: |
          count by (cluster, job, instance) (
            nvmelag_source_up{source!~"fentry|wire|module_btf"} == 0
            or nvmelag_config_reload_success == 0
            or (
              nvmelag_pfc_state{state="unknown"} == 1 and min_over_time(nvmelag_pfc_state{state="unknown"}[1d]) == 0
              unless on (cluster, instance, interface, priority) nvmelag_pfc_quarantined == 1
            )
            or rate(nvmelag_io_unmeasured_total[5m]) > on (cluster, job, instance, device) 0.01 * device:nvmelag_io_requests:rate5m
            or rate(nvmelag_trace_overflows_total{kind=~".*_full"}[5m]) > 0
            or rate(nvmelag_deliveries_total{outcome="failed"}[5m]) > 0
            or increase(nvmelag_deliveries_total{outcome="dropped"}[30m]) > 0
            or increase(nvmelag_stdout_dropped_total[30m]) > 0
            or (up == 0 and on (cluster, job, instance) last_over_time(nvmelag_build_info[1d]))
          )
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "nvmelag on {{ $labels.instance }} is down, or cannot see or tell all that it should. Run nvmelag status there."
