# Questions about examples/sales.csv, whose figures are made up. From the project's folder:
#   planloom run "Compare sales by region" --templates examples/templates
# For another file with the same columns, add --input file=PATH.
templates:
  - name: sales_by_region
    description: Revenue and units for each region
    patterns:
      - "[show [me]|compare|list|summarise|summarize|what are|what were] [the] [total] (sales|revenue) (by|per|for each|across) (region|regions)"
      - "[查询|查看|比较|对比|统计][一下](各|每个|按)[个](地区|区域)[的|统计](销售额|销售情况|销售)[是多少]"
    examples: ["Compare sales by region", "比较各地区的销售额"]
    inputs: &table {file: examples/sales.csv}
    tasks:
      - id: regions
        subject: Add up each region
        tool: query_table
        args:
          sql: >-
            SELECT region, sum(revenue) AS revenue, sum(units) AS units
            FROM read_csv($file) GROUP BY region ORDER BY 2 DESC, region
          params: {file: "${inputs.file}"}
    answer:
      en: "${regions[0].region} sold the most.\n\n${regions}"
      zh: "销售额最高的地区是 ${regions[0].region}。\n\n${regions}"

  - name: region_sales
    description: One region's revenue, and its share of the whole
    patterns:
      - "[show [me]|what (is|are|was|were)] [the] [total] (sales|revenue) (in|for|of) [the] {region} [region]"
      - "how much did [the] {region} [region] sell"
      - "[show [me]] [the] (sales|revenue) (in|for) (a|one) region"
      - "[查询|查看][一下]{region}[地区|区域][的](销售额|销售情况)[是多少|有多少]"
      - "[查询|查看][一下](某个|一个)(地区|区域)[的]销售额"
    examples: ["What were the sales in the North?", "北部的销售额是多少？"]
    slots:
      region:
        choices:
          North: [北部, 北区, 北方]
          South: [南部, 南区, 南方]
          East: [东部, 东区]
          West: [西部, 西区]
        ask: {en: "Which region?", zh: "哪个地区？"}
    inputs: *table
    tasks:
      - id: region
        subject: Add up the region
        tool: query_table
        args:
          sql: SELECT coalesce(sum(revenue), 0) AS revenue FROM read_csv($file) WHERE region = $region
          params: {file: "${inputs.file}", region: "${inputs.region}"}
      - id: whole
        subject: Add up all regions
        tool: query_table
        args:
          sql: SELECT sum(revenue) AS revenue FROM read_csv($file)
          params: {file: "${inputs.file}"}
      - id: share
        subject: Work out its share
        tool: calculator
        args: {expression: "round(${region[0].revenue} / ${whole[0].revenue} * 100, 1)"}
    answer:
      en: "${inputs.region} sold ${region[0].revenue}, which is ${share}% of ${whole[0].revenue}."
      zh: "${inputs.region} 的销售额是 ${region[0].revenue}，占总额 ${whole[0].revenue} 的 ${share}%。"

  - name: top_products
    description: The products with the most revenue
    patterns:
      - "[show [me]|list|what (are|were)] [the] (top|best) [{count}] [selling|-selling] products [by (revenue|sales)]"
      - "[查询|查看|列出][一下]销售额(最高|最多)的[前][{count}(个|种|款)]产品[是什么|有哪些]"
    examples: ["Top 3 products", "销售额最高的三个产品"]
    slots:
      count: {type: integer, default: 3}
    inputs: *table
    tasks:
      - id: products
        subject: Rank the products
        tool: query_table
        args:
          sql: >-
            SELECT product, sum(revenue) AS revenue, sum(units) AS units
            FROM read_csv($file) GROUP BY product ORDER BY 2 DESC, product LIMIT $count
          params: {file: "${inputs.file}", count: "${inputs.count}"}
    answer: "${products}"

  - name: total_sales
    description: The revenue and units of all sales
    patterns:
      - "[show [me]|what (is|are|was|were)] [the] total (sales|revenue)"
      - "[查询|查看][一下](总销售额|销售总额)[是多少|有多少]"
    examples: ["What were the total sales?", "总销售额是多少？"]
    inputs: *table
    tasks:
      - id: whole
        subject: Add up all sales
        tool: query_table
        args:
          sql: SELECT sum(revenue) AS revenue, sum(units) AS units FROM read_csv($file)
          params: {file: "${inputs.file}"}
    answer:
      en: "Sales came to ${whole[0].revenue}, from ${whole[0].units} units."
      zh: "总销售额是 ${whole[0].revenue}，共 ${whole[0].units} 件。"
