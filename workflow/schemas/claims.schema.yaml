# A claims.yaml. docs/artifact.md says what each key means.
$schema: https://json-schema.org/draft/2020-12/schema
description: a name for each claim, with its keys indented under it
type: object
additionalProperties:
  description: a claim, with `says`, `of` and one of at_least, at_most and exactly
  type: object
  additionalProperties: false
  required: [says, of]
  oneOf: [{ required: [at_least] }, { required: [at_most] }, { required: [exactly] }]
  properties:
    says: &text { description: text, type: string, minLength: 1 }
    quantity: *text
    family: *text
    of: &selection
      description: "a selection, such as {table: benchmarks, column: speedup}"
      type: object
      additionalProperties: false
      required: [table]
      properties:
        table: { description: a table's name, type: string, pattern: '^[\w-]+\Z' }
        where:
          description: "columns with their globs, such as {kernel: gemm/auto}"
          type: object
          additionalProperties: &globs
            description: a glob, or a list of them
            type: [string, array]
            minItems: 1
            items: *text
        rows: { description: a whole number, type: string, pattern: '^\d+\Z' }
        column: *text
        take:
          description: one of min, max, sum, count, failures and geometric_mean
          enum: [min, max, sum, count, failures, geometric_mean]
    over: *selection
    no_failure_in: *selection
    at_least: &number
      description: a number, with a decimal point if any
      type: string
      pattern: '^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z'
    at_most: *number
    exactly: *number
    variation:
      description: a number that is not negative
      type: string
      pattern: '^(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z'
    gpus: *globs
