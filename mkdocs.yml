site_name: Ferrule
site_description: LLM agents that act by writing real Python in a real sandbox, or by calling tools.
strict: true
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [packages/*/src]
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_root_heading: true
            show_source: false
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false

nav:
  - Start:
      - index.md
      - migrating.md
      - agents.md
      - tools.md
      - approvals.md
      - context.md
      - stored-runs.md
      - cli.md
      - config.md
  - Models:
      - models.md
      - openai.md
      - anthropic.md
      - bedrock.md
      - local-models.md
  - Analyse data:
      - guide-workbook.md
      - sandbox.md
      - values.md
      - llm-calls.md
  - Fix code:
      - guide-failing-test.md
      - workspace.md
      - skills.md
  - Research:
      - guide-research.md
      - web.md
      - mcp.md
      - tool-search.md
      - recall.md
  - Serve:
      - serving.md
      - deploying.md
      - ui.md
      - tracing.md
      - evaluation.md
  - Orchestrate:
      - teams.md
      - graphs.md
      - langgraph.md
  - Secure:
      - security.md
      - prompt-injection.md
      - network.md
      - executors.md
  - Extend:
      - plugins.md
      - hooks.md
      - bundles.md
      - sharing.md
  - Reference:
      - api.md
      - docstrings.md
      - http-api.md
      - store-format.md
      - platforms.md
      - architecture.md
      - compatibility.md
      - support.md
      - benchmarks.md
