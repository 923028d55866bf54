groups:
  - name: purlin
    rules:
      - alert: PurlinHasNoLeader
        expr: absent(leader_election_master_status{name="purlin"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of Purlin leads, so no node is launched. Look at its pods.
      - alert: PurlinPoolNotReady
        expr: max by (pool) (purlin_nodepool_ready) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "NodePool {{ $labels.pool }} can launch nothing. `kubectl get nodepools.purlin.dev` says why."
      - alert: PurlinPodsUnschedulable
        expr: max by (reason) (purlin_pods_unschedulable) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "No node can be launched for {{ $value }} pods ({{ $labels.reason }}). `purlin explain pod/NAME` says why."
      - alert: PurlinLaunchesFailing
        expr: sum by (pool, reason) (increase(purlin_launch_failures_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "Launches in NodePool {{ $labels.pool }} keep failing ({{ $labels.reason }}). `kubectl get decisions` has EC2's answer."
      - alert: PurlinPoolNearLimit
        expr: max by (pool, resource) (purlin_nodepool_usage / (purlin_nodepool_limit > 0)) > 0.9
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "NodePool {{ $labels.pool }} uses over 90% of its {{ $labels.resource }} limit."
