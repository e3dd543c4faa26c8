# For `promtool test rules`. Each case lists all the alerts that fire, so it also shows which do not.
rule_files: [../../deploy/chart/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a busy, healthy cluster
    interval: 1m
    input_series:
      - &leader {series: 'leader_election_master_status{job="mooring"}', values: 1+0x150}
      - {series: 'mooring_services{job="mooring", state="serving", reason="Serving"}', values: 9+0x150}
      - {series: 'mooring_services{job="mooring", state="pending", reason="Provisioning"}', values: 2+0x150}
      - {series: 'mooring_services{job="mooring", state="degraded", reason="IgnoredSetting"}', values: 1+0x150}
      - {series: 'mooring_longest_wait_seconds{job="mooring", kind="Service"}', values: 180+0x150}
      - {series: 'mooring_longest_wait_seconds{job="mooring", kind="Node"}', values: 5+0x150}
      - {series: 'mooring_cloud_requests_total{job="mooring", result="ok"}', values: 0+10x150}
      - {series: 'mooring_cloud_requests_total{job="mooring", result="not_found"}', values: 0+1x150}
      - {series: 'mooring_inventory_age_seconds{job="mooring"}', values: 120+0x150}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, reason) (ALERTS{alertstate="firing"})', eval_time: 140m, exp_samples: []}

  - name: stuck Services and a stuck Node
    interval: 1m
    input_series:
      - *leader
      - {series: 'mooring_services{job="mooring", state="refused", reason="InvalidSetting"}', values: 7+0x30 stale}
      - {series: 'mooring_services{job="mooring", state="degraded", reason="NoTargets"}', values: 1+0x30 stale}
      - {series: 'mooring_longest_wait_seconds{job="mooring", kind="Service"}', values: 0+60x30 0+0x10}
      - {series: 'mooring_longest_wait_seconds{job="mooring", kind="Node"}', values: 0+60x30 0+0x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 22m
        exp_samples:
          - {labels: '{alertname="MooringServiceRefused", reason="InvalidSetting"}', value: 1}
          - {labels: '{alertname="MooringServiceDegraded", reason="NoTargets"}', value: 1}
          - {labels: '{alertname="MooringServiceStuck"}', value: 1}
          - {labels: '{alertname="MooringNodeStuck"}', value: 1}
      - {expr: *firing, eval_time: 33m, exp_samples: []}

  - name: Services that are down
    interval: 1m
    input_series:
      - *leader
      - {series: 'mooring_services{job="mooring", state="idle", reason="ScaledToZero"}', values: 3+0x30}
      # This one is down for less than two minutes.
      - {series: 'mooring_service_down{job="mooring", service_namespace="shop", service_name="blip", reason="NoReadyPods"}', values: _ 1 1 stale}
      # This one has a new cause and, a scrape later, a new leader.
      - {series: 'mooring_service_down{job="mooring", pod="a", service_namespace="shop", service_name="web", reason="NoPods"}', values: 1+0x6 stale}
      - {series: 'mooring_service_down{job="mooring", pod="b", service_namespace="shop", service_name="web", reason="NoReadyPods"}', values: _x8 1+0x6 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 3m, exp_samples: []}
      - {expr: *firing, eval_time: 5m, exp_samples: &down [{labels: '{alertname="MooringServiceDown"}', value: 1}]}
      - {expr: *firing, eval_time: 7m, exp_samples: *down}
      - {expr: *firing, eval_time: 9m, exp_samples: *down}
      - {expr: *firing, eval_time: 18m, exp_samples: []}
    alert_rule_test:
      - alertname: MooringServiceDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, service_namespace: shop, service_name: web}
            exp_annotations:
              summary: Service shop/web has a load balancer, but nothing answers behind it.
              description: Run `mooring status` for the cause.

  - name: only a standby
    interval: 1m
    input_series:
      - {series: 'leader_election_master_status{job="mooring"}', values: 0+0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - {expr: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="MooringHasNoLeader"}', value: 1}]}

  - name: trouble with the cloud
    interval: 1m
    input_series:
      - *leader
      - {series: 'mooring_cloud_requests_total{job="mooring", result="ok"}', values: 0+1x150}
      - {series: 'mooring_cloud_requests_total{job="mooring", result="throttled"}', values: 0+9x150}
      - {series: 'mooring_cloud_throttled_total{job="mooring"}', values: 0+9x150}
      - {series: 'mooring_inventory_age_seconds{job="mooring"}', values: 0+60x150}
      - {series: 'mooring_drift_repairs_total{job="mooring"}', values: 0+1x150}
      - {series: 'mooring_orphans{job="mooring"}', values: 1+0x150}
      - {series: 'mooring_node_deletions_refused_total{job="mooring"}', values: 0+12x150}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}
      - expr: *firing
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="MooringCloudRequestsFailing"}', value: 1}
          - {labels: '{alertname="MooringThrottled"}', value: 1}
          - {labels: '{alertname="MooringInventoryStale"}', value: 1}
          - {labels: '{alertname="MooringKeepsRepairingDrift"}', value: 1}
          - {labels: '{alertname="MooringFoundOrphans"}', value: 1}
          - {labels: '{alertname="MooringCannotProveNodesGone"}', value: 1}
