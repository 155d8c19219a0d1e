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
  - Tutorial: index.md
  - Guides:
      - guide-workbook.md
      - guide-failing-test.md
  - Agents:
      - agents.md
      - tools.md
      - approvals.md
      - prompt-injection.md
      - context.md
      - stored-runs.md
      - store-format.md
      - teams.md
      - graphs.md
      - langgraph.md
      - migrating.md
  - Running code:
      - sandbox.md
      - workspace.md
      - values.md
      - network.md
      - security.md
      - executors.md
      - platforms.md
  - Models:
      - models.md
      - openai.md
      - anthropic.md
      - bedrock.md
      - local-models.md
  - Tool packs:
      - web.md
      - mcp.md
      - tool-search.md
      - skills.md
      - llm-calls.md
      - recall.md
      - sharing.md
  - Using agents:
      - cli.md
      - config.md
      - ui.md
      - tracing.md
      - evaluation.md
  - Serving:
      - serving.md
      - http-api.md
      - deploying.md
  - Extending:
      - plugins.md
      - hooks.md
      - bundles.md
  - Reference:
      - api.md
      - architecture.md
      - compatibility.md
      - support.md
      - benchmarks.md
