# `critical` means that a validator is going without transactions. These need
# recording.yml, and alerts.test.yml has a case for each. They work with any
# scrape interval up to a minute: every range is at least three of those long.
groups:
  - name: sigverifyd-process
    rules:
      - alert: SigverifydDown
        expr: up{job="sigverifyd"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
          advice: The end of its log names the cause. If it won't start, take it out of the balancer or advertise the validator's own address again.

      - alert: SigverifydMissing
        expr: absent(up{job="sigverifyd"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus knows of no daemon.
          advice: Check that some are running, and that their scrape job is called sigverifyd.

      - alert: SigverifydStalled
        expr: sigverify_stalled_threads > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "A packet thread of {{ $labels.instance }} makes no progress."
          advice: /healthz names the thread. Look for another program on its CPU, and restart the daemon.

      # If it restarts between all scrapes, the uptime may never fall, but it stays low.
      - alert: SigverifydRestarting
        expr: |
          resets(sigverify_uptime_seconds[15m]) >= 3
          or (max_over_time(sigverify_uptime_seconds[15m]) < 240 and sigverify_uptime_seconds offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} restarted at least three times in 15 minutes."
          advice: Read the log before each start. If it just ends, compare the memory limit with max_memory in the start-up line.

      # Long, because a validator may get little between its leader slots.
      - alert: SigverifydNoTraffic
        expr: instance:sigverify_packets_received:rate5m == 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has received nothing for six hours."
          advice: Check the address that the validator advertises, the firewall, and the balancer.

      # It looks back, because a daemon that restarts while its guard is gone has no such series.
      - alert: SigverifydBypassed
        expr: |
          max_over_time(sigverify_guard_diverted[1d]) and sigverify_uptime_seconds
          unless sigverify_guard_diverted == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "New senders go to the validator, and not to {{ $labels.instance }}."
          advice: The guard's journal names the cause, and so does `sigverifyd check --live`.

      - alert: SigverifydMostlyBypassed
        expr: |
          rate(sigverify_guard_bypassed_packets_total[15m]) > rate(sigverify_guard_steered_packets_total[15m])
          and sigverify_guard_diverted == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Most packets go round {{ $labels.instance }}."
          advice: Their senders connected to the validator while the daemon was away. They are unfiltered until they reconnect.

      - alert: SigverifydStakesStale
        expr: |
          increase(sigverify_stake_refreshes_total{result="failed"}[15m]) > 0
          unless ignoring (result) increase(sigverify_stake_refreshes_total{result="ok"}[15m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} can't read stakes from its {{ $labels.source }} source."
          advice: The log has the cause under "cannot read the stakes". The last good stakes stay in force.

      - alert: SigverifydChainRulesOff
        expr: sum without (cause) (avg_over_time(sigverify_chain_feed_problem[5m])) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} can't rely on its chain.rpc node."
          advice: Validly signed spam passes meanwhile, and nothing else is lost. The log has the cause under "cannot rely on chain.rpc".

      - alert: SigverifydChainHashesUnknown
        expr: |
          sum without (result) (rate(sigverify_doubtful_packets_total{reason="unknown_blockhash"}[5m]))
          > ignoring (reason, outcome) 0.9 * rate(sigverify_packets_total{outcome="forwarded"}[5m])
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} knows the blockhash of almost nothing that it forwards."
          advice: Unless it is spam, chain.rpc is far behind, or is a node of another cluster, which holds traffic to chain.doubtful_rate. Set chain.genesis_hash.

      - alert: SigverifydReloadFailed
        expr: sigverify_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its new configuration, and runs on the old one."
          advice: The log says why. Mend the file and reload now, since the next restart may fail on it.

  - name: sigverifyd-load
    rules:
      - alert: SigverifydShedding
        expr: instance:sigverify_shed:ratio_rate5m > 0.01
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} sheds {{ $value | humanizePercentage }} of what needs verifying."
          advice: The heaviest sources lose first. If they are honest, add cores or replicas; if not, refuse them with a [[source]] rule.

      - alert: SigverifydRejecting
        expr: instance:sigverify_rejected:ratio_rate5m > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} finds {{ $value | humanizePercentage }} of its packets malformed or forged."
          advice: If ordinary senders are affected, the cluster may have a new transaction format. Set `observe = true`, reload, and upgrade.

      - alert: SigverifydKernelDrops
        expr: instance:sigverify_socket_drops:ratio_rate5m > 0.001
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The kernel drops {{ $value | humanizePercentage }} of the datagrams for {{ $labels.instance }}, whoever sent them."
          advice: For bursts, raise net.core.rmem_max and udp.receive_buffer. For a steady flood, raise threads.ingest.

      - alert: SigverifydWorkersBusy
        expr: instance:sigverify_worker_busy:ratio_rate5m > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The workers of {{ $labels.instance }} are {{ $value | humanizePercentage }} busy."
          advice: Add cores before it sheds; `sigverifyd bench` says how many. If hot keys are being evicted, raise hot_keys.memory.

      - alert: SigverifydSlow
        expr: instance_stage:sigverify_stage_latency_seconds:p99_5m{stage="total"} > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One transaction in 100 spends over {{ $value | humanizeDuration }} in {{ $labels.instance }}."
          advice: See which stage has the time. In queue it means too few workers, in verify a shared CPU, and in forward a slow destination.

  - name: sigverifyd-destinations
    rules:
      - alert: SigverifydLosingTransactions
        expr: instance:sigverify_send_failed:ratio_rate5m > 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the valid transactions at {{ $labels.instance }} reach no destination."
          advice: The log has each destination's error. Check the route and the firewall on the way to the validator.

      - alert: SigverifydDestinationMissingTransactions
        expr: instance_destination:sigverify_destination_missed:ratio_rate5m > 0.01
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} misses {{ $value | humanizePercentage }} of its transactions from {{ $labels.instance }}."
          advice: If the result is `failed`, the log has the error. Otherwise the destination is too slow, and destinations.memory and max_wait help only with bursts.

      - alert: SigverifydDestinationDisconnected
        expr: sigverify_destination_connections == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no QUIC connection to {{ $labels.destination }}."
          advice: Check that the validator is up, that this is its QUIC port, and that its firewall lets the daemon in.

      # The wait is as long as the range, so that one short burst of errors does not fire it.
      - alert: SigverifydDestinationUnreachable
        expr: rate(sigverify_destination_icmp_errors_total[3m]) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gets ICMP errors for {{ $labels.destination }}."
          advice: These transactions count as forwarded but don't arrive. Check that the validator is up and takes UDP on that port.

      - alert: SigverifydDestinationThrottling
        expr: rate(sigverify_destination_throttled_seconds_total[5m]) > 0.1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} throttles {{ $labels.instance }} {{ $value | humanizePercentage }} of the time."
          advice: Give the daemon's identity stake in the validator's overrides. The daemon's log has the line to add.
