# planloom run "What is 15% of 240?" --templates examples/templates
templates:
  - name: percent_of
    description: Work out a percentage of a number
    patterns:
      - "[what is|what's|calculate] {percent} (%|percent) of {amount}"
      - "[计算]{amount}的{percent}%[是多少|等于多少]"
      - "[计算]{amount}的百分之{percent}[是多少|等于多少]"
    examples: ["What is 15% of 240?", "240的15%是多少？"]
    slots: {percent: number, amount: number}
    tasks:
      - id: part
        tool: calculator
        args: {expression: "(${inputs.percent}) / 100 * (${inputs.amount})"}
    answer:
      en: "${inputs.percent}% of ${inputs.amount} is ${part}."
      zh: "${inputs.amount} 的 ${inputs.percent}% 是 ${part}。"

  - name: calculate
    description: Evaluate arithmetic
    patterns:
      - "(calculate|compute|work out) [{expression}]"
      - "(what is|what's|how much is) {expression}"
      - "(计算|算)[一下][{expression}]"
      - "[计算|算][一下]{expression}(等于|是)(多少|几)"
    examples: ["Calculate (12 + 30) * 2", "计算 (12 + 30) * 2"]
    slots:
      expression:
        # Digits, operators and the calculator's functions, so that "what is the capital of Peru" is no sum.
        regex: '(?=.*(?:[0-9０-９]|pi))(?:[-+*/^%×÷().,0-9 （）＋－＊／．０-９]|sqrt|round|abs|min|max|mean|median|sum|ln|log|pi)+(?<![.,])'
        ask: {en: "What should I calculate?", zh: "要计算什么？"}
    tasks:
      - id: value
        tool: calculator
        args: {expression: "${inputs.expression}"}
    answer: "${inputs.expression} = ${value}"
