# promtool test rules rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  - name: the source pages, and its victims only warn
    interval: 1m
    input_series:
      - { series: 'nvmelag_pfc_state{instance="a",interface="e0",priority="3",direction="tx",state="storm"}', values: 0 1x5 }
      - { series: 'nvmelag_pfc_state{instance="b",interface="e0",priority="3",direction="rx",state="storm"}', values: 0 1x5 }
      - { series: 'nvmelag_pfc_state{instance="c",interface="e0",priority="3",direction="rx",state="storm"}', values: 0 1x5 }
      - { series: 'nvmelag_pfc_state{instance="c",interface="e0",priority="5",direction="rx",state="storm"}', values: 0 1x5 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="NvmelagStormSource",alertstate="firing"})
        eval_time: 0m
        exp_samples: []
      - expr: count by (instance) (ALERTS{alertname="NvmelagStormSource",alertstate="firing"})
        eval_time: 3m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }]
      - expr: count by (priority) (ALERTS{alertname="NvmelagStormVictims",alertstate="firing"})
        eval_time: 3m
        exp_samples: [{ labels: '{priority="3"}', value: 1 }]
      - expr: count by (priority) (ALERTS{alertname="NvmelagStormWithoutSource",alertstate="firing"})
        eval_time: 3m
        exp_samples: [{ labels: '{priority="5"}', value: 1 }]

  - name: a storm between two scrapes is not missed
    interval: 1m
    input_series:
      - { series: 'nvmelag_pfc_storms_total{instance="a",interface="e0",priority="3",direction="tx"}', values: 0 0 1x9 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="NvmelagStormSource",alertstate="firing"})
        eval_time: 3m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }]
      - expr: count by (instance) (ALERTS{alertname="NvmelagStormSource",alertstate="firing"})
        eval_time: 9m
        exp_samples: []

  - name: suspicion must last
    interval: 1m
    input_series:
      - { series: 'nvmelag_pfc_state{instance="a",interface="e0",priority="3",direction="tx",state="suspect"}', values: 1x5 }
      - { series: 'nvmelag_pfc_state{instance="b",interface="e0",priority="3",direction="tx",state="suspect"}', values: 0 0 1 0 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="NvmelagStormSuspected",alertstate="firing"})
        eval_time: 2m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }]

  - name: a quarantine warns, and is not blindness
    interval: 1m
    input_series:
      - { series: 'nvmelag_pfc_quarantined{instance="a",interface="e0",priority="3"}', values: 0 1x20 }
      - { series: 'nvmelag_pfc_state{instance="a",interface="e0",priority="3",direction="tx",state="unknown"}', values: 0 1x20 }
      - { series: 'nvmelag_events_total{instance="a",event="quarantine_failed"}', values: 0x9 1x9 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="NvmelagQuarantined",alertstate="firing"})
        eval_time: 0m
        exp_samples: []
      - expr: count by (instance) (ALERTS{alertname="NvmelagQuarantined",alertstate="firing"})
        eval_time: 2m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }]
      - expr: count by (instance) (ALERTS{alertname="NvmelagQuarantineFailing",alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: count by (instance) (ALERTS{alertname="NvmelagQuarantineFailing",alertstate="firing"})
        eval_time: 11m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }]
      - expr: count by (instance) (ALERTS{alertname="NvmelagBlind",alertstate="firing"})
        eval_time: 15m
        exp_samples: []

  - name: a stall that the daemon sees, but no request that is only old and none that is silenced
    interval: 1m
    input_series:
      - { series: 'nvmelag_io_oldest_inflight_seconds{instance="deep queue",device="d"}', values: 0.01 0.2 7 }
      - { series: 'nvmelag_device_stalled{instance="a",device="d"}', values: _ _ 1 }
      - { series: 'nvmelag_device_silenced_until_timestamp_seconds{instance="a",device="other"}', values: 900x2 }
      - { series: 'nvmelag_device_stalled{instance="silenced",device="d"}', values: _ _ 1 }
      - { series: 'nvmelag_events_total{instance="silenced",event="io_stalled"}', values: 0 0 1 }
      - { series: 'nvmelag_device_silenced_until_timestamp_seconds{instance="silenced",device="d"}', values: 900x2 }
      - { series: 'nvmelag_events_total{instance="b",event="io_stalled"}', values: 0 0 1 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="NvmelagStalled",alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (instance) (ALERTS{alertname="NvmelagStalled",alertstate="firing"})
        eval_time: 2m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }, { labels: '{instance="b"}', value: 1 }]

  - name: a tail is judged by the device's own past, and a disk that is only busy does not count
    interval: 1m
    input_series:
      - { series: 'nvmelag_io_duration_seconds_bucket{job="j",instance="a",device="d",le="0.000262144"}', values: 0+6000x60 360000x30 }
      - { series: 'nvmelag_io_duration_seconds_bucket{job="j",instance="a",device="d",le="0.016777216"}', values: 0+6000x91 }
      - { series: 'nvmelag_io_duration_seconds_bucket{job="j",instance="a",device="d",le="+Inf"}', values: 0+6000x91 }
      - { series: 'nvmelag_io_duration_seconds_count{job="j",instance="a",device="d"}', values: 0+6000x91 }
      - { series: 'nvmelag_incident_ongoing{job="j",instance="a",device="d",severity="warning"}', values: _x62 1x28 }
      - { series: 'nvmelag_io_duration_seconds_bucket{job="j",instance="busy",device="d",le="0.000262144"}', values: 0+6000x60 360000x30 }
      - { series: 'nvmelag_io_duration_seconds_bucket{job="j",instance="busy",device="d",le="0.016777216"}', values: 0+6000x91 }
      - { series: 'nvmelag_io_duration_seconds_bucket{job="j",instance="busy",device="d",le="+Inf"}', values: 0+6000x91 }
      - { series: 'nvmelag_io_duration_seconds_count{job="j",instance="busy",device="d"}', values: 0+6000x91 }
      - { series: 'nvmelag_incident_ongoing{job="j",instance="busy",device="d",severity="info"}', values: _x62 1x28 }
      - { series: 'nvmelag_io_duration_seconds_bucket{job="j",instance="b",device="d",le="0.000262144"}', values: 0x91 }
      - { series: 'nvmelag_io_duration_seconds_bucket{job="j",instance="b",device="d",le="0.016777216"}', values: 0+6000x91 }
      - { series: 'nvmelag_io_duration_seconds_bucket{job="j",instance="b",device="d",le="+Inf"}', values: 0+6000x91 }
      - { series: 'nvmelag_io_duration_seconds_count{job="j",instance="b",device="d"}', values: 0+6000x91 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="NvmelagTailLatency",alertstate="firing"})
        eval_time: 55m
        exp_samples: []
      - expr: count by (instance) (ALERTS{alertname="NvmelagTailLatency",alertstate="firing"})
        eval_time: 75m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }]

  - name: pause alerts only without marks
    interval: 1m
    input_series:
      - { series: 'nvmelag_pfc_paused_seconds_total{instance="a",interface="e0",priority="3",direction="rx"}', values: 0+6x20 }
      - { series: 'nvmelag_rdma_ecn_marked_total{instance="a",interface="e0"}', values: 0x20 }
      - { series: 'nvmelag_rdma_cnp_received_total{instance="a",interface="e0"}', values: 0x20 }
      - { series: 'nvmelag_pfc_paused_seconds_total{instance="b",interface="e0",priority="3",direction="rx"}', values: 0+6x20 }
      - { series: 'nvmelag_rdma_ecn_marked_total{instance="b",interface="e0"}', values: 0+500x20 }
      - { series: 'nvmelag_rdma_cnp_received_total{instance="b",interface="e0"}', values: 0x20 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="NvmelagPauseWithoutEcn",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }]

  - name: and so does a port under a bond, if it carries RDMA
    interval: 1m
    input_series:
      - { series: 'nvmelag_pfc_paused_seconds_total{instance="a",interface="e0",priority="3",direction="rx"}', values: 0+6x20 }
      - { series: 'nvmelag_device_info{instance="a",device="d",transport="rdma",interface="bond0.7"}', values: 1x20 }
      - { series: 'nvmelag_device_port_info{instance="a",device="d",interface="e0"}', values: 1x20 }
      - { series: 'nvmelag_rdma_ecn_marked_total{instance="a",interface="bond0"}', values: 0x20 }
      - { series: 'nvmelag_rdma_cnp_received_total{instance="a",interface="bond0"}', values: 0x20 }
      - { series: 'nvmelag_pfc_paused_seconds_total{instance="b",interface="e0",priority="3",direction="rx"}', values: 0+6x20 }
      - { series: 'nvmelag_device_info{instance="b",device="d",transport="rdma",interface="bond0.7"}', values: 1x20 }
      - { series: 'nvmelag_device_port_info{instance="b",device="d",interface="e0"}', values: 1x20 }
      - { series: 'nvmelag_rdma_ecn_marked_total{instance="b",interface="bond0"}', values: 0+500x20 }
      - { series: 'nvmelag_rdma_cnp_received_total{instance="b",interface="bond0"}', values: 0x20 }
      - { series: 'nvmelag_pfc_paused_seconds_total{instance="c",interface="e0",priority="3",direction="rx"}', values: 0+6x20 }
      - { series: 'nvmelag_device_info{instance="c",device="d",transport="tcp",interface="bond0.7"}', values: 1x20 }
      - { series: 'nvmelag_device_port_info{instance="c",device="d",interface="e0"}', values: 1x20 }
      - { series: 'nvmelag_rdma_ecn_marked_total{instance="c",interface="bond0"}', values: 0x20 }
      - { series: 'nvmelag_rdma_cnp_received_total{instance="c",interface="bond0"}', values: 0x20 }
    promql_expr_test:
      - expr: count by (instance, interface) (ALERTS{alertname="NvmelagPauseWithoutEcn",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{instance="a",interface="e0"}', value: 1 }]

  - name: the odd node is found
    interval: 1m
    input_series:
      - { series: 'nvmelag_nic_setting_info{job="j",instance="a",interface="e0",setting="mtu",value="1500"}', values: 1x40 }
      - { series: 'nvmelag_nic_setting_info{job="j",instance="b",interface="e0",setting="mtu",value="9000"}', values: 1x40 }
      - { series: 'nvmelag_nic_setting_info{job="j",instance="c",interface="e0",setting="mtu",value="9000"}', values: 1x40 }
      - { series: 'nvmelag_check_result{instance="a",check="mtu",subject="e0",result="failure"}', values: 1x40 }
      - { series: 'nvmelag_check_result{instance="b",check="mtu",subject="e0",result="failure"}', values: 0x40 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="NvmelagSettingDiffers",alertstate="firing"})
        eval_time: 35m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }]
      - expr: count by (instance) (ALERTS{alertname="NvmelagCheckFails",alertstate="firing"})
        eval_time: 35m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }]

  - name: blind spots
    interval: 1m
    input_series:
      - { series: 'nvmelag_source_up{job="j",instance="a",source="nic"}', values: 0x20 }
      - { series: 'nvmelag_source_up{job="j",instance="b",source="fentry"}', values: 0x20 }
      - { series: 'nvmelag_source_up{job="j",instance="vendor",source="module_btf"}', values: 0x20 }
      - { series: 'nvmelag_source_up{job="j",instance="vendor",source="wire"}', values: 0x20 }
      - { series: 'up{job="j",instance="c"}', values: 1 0x20 }
      - { series: 'nvmelag_build_info{job="j",instance="c"}', values: 1 }
      - { series: 'up{job="other",instance="x"}', values: 0x20 }
      - { series: 'nvmelag_io_unmeasured_total{job="j",instance="d",rack="r1",device="d"}', values: 0+600x20 }
      - { series: 'nvmelag_io_duration_seconds_count{job="j",instance="d",rack="r1",device="d"}', values: 0+6000x20 }
      - { series: 'nvmelag_pfc_state{job="j",instance="e",interface="e0",priority="3",direction="tx",state="unknown"}', values: 0 1x20 }
      - { series: 'nvmelag_pfc_state{job="j",instance="unplugged",interface="e1",priority="3",direction="tx",state="unknown"}', values: 1x21 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="NvmelagBlind",alertstate="firing"})
        eval_time: 18m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }, { labels: '{instance="c"}', value: 1 }, { labels: '{instance="d"}', value: 1 }, { labels: '{instance="e"}', value: 1 }]

  - name: a storm's page lasts as long as its quarantine, and a quarantine by hand pages nobody
    interval: 1m
    input_series:
      - { series: 'nvmelag_pfc_storms_total{instance="a",interface="e0",priority="3",direction="tx"}', values: 0 0 1x70 }
      - { series: 'nvmelag_pfc_quarantined{instance="a",interface="e0",priority="3"}', values: 0 0 1x58 0x10 }
      - { series: 'nvmelag_pfc_quarantined{instance="b",interface="e0",priority="3"}', values: 0 0 1x70 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="NvmelagStormSource",alertstate="firing"})
        eval_time: 55m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }]
      - expr: count by (instance) (ALERTS{alertname="NvmelagStormSource",alertstate="firing"})
        eval_time: 65m
        exp_samples: []

  - name: a storm that only the NIC counted pages, once
    interval: 1m
    input_series:
      - { series: 'nvmelag_pfc_nic_storms_total{instance="a",interface="e0"}', values: 0 0 1x9 }
      - { series: 'nvmelag_pfc_nic_storms_total{instance="b",interface="e0"}', values: 0 0 1x9 }
      - { series: 'nvmelag_pfc_storms_total{instance="b",interface="e0",priority="3",direction="tx"}', values: 0 0 1x9 }
    promql_expr_test:
      - expr: count by (instance, priority) (ALERTS{alertname="NvmelagStormSource",alertstate="firing"})
        eval_time: 3m
        exp_samples: [{ labels: '{instance="a",priority="global"}', value: 1 }, { labels: '{instance="b",priority="3"}', value: 1 }]
      - expr: count by (instance) (ALERTS{alertname="NvmelagStormSource",alertstate="firing"})
        eval_time: 9m
        exp_samples: []

  - name: congestion must last, but need not be unbroken
    interval: 1m
    input_series:
      - { series: 'nvmelag_pfc_state{instance="a",interface="e0",priority="3",direction="tx",state="congested"}', values: 1 1 1 0 1 1 1 1 0 1 1 1 1 }
      - { series: 'nvmelag_pfc_state{instance="b",interface="e0",priority="3",direction="tx",state="congested"}', values: 0x8 1 1 0 0 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="NvmelagCongested",alertstate="firing"})
        eval_time: 12m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }]

  - name: lost paths, lost redundancy and errors
    interval: 1m
    input_series:
      - { series: 'nvmelag_device_usable{instance="a",device="d"}', values: 1 0x30 }
      - { series: 'nvmelag_events_total{instance="b",event="path_lost"}', values: 0 1x30 }
      - { series: 'nvmelag_redundancy_lost{instance="b",namespace_device="nvme1n1"}', values: _ 1x30 }
      - { series: 'nvmelag_device_usable{instance="c",device="d"}', values: 1x30 }
      - { series: 'nvmelag_device_usable{instance="c",device="standby"}', values: 0x30 }
      - { series: 'nvmelag_io_errors_total{instance="b",device="d"}', values: 5x30 }
      - { series: 'nvmelag_io_errors_total{instance="c",device="d"}', values: 0 3x30 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="NvmelagPathLost",alertstate="firing"})
        eval_time: 5m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }, { labels: '{instance="b"}', value: 1 }]
      - expr: count by (instance) (ALERTS{alertname="NvmelagPathLost",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }]
      - expr: count by (instance) (ALERTS{alertname="NvmelagRedundancyLost",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{ labels: '{instance="b"}', value: 1 }]
      - expr: count by (instance) (ALERTS{alertname="NvmelagIoErrors",alertstate="firing"})
        eval_time: 5m
        exp_samples: [{ labels: '{instance="c"}', value: 1 }]

  - name: a selector that matches nothing, or a port that could never be read, is blindness until that ends
    interval: 1m
    input_series:
      - { series: 'nvmelag_source_up{instance="a",source="selectors"}', values: 0x15 1x5 }
      - { series: 'nvmelag_source_up{instance="b",source="ports"}', values: 0x15 1x5 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="NvmelagBlind",alertstate="firing"})
        eval_time: 12m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }, { labels: '{instance="b"}', value: 1 }]
      - expr: count by (instance) (ALERTS{alertname="NvmelagBlind",alertstate="firing"})
        eval_time: 18m
        exp_samples: []

  - name: one burst of dropped events is blindness
    interval: 1m
    input_series:
      - { series: 'nvmelag_deliveries_total{instance="a",receiver="hook:0",outcome="dropped"}', values: 0 32x60 }
      - { series: 'nvmelag_stdout_dropped_total{instance="b"}', values: 0 7x60 }
      - { series: 'nvmelag_deliveries_total{instance="c",receiver="hook:0",outcome="failed"}', values: 0 1x60 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="NvmelagBlind",alertstate="firing"})
        eval_time: 12m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }, { labels: '{instance="b"}', value: 1 }]
      - expr: count by (instance) (ALERTS{alertname="NvmelagBlind",alertstate="firing"})
        eval_time: 45m
        exp_samples: []

  - name: a source in one cluster explains no victim in another
    interval: 1m
    input_series:
      - { series: 'nvmelag_pfc_state{cluster="x",instance="a",interface="e0",priority="3",direction="tx",state="storm"}', values: 1x5 }
      - { series: 'nvmelag_pfc_state{cluster="x",instance="b",interface="e0",priority="3",direction="rx",state="storm"}', values: 1x5 }
      - { series: 'nvmelag_pfc_state{cluster="y",instance="b",interface="e0",priority="3",direction="rx",state="storm"}', values: 1x5 }
    promql_expr_test:
      - expr: count by (cluster, alertname) (ALERTS{alertname=~"NvmelagStorm(Victims|WithoutSource)",alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - { labels: '{alertname="NvmelagStormVictims",cluster="x"}', value: 1 }
          - { labels: '{alertname="NvmelagStormWithoutSource",cluster="y"}', value: 1 }

  - name: an incident whose disk has fallen idle goes on firing only if it had lasted
    interval: 1m
    input_series:
      - { series: 'nvmelag_incident_ongoing{instance="brief",cause="target"}', values: 1x9 }
      - { series: 'nvmelag_incident_start_timestamp_seconds{instance="brief",cause="target"}', values: 0x9 }
      - { series: 'nvmelag_incident_end_timestamp_seconds{instance="brief",cause="target"}', values: 0 5x8 }
      - { series: 'nvmelag_incident_ongoing{instance="long",cause="target"}', values: 1x9 }
      - { series: 'nvmelag_incident_start_timestamp_seconds{instance="long",cause="target"}', values: 0x9 }
      - { series: 'nvmelag_incident_end_timestamp_seconds{instance="long",cause="target"}', values: 0 60 120 150x6 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="NvmelagIncident",alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - { labels: '{instance="long"}', value: 1 }

  - name: an incident that lasts tells its cause once, however many disks it has
    interval: 1m
    input_series:
      - { series: 'nvmelag_incident_ongoing{instance="a",device="d1",cause="fabric",culprit_kind="port",culprit="e0"}', values: 1x5 }
      - { series: 'nvmelag_incident_ongoing{instance="a",device="d2",cause="fabric",culprit_kind="port",culprit="e0"}', values: 1x5 }
      - { series: 'nvmelag_incident_ongoing{instance="b",device="d1",cause="throttled"}', values: 1x5 }
      - { series: 'nvmelag_incident_ongoing{instance="busy",device="d1",cause="saturated",severity="info"}', values: 1x5 }
      - { series: 'nvmelag_incident_ongoing{instance="c",device="d1",cause="local_device"}', values: 1 stale }
    alert_rule_test:
      - alertname: NvmelagIncident
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, cause: fabric, culprit_kind: port, culprit: e0 }
            exp_annotations:
              summary: "I/O on a is slow because of fabric at e0. Run nvmelag status there, or nvmelag fleet."

  - name: a target that is stuck, slow or failing, and an initiator that is none of those
    interval: 1m
    input_series:
      - { series: 'nvmelag_device_stalled{instance="stuck",device="n"}', values: _ 1x5 }
      - { series: 'nvmelag_target_unmeasured_total{instance="stuck",nqn="n",controller="1"}', values: 0x5 }
      - { series: 'nvmelag_device_stalled{instance="initiator",device="d"}', values: _ 1x5 }
      - { series: 'nvmelag_target_errors_total{instance="silenced",nqn="n",controller="1"}', values: 0+3x5 }
      - { series: 'nvmelag_device_silenced_until_timestamp_seconds{instance="silenced",device="n"}', values: 900x5 }
      - { series: 'nvmelag_target_errors_total{instance="slow",nqn="n",controller="1"}', values: 0x5 }
      - { series: 'nvmelag_incident_ongoing{instance="slow",device="n",cause="local_device"}', values: 1x5 }
      - { series: 'nvmelag_target_errors_total{instance="busy",nqn="n",controller="1"}', values: 0x5 }
      - { series: 'nvmelag_incident_ongoing{instance="busy",device="n",cause="saturated",severity="info"}', values: 1x5 }
      - { series: 'nvmelag_target_errors_total{instance="failing",nqn="n",controller="1"}', values: 0+3x5 }
      - { series: 'nvmelag_incident_ongoing{instance="initiator",device="d",cause="target",culprit="n"}', values: 1x5 }
    promql_expr_test:
      - expr: count by (instance, alertname) (ALERTS{alertname=~"NvmelagTarget.*",alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - { labels: '{alertname="NvmelagTargetStalled",instance="stuck"}', value: 1 }
          - { labels: '{alertname="NvmelagTargetSlow",instance="slow"}', value: 1 }
          - { labels: '{alertname="NvmelagTargetErrors",instance="failing"}', value: 1 }

  - name: an objective that is missed, also only between two scrapes
    interval: 1m
    input_series:
      - { series: 'nvmelag_objective_missed{instance="lasting",objective="o",device="d"}', values: 0 1x4 }
      - { series: 'nvmelag_objective_missed{instance="brief",objective="o",device="d"}', values: 0x5 }
      - { series: 'nvmelag_objective_missed_seconds_total{instance="brief",objective="o",device="d"}', values: 0 0 4x3 }
      - { series: 'nvmelag_objective_missed{instance="met",objective="o",device="d"}', values: 0x5 }
      - { series: 'nvmelag_objective_missed_seconds_total{instance="met",objective="o",device="d"}', values: 7x5 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="NvmelagObjectiveMissed",alertstate="firing"})
        eval_time: 3m
        exp_samples: [{ labels: '{instance="brief"}', value: 1 }, { labels: '{instance="lasting"}', value: 1 }]

  - name: a reset and a hot drive alert at once, and a path that is non-optimized only if it stays so
    interval: 1m
    input_series:
      - { series: 'nvmelag_controller_timeout_resets_total{instance="reset",controller="nvme0"}', values: 0x35 1x5 }
      - { series: 'nvmelag_controller_timeout_resets_total{instance="well",controller="nvme0"}', values: 0x40 }
      - { series: 'nvmelag_degraded{instance="hot",kind="heat_alarm",subject="nvme0"}', values: 1 stale }
      - { series: 'nvmelag_degraded{instance="lasting",kind="no_optimized_path",subject="nvme1n1"}', values: 1x40 }
      - { series: 'nvmelag_degraded{instance="brief",kind="no_optimized_path",subject="nvme1n1"}', values: _x35 1x5 }
    promql_expr_test:
      - expr: count by (instance, alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="NvmelagControllerReset",instance="reset"}', value: 1 }
          - { labels: '{alertname="NvmelagDegraded",instance="hot"}', value: 1 }
          - { labels: '{alertname="NvmelagDegraded",instance="lasting"}', value: 1 }
