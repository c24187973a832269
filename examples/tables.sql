-- Synthetic data: 2,000 customers of four kinds, and 12,000 payments between them.
-- The kinds overlap in their features, and some payments cross kinds, so neither table alone separates them.

-- Deterministic pseudorandom numbers in [0, 1), from a sine hash.
CREATE VIEW random_values AS
SELECT value AS n,
       abs(sin(value * 12.9898) * 43758.5453) % 1 AS a,
       abs(sin(value * 78.2330) * 43758.5453) % 1 AS b,
       abs(sin(value * 37.7190) * 43758.5453) % 1 AS c,
       abs(sin(value * 93.9890) * 43758.5453) % 1 AS d
FROM range(12000);

CREATE TABLE customers AS
SELECT 'c-' || (1000 + n) AS id,
       CAST([23, 38, 45, 64][n % 4 + 1] + 24 * (a - 0.3) AS INT) AS age,
       round([400, 2400, 5200, 1100][n % 4 + 1] * exp(2 * (b - 0.5)), 2) AS monthly_spend,
       CAST([22, 12, 18, 4][n % 4 + 1] * (0.3 + 1.4 * c) AS INT) AS logins,
       ['north', 'south', 'west'][CAST(3 * d AS INT) + 1] AS region
FROM random_values WHERE n < 2000;

-- 70% of the payments go to a customer of the payer's kind.
CREATE TABLE payments AS
SELECT 'c-' || (1000 + payer) AS src,
       'c-' || (1000 + 4 * CAST(500 * b AS INT) + CASE WHEN c < 0.7 THEN payer % 4 ELSE (payer + 1 + n % 3) % 4 END) AS dst,
       round(exp(6 * d), 2) AS amount
FROM (SELECT *, CAST(2000 * a AS INT) AS payer FROM random_values);

-- Ground-truth labels, used only for evaluation.
CREATE TABLE known_kinds AS
SELECT 'c-' || (1000 + n) AS id, ['student', 'family', 'trader', 'retiree'][n % 4 + 1] AS kind
FROM random_values WHERE n < 2000;

DROP VIEW random_values;
