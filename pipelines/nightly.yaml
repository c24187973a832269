# yaml-language-server: $schema=pipeline.schema.json
version: 1
name: nightly_segments
description: Clusters payments and customers from object storage into a Delta table, with stable cluster ids.
schedule: { cron: "0 2 * * *", timezone: Europe/Berlin }
params:
  lake: s3://lake
  k: 8
  days: 90
  min_modularity: 0.1
  max_churn: 0.2
history: ${lake}/history
sources:
  payments: { path: "${lake}/payments/", format: parquet }  # payer and payee, in directories named day=...
  customers: { path: "${lake}/customers", format: delta, as_of: "${run_date}" }
  published:
    path: ${lake}/segments
    format: delta
    optional: true
    schema: { node_id: string, cluster_id: int, day: date }
steps:
  - name: edges
    sql: |
      SELECT payer AS src, payee AS dst FROM payments
      WHERE day > $run_date - INTERVAL $days DAY AND day <= $run_date
  - name: nearest_days  # In a backfill, the nearest published day may be a later one, or there may be two.
    sql: |
      SELECT day FROM (SELECT DISTINCT day FROM published WHERE day <> $run_date)
      QUALIFY rank() OVER (ORDER BY abs(CAST(day AS INT) - CAST($run_date AS INT))) = 1
  - name: nearest_run
    sql: SELECT node_id, cluster_id FROM published WHERE day = (SELECT min(day) FROM nearest_days)
  - name: segments
    sql: |
      SELECT *, $run_date AS day
      FROM graph_cluster('edges', 'customers', $k, previous => 'nearest_run', unknown_nodes => 'drop')
checks:
  - name: payments_arrived
    sql: SELECT count(*) AS payments FROM payments WHERE day = $run_date HAVING count(*) = 0
  - name: no_giant_segment
    sql: SELECT cluster_id FROM segments GROUP BY 1 HAVING count(*) > 0.8 * (SELECT count(*) FROM segments)
  - name: sufficient_modularity
    on_failure: warn
    sql: |
      SELECT sum(modularity) AS modularity FROM cluster_quality('edges', 'segments', unknown_nodes => 'drop')
      HAVING sum(modularity) < $min_modularity
  - name: churn_within_limit
    sql: |
      SELECT * FROM (
        SELECT p.day, avg(CAST(s.cluster_id <> p.cluster_id AS INT)) AS churn
        FROM segments s JOIN published p USING (node_id)
        WHERE p.day BETWEEN (SELECT min(day) FROM nearest_days) AND (SELECT max(day) FROM nearest_days)
          AND p.day <> $run_date
        GROUP BY p.day
      ) WHERE churn > $max_churn
sinks:
  - from: segments
    path: ${lake}/segments
    format: delta
    mode: replace_partition
    partition: { day: "${run_date}" }
retries: 2
timeout: 2h
