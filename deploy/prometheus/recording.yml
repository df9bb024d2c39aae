# A ratio is NaN while there is no traffic, which sets off no alert.
groups:
  - name: sigverifyd-recording
    rules:
      - record: instance:sigverify_packets_received:rate5m
        expr: rate(sigverify_packets_received_total[5m])

      - record: instance_outcome:sigverify_packets:rate5m
        expr: rate(sigverify_packets_total[5m])

      - record: instance_stage:sigverify_stage_packets:rate5m
        expr: rate(sigverify_stage_packets_total[5m])

      - record: instance_stage:sigverify_stage_latency_seconds:p99_5m
        expr: histogram_quantile(0.99, rate(sigverify_stage_latency_seconds_bucket[5m]))

      # Of the packets that needed verifying, so that a flood of junk hides nothing.
      - record: instance:sigverify_shed:ratio_rate5m
        expr: |
          sum without (outcome) (instance_outcome:sigverify_packets:rate5m{outcome="shed"})
          / sum without (outcome) (instance_outcome:sigverify_packets:rate5m{outcome!~"malformed|duplicate|refused"})

      # Of the packets that had a verdict, whether or not --observe then let them through.
      - record: instance:sigverify_rejected:ratio_rate5m
        expr: |
          (
            sum without (outcome) (instance_outcome:sigverify_packets:rate5m{outcome=~"malformed|bad_signature"})
            + sum without (reason) (rate(sigverify_would_drop_packets_total[5m]))
          ) / sum without (outcome) (instance_outcome:sigverify_packets:rate5m{outcome!~"duplicate|refused|shed"})

      # Of the valid transactions.
      - record: instance:sigverify_send_failed:ratio_rate5m
        expr: |
          sum without (outcome) (instance_outcome:sigverify_packets:rate5m{outcome="send_failed"})
          / sum without (outcome) (instance_outcome:sigverify_packets:rate5m{outcome=~"forwarded|send_failed"})

      - record: instance:sigverify_socket_drops:ratio_rate5m
        expr: |
          rate(sigverify_socket_drops_total[5m])
          / (rate(sigverify_socket_drops_total[5m]) + instance:sigverify_packets_received:rate5m)

      - record: instance:sigverify_worker_busy:ratio_rate5m
        expr: avg without (worker) (rate(sigverify_worker_busy_seconds_total[5m]))

      - record: instance_destination:sigverify_destination_missed:ratio_rate5m
        expr: |
          sum without (result) (rate(sigverify_destination_packets_total{result!="sent"}[5m]))
          / sum without (result) (rate(sigverify_destination_packets_total[5m]))
