# promtool test rules alerts.test.yml
#
# In each case the instance `bad` must set the alert off, and the others, which
# come close, must not. Samples are a minute apart.
rule_files: [recording.yml, alerts.yml]
evaluation_interval: 1m

tests:
  - name: down for longer than one scrape
    interval: 1m
    input_series:
      - {series: 'up{instance="bad", job="sigverifyd"}', values: 1 0 0 0}
      - {series: 'up{instance="blip", job="sigverifyd"}', values: 1 1 1 0}
      - {series: 'up{instance="other", job="node"}', values: 0 0 0 0}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SigverifydDown", alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: the last target goes
    interval: 1m
    input_series:
      - {series: 'up{instance="gone", job="sigverifyd"}', values: 1x9 stale}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SigverifydMissing", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: count by (instance) (ALERTS{alertname="SigverifydMissing", alertstate="firing"})
        eval_time: 16m
        exp_samples: [{labels: '{}', value: 1}]

  - name: a thread stays stuck
    interval: 1m
    input_series:
      - {series: 'sigverify_stalled_threads{instance="bad"}', values: 0 1 1}
      - {series: 'sigverify_stalled_threads{instance="blip"}', values: 0 0 1}
      - {series: 'sigverify_stalled_threads{instance="good"}', values: 0 0 0}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SigverifydStalled", alertstate="firing"})
        eval_time: 2m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: a loop of restarts, not one upgrade
    interval: 1m
    input_series:
      - {series: 'sigverify_uptime_seconds{instance="bad"}', values: 900 10 70 10 70 10}
      - {series: 'sigverify_uptime_seconds{instance="upgraded"}', values: 900 10+60x4}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SigverifydRestarting", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: restarts between all scrapes, so that the uptime never falls
    interval: 1m
    input_series:
      - {series: 'sigverify_uptime_seconds{instance="bad"}', values: 10x20}
      - {series: 'sigverify_uptime_seconds{instance="new"}', values: _x18 10 70 130}
      - {series: 'sigverify_uptime_seconds{instance="upgraded"}', values: 900+60x17 10 70 130}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SigverifydRestarting", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: six silent hours
    interval: 1m
    input_series:
      - {series: 'sigverify_packets_received_total{instance="bad"}', values: 7x370}
      - {series: 'sigverify_packets_received_total{instance="seldom"}', values: 7x180 8x190}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SigverifydNoTraffic", alertstate="firing"})
        eval_time: 370m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: stakes that have never been read, not a flaky endpoint
    interval: 1m
    input_series:
      - {series: 'sigverify_stake_refreshes_total{instance="bad", result="failed"}', values: 0+1x10}
      - {series: 'sigverify_stake_refreshes_total{instance="bad", result="ok"}', values: 0x10}
      - {series: 'sigverify_stake_refreshes_total{instance="flaky", result="failed"}', values: 0+1x10}
      - {series: 'sigverify_stake_refreshes_total{instance="flaky", result="ok"}', values: 0+1x10}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SigverifydStakesStale", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: a node that has some problem most of the time, not one that lagged once
    interval: 1m
    input_series:
      - {series: 'sigverify_chain_feed_problem{instance="bad", cause="lagging"}', values: 1 0 0 0 1 0 0 0 1 0 0}
      - {series: 'sigverify_chain_feed_problem{instance="bad", cause="stale"}', values: 0 1 0 0 0 1 0 0 0 1 0}
      - {series: 'sigverify_chain_feed_problem{instance="bad", cause="failing"}', values: 0 0 1 0 0 0 1 0 0 0 1}
      - {series: 'sigverify_chain_feed_problem{instance="blip", cause="lagging"}', values: 0x7 1 1 0}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SigverifydChainRulesOff", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: a node of another cluster, not some unknown hashes
    interval: 1m
    input_series:
      - {series: 'sigverify_doubtful_packets_total{instance="bad", reason="unknown_blockhash", result="passed"}', values: 0+45x20}
      - {series: 'sigverify_doubtful_packets_total{instance="bad", reason="unknown_blockhash", result="cleared"}', values: 0+50x20}
      - {series: 'sigverify_packets_total{instance="bad", outcome="forwarded"}', values: 0+100x20}
      - {series: 'sigverify_doubtful_packets_total{instance="good", reason="unknown_blockhash", result="passed"}', values: 0+50x20}
      - {series: 'sigverify_packets_total{instance="good", outcome="forwarded"}', values: 0+100x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SigverifydChainHashesUnknown", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: a refused file that nobody mends
    interval: 1m
    input_series:
      - {series: 'sigverify_config_last_reload_successful{instance="bad"}', values: 1 0x9}
      - {series: 'sigverify_config_last_reload_successful{instance="mended"}', values: 1 0 0 1x7}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SigverifydReloadFailed", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (instance) (ALERTS{alertname="SigverifydReloadFailed", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: shedding, even behind a flood of repeats
    interval: 1m
    input_series:
      - {series: 'sigverify_packets_total{instance="bad", outcome="shed"}', values: 0+20x5}
      - {series: 'sigverify_packets_total{instance="bad", outcome="forwarded"}', values: 0+980x5}
      - {series: 'sigverify_packets_total{instance="bad", outcome="duplicate"}', values: 0+100000x5}
      - {series: 'sigverify_packets_total{instance="good", outcome="shed"}', values: 0+5x5}
      - {series: 'sigverify_packets_total{instance="good", outcome="bad_signature"}', values: 0+995x5}
      - {series: 'sigverify_packets_total{instance="idle", outcome="shed"}', values: 0x5}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SigverifydShedding", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: the kernel drops 0.2%, not 0.05%
    interval: 1m
    input_series:
      - {series: 'sigverify_socket_drops_total{instance="bad"}', values: 0+20x5}
      - {series: 'sigverify_packets_received_total{instance="bad"}', values: 0+10000x5}
      - {series: 'sigverify_socket_drops_total{instance="good"}', values: 0+5x5}
      - {series: 'sigverify_packets_received_total{instance="good"}', values: 0+10000x5}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SigverifydKernelDrops", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: all workers busy, not just one
    interval: 1m
    input_series:
      - {series: 'sigverify_worker_busy_seconds_total{instance="bad", worker="0"}', values: 0+54x20}
      - {series: 'sigverify_worker_busy_seconds_total{instance="bad", worker="1"}', values: 0+54x20}
      - {series: 'sigverify_worker_busy_seconds_total{instance="good", worker="0"}', values: 0+60x20}
      - {series: 'sigverify_worker_busy_seconds_total{instance="good", worker="1"}', values: 0+30x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SigverifydWorkersBusy", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: 2% of the transactions are slow, not 0.5%
    interval: 1m
    input_series:
      - {series: 'sigverify_stage_latency_seconds_bucket{instance="bad", stage="total", le="0.001"}', values: 0+980x20}
      - {series: 'sigverify_stage_latency_seconds_bucket{instance="bad", stage="total", le="0.2"}', values: 0+1000x20}
      - {series: 'sigverify_stage_latency_seconds_bucket{instance="bad", stage="total", le="+Inf"}', values: 0+1000x20}
      - {series: 'sigverify_stage_latency_seconds_bucket{instance="good", stage="total", le="0.001"}', values: 0+995x20}
      - {series: 'sigverify_stage_latency_seconds_bucket{instance="good", stage="total", le="0.2"}', values: 0+1000x20}
      - {series: 'sigverify_stage_latency_seconds_bucket{instance="good", stage="total", le="+Inf"}', values: 0+1000x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SigverifydSlow", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: valid transactions are lost, even behind a flood of forgeries
    interval: 1m
    input_series:
      - {series: 'sigverify_packets_total{instance="bad", outcome="send_failed"}', values: 0+20x5}
      - {series: 'sigverify_packets_total{instance="bad", outcome="forwarded"}', values: 0+980x5}
      - {series: 'sigverify_packets_total{instance="bad", outcome="bad_signature"}', values: 0+100000x5}
      - {series: 'sigverify_packets_total{instance="good", outcome="send_failed"}', values: 0+5x5}
      - {series: 'sigverify_packets_total{instance="good", outcome="forwarded"}', values: 0+995x5}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SigverifydLosingTransactions", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: one destination of two falls behind
    interval: 1m
    input_series:
      - {series: 'sigverify_destination_packets_total{instance="bad", destination="a", result="expired"}', values: 0+15x5}
      - {series: 'sigverify_destination_packets_total{instance="bad", destination="a", result="sent"}', values: 0+985x5}
      - {series: 'sigverify_destination_packets_total{instance="bad", destination="b", result="sent"}', values: 0+1000x5}
      - {series: 'sigverify_destination_packets_total{instance="good", destination="a", result="queue_full"}', values: 0+5x5}
      - {series: 'sigverify_destination_packets_total{instance="good", destination="a", result="sent"}', values: 0+995x5}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SigverifydDestinationMissingTransactions", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: no connection is left
    interval: 1m
    input_series:
      - {series: 'sigverify_destination_connections{instance="bad"}', values: 4 0 0}
      - {series: 'sigverify_destination_connections{instance="fewer"}', values: 4 1 1}
      - {series: 'sigverify_destination_connections{instance="blip"}', values: 4 4 0}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SigverifydDestinationDisconnected", alertstate="firing"})
        eval_time: 2m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: ICMP errors go on
    interval: 1m
    input_series:
      - {series: 'sigverify_destination_icmp_errors_total{instance="bad"}', values: 0+60x5}
      - {series: 'sigverify_destination_icmp_errors_total{instance="recovered"}', values: 0 60x4}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SigverifydDestinationUnreachable", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: ICMP errors go on, and a scrape is missed
    interval: 1m
    input_series:
      - {series: 'sigverify_destination_icmp_errors_total{instance="bad"}', values: 0 60 _ 180 240}
      - {series: 'sigverify_destination_icmp_errors_total{instance="recovered"}', values: 0 60x3}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SigverifydDestinationUnreachable", alertstate="firing"})
        eval_time: 4m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: throttled for half the time, not a twentieth
    interval: 1m
    input_series:
      - {series: 'sigverify_destination_throttled_seconds_total{instance="bad"}', values: 0+30x10}
      - {series: 'sigverify_destination_throttled_seconds_total{instance="good"}', values: 0+3x10}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SigverifydDestinationThrottling", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: a lasting share of rejects, however many repeats come and even under --observe
    interval: 1m
    input_series:
      - {series: 'sigverify_packets_total{instance="bad", outcome="forwarded"}', values: 0+940x20}
      - {series: 'sigverify_packets_total{instance="bad", outcome="malformed"}', values: 0+30x20}
      - {series: 'sigverify_packets_total{instance="bad", outcome="bad_signature"}', values: 0+30x20}
      - {series: 'sigverify_packets_total{instance="bad", outcome="duplicate"}', values: 0+9000x20}
      - {series: 'sigverify_would_drop_packets_total{instance="bad", reason="malformed"}', values: 0x20}
      - {series: 'sigverify_packets_total{instance="observing", outcome="forwarded"}', values: 0+1000x20}
      - {series: 'sigverify_packets_total{instance="observing", outcome="malformed"}', values: 0x20}
      - {series: 'sigverify_would_drop_packets_total{instance="observing", reason="malformed"}', values: 0+60x20}
      - {series: 'sigverify_packets_total{instance="good", outcome="forwarded"}', values: 0+960x20}
      - {series: 'sigverify_packets_total{instance="good", outcome="malformed"}', values: 0+40x20}
      - {series: 'sigverify_would_drop_packets_total{instance="good", reason="malformed"}', values: 0x20}
      - {series: 'sigverify_packets_total{instance="burst", outcome="forwarded"}', values: 0+1000x20}
      - {series: 'sigverify_packets_total{instance="burst", outcome="malformed"}', values: 0x12 9000x7}
      - {series: 'sigverify_would_drop_packets_total{instance="burst", reason="malformed"}', values: 0x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SigverifydRejecting", alertstate="firing"})
        eval_time: 16m
        exp_samples: [{labels: '{instance="bad"}', value: 1}, {labels: '{instance="observing"}', value: 1}]

  - name: the guard stays out or is gone, and not a restart or a daemon without one
    interval: 1m
    input_series:
      - {series: 'sigverify_guard_diverted{instance="bad"}', values: 1 0x9}
      - {series: 'sigverify_guard_diverted{instance="gone"}', values: 1 stale}
      - {series: 'sigverify_guard_diverted{instance="restarted"}', values: 1x7 0 0}
      - {series: 'sigverify_uptime_seconds{instance="bad"}', values: 900+60x10}
      - {series: 'sigverify_uptime_seconds{instance="gone"}', values: 900+60x10}
      - {series: 'sigverify_uptime_seconds{instance="restarted"}', values: 900+60x10}
      - {series: 'sigverify_uptime_seconds{instance="unguarded"}', values: 900+60x10}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SigverifydBypassed", alertstate="firing"})
        eval_time: 9m
        exp_samples: [{labels: '{instance="bad"}', value: 1}, {labels: '{instance="gone"}', value: 1}]

  - name: most packets go round the daemon for long
    interval: 1m
    input_series:
      - {series: 'sigverify_guard_diverted{instance="bad"}', values: 1x70}
      - {series: 'sigverify_guard_bypassed_packets_total{instance="bad"}', values: 0+600x70}
      - {series: 'sigverify_guard_steered_packets_total{instance="bad"}', values: 0+400x70}
      - {series: 'sigverify_guard_diverted{instance="good"}', values: 1x70}
      - {series: 'sigverify_guard_bypassed_packets_total{instance="good"}', values: 0+400x70}
      - {series: 'sigverify_guard_steered_packets_total{instance="good"}', values: 0+600x70}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SigverifydMostlyBypassed", alertstate="firing"})
        eval_time: 70m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
