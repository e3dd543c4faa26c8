# A Prometheus rule file. It expects the scrape job to be named "mooring".
groups:
  - name: mooring
    rules:
      - alert: MooringHasNoLeader
        expr: absent(leader_election_master_status{job="mooring"} == 1)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No Mooring replica leads, so new Nodes and load balancers wait.
          description: Read the log of the mooring pods in kube-system.
      - alert: MooringServiceDown
        # The range bridges a failover. The reason is left out, so that a new one is no new alert.
        expr: max by (service_namespace, service_name) (max_over_time(mooring_service_down{job="mooring"}[2m])) > 0
        for: 4m
        labels: {severity: critical}
        annotations:
          summary: Service {{ $labels.service_namespace }}/{{ $labels.service_name }} has a load balancer, but nothing answers behind it.
          description: Run `mooring status` for the cause.
      - alert: MooringServiceRefused
        expr: sum by (reason) (mooring_services{job="mooring", state="refused"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A Service gets no load balancer until someone changes it ({{ $labels.reason }}).
          description: Run `mooring status` to find it.
      - alert: MooringServiceDegraded
        # The reasons left out describe a load balancer that works.
        expr: |
          sum by (reason) (mooring_services{job="mooring", state="degraded",
            reason!~"IgnoredSetting|NeedsUpgrade|NodesLeftOut"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A load balancer is not ready, or lacks a setting ({{ $labels.reason }}).
          description: Run `mooring status` to find it.
      - alert: MooringServiceStuck
        # By age and not by count: a busy cluster always has some Service that is pending.
        expr: max(mooring_longest_wait_seconds{job="mooring", kind="Service"}) > 600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A Service has waited 20 minutes for its load balancer.
          description: Run `mooring status` to find it.
      - alert: MooringNodeStuck
        expr: max(mooring_longest_wait_seconds{job="mooring", kind="Node"}) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A Node has waited 10 minutes to be initialised, and runs no workloads.
          description: Run `mooring status` to find it. The Node's Events say why.
      - alert: MooringCloudRequestsFailing
        expr: |
          sum(rate(mooring_cloud_requests_total{job="mooring", result!="ok"}[15m]))
            / sum(rate(mooring_cloud_requests_total{job="mooring"}[15m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Most of Mooring's requests to the cloud fail.
          description: Run `mooring check` with the controller's credentials.
      - alert: MooringThrottled
        expr: sum(rate(mooring_cloud_throttled_total{job="mooring"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The cloud has been throttling Mooring for half an hour.
          description: Find what else uses the account's rate limit, or raise driftInterval.
      - alert: MooringInventoryStale
        expr: max(mooring_inventory_age_seconds{job="mooring"}) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Mooring has not been able to list the cluster's instances.
          description: Node addresses and labels may be out of date. Run `mooring check`.
      - alert: MooringKeepsRepairingDrift
        expr: sum(increase(mooring_drift_repairs_total{job="mooring"}[1h])) > 5
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Something keeps changing Mooring's load balancers.
          description: The Events of the Services say what was repaired.
      - alert: MooringFoundOrphans
        expr: max(mooring_orphans{job="mooring"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Cloud resources outlived their Service and may cost money.
          description: Review them with `mooring cleanup --orphans`.
      - alert: MooringCannotProveNodesGone
        expr: sum(increase(mooring_node_deletions_refused_total{job="mooring"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Mooring keeps a Node whose instance it can neither find nor prove gone.
          description: The Events of the NotReady Nodes say why.
