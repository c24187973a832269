# yaml-language-server: $schema=pipeline.schema.json
version: 1
name: weekly_fit
description: Fits the model that daily_predict.yaml uses. If the check fails, the previous model is kept.
schedule: { cron: "0 1 * * MON" }
params: { data: data, out: out, k: 4 }
sources:
  payments: { path: "${data}/payments.parquet" }
  customers: { path: "${data}/customers.parquet" }
  last_fit:
    path: ${out}/fit.parquet
    optional: true
    schema: { node_id: string, cluster_id: int }
steps:
  - name: fit
    sql: |
      SELECT * FROM graph_cluster('payments', 'customers', $k,
                                  previous => 'last_fit', save_model => $out || '/segments.safetensors')
checks:
  - name: no_tiny_segment
    sql: SELECT cluster_id, count(*) FROM fit GROUP BY 1 HAVING count(*) < 0.01 * (SELECT count(*) FROM fit)
sinks:
  - { from: fit, path: "${out}/fit.parquet" }
retries: 2
