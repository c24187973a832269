# Segments the customers of tables.sql, read from Parquet files in the same directory as this file.
version: 1
name: segments
params: { k: 4 }
sources:
  payments: { path: payments.parquet, format: parquet }
  customers: { path: customers.parquet, format: parquet }
steps:
  - name: segments
    sql: SELECT * FROM graph_cluster('payments', 'customers', $k)
checks:
  - name: no_giant_segment
    sql: SELECT cluster_id FROM segments GROUP BY 1 HAVING count(*) > 0.45 * (SELECT count(*) FROM segments)
sinks:
  - { from: segments, path: segments.parquet, format: parquet, mode: overwrite }
