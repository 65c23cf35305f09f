# yaml-language-server: $schema=../docs/plan.schema.json
#
# A sales report over sales.csv, which is made-up data. It needs no model and no key:
#
#   planloom run --plan examples/sales_report.yaml
#
# The first three tasks start at once. Each of the others starts when the results it refers to exist.
goal: Compare a quarter's sales with the quarter before

inputs:
  file: examples/sales.csv
  quarter: 2026-04-01 # Its first day. Change either with --input, as in --input file=mine.csv

tasks:
  - id: totals
    subject: Total both quarters
    tool: query_table
    args:
      sql: |
        SELECT sum(revenue) FILTER (date >= $start::DATE) AS revenue,
               sum(revenue) FILTER (date < $start::DATE) AS previous,
               count(*) FILTER (date >= $start::DATE) AS orders
        FROM read_csv($file)
        WHERE date >= $start::DATE - INTERVAL 3 MONTH AND date < $start::DATE + INTERVAL 3 MONTH
      params: &period
        file: ${inputs.file}
        start: ${inputs.quarter}

  - id: regions
    subject: Compare the regions
    tool: query_table
    args:
      sql: |
        SELECT region,
               sum(revenue) FILTER (date < $start::DATE) AS previous,
               sum(revenue) FILTER (date >= $start::DATE) AS latest,
               round(100 * (latest / nullif(previous, 0) - 1), 1) AS "change %"
        FROM read_csv($file)
        WHERE date >= $start::DATE - INTERVAL 3 MONTH AND date < $start::DATE + INTERVAL 3 MONTH
        GROUP BY region ORDER BY latest DESC, region
      params: *period

  - id: products
    subject: Rank the products
    tool: query_table
    args:
      sql: |
        SELECT product, sum(units) AS units, sum(revenue) AS revenue
        FROM read_csv($file)
        WHERE date >= $start::DATE AND date < $start::DATE + INTERVAL 3 MONTH
        GROUP BY product ORDER BY sum(revenue) DESC, product
      params: *period

  - id: growth
    subject: Work out the growth
    tool: calculator
    args:
      expression: round(100 * (${totals[0].revenue} / ${totals[0].previous} - 1), 1)

  - id: share
    subject: Work out the top region's share
    tool: calculator
    args:
      expression: round(100 * ${regions[0].latest} / ${totals[0].revenue}, 1)

  - id: best_seller
    subject: Find the top region's best seller
    tool: query_table
    args:
      sql: |
        SELECT product, sum(revenue) AS revenue
        FROM read_csv($file)
        WHERE region = $region AND date >= $start::DATE AND date < $start::DATE + INTERVAL 3 MONTH
        GROUP BY product ORDER BY sum(revenue) DESC, product LIMIT 1
      params:
        file: ${inputs.file}
        start: ${inputs.quarter}
        region: ${regions[0].region}

answer: |
  # Sales in the quarter from ${inputs.quarter}

  Revenue was ${totals[0].revenue} from ${totals[0].orders} orders, a change of ${growth}% on the quarter before.
  ${regions[0].region} led with ${share}% of it, and its best seller was ${best_seller[0].product}.

  ## By region

  ${regions}

  ## By product

  ${products}
