$schema: https://json-schema.org/draft/2020-12/schema
type: object
additionalProperties: false
properties:
  project:
    description: The folder whose kernels, notebooks, claims, paper and recordings are used; null takes rooftile's own.
    type: [string, "null"]
  preset:
    description: How much to measure.
    enum: [quick, full]
  run:
    description: The run's folder under results/runs, in letters, digits, '.', '_' and '-'; null takes the preset's name.
    type: [string, "null"]
    pattern: "^[A-Za-z0-9][A-Za-z0-9._-]*$"
  only:
    description: Globs over kernel ids, families and problems that choose what to probe and time; empty takes all of the project's.
    type: array
    items: { type: string }
  gpus:
    description: Labels of the GPU types to measure; empty takes those found on this machine.
    type: array
    items: { type: string, pattern: "^[a-z0-9_]+$" }
  cluster:
    description: The site file, which is read only when jobs go to a scheduler.
    type: string
  targets:
    description: The architectures that may be built.
    type: array
    minItems: 1
    items:
      enum: [sm_75, sm_80, sm_86, sm_89, sm_90a, sm_100, sm_120]
  kernel_paths:
    description: More families, or folders of them.
    type: array
    items: { type: string }
  share_sources:
    description: Whether the tables, the report and the archive may hold the source of your own kernels; true or false.
    type: boolean
  recorded:
    description: The folder of recorded measurements; null takes the project's recorded/, and none leaves them out.
    type: [string, "null"]
  nvcc:
    description: The path of a system nvcc to build with; null takes the one from the compiler extra.
    type: [string, "null"]
  seed:
    description: Seeds the inputs and the order of the contestants.
    type: integer
    minimum: 0
  timeout_seconds:
    description: How long one step of a kernel may take before it counts as hung.
    type: number
    exclusiveMinimum: 0
  judge:
    description: The corpus for the target judge, with its tasks, its solutions and options of `rooftile judge`.
    type: [object, "null"]
    required: [tasks]
    propertyNames:
      enum: [tasks, solutions, name, claims, corpus, eval, cpu, timeout, jobs]
