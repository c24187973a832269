# yaml-language-server: $schema=pipeline.schema.json
version: 1
name: daily_predict
description: Assigns every customer to a segment of the model of weekly_fit.yaml, without training.
schedule: { cron: "0 3 * * *" }
params: { data: data, out: out }
sources:
  payments: { path: "${data}/payments.parquet" }
  customers: { path: "${data}/customers.parquet" }
steps:
  - name: segments
    sql: SELECT * FROM cluster_predict($out || '/segments.safetensors', 'payments', 'customers')
checks:
  - name: sufficient_confidence
    on_failure: warn
    sql: SELECT avg(confidence) FROM segments HAVING avg(confidence) < 0.6
sinks:
  - from: segments
    path: ${out}/daily/
    mode: replace_partition
    partition: { day: "${run_date}" }
retries: 2
